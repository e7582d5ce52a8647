//! Random inserts, updates, deletes and reruns through every batch load type, against a simple model.

use std::collections::BTreeMap;

use crate::support::{Engine, Site, counts};

on_engines!(every_load_type_follows_the_model);
across_engines!(each_pair_follows_the_model);

fn each_pair_follows_the_model(site: Site) {
    follow(&site, 2);
}

/// A composite key, whose second part can be NULL.
type Key = (u8, Option<u8>);
/// The value, and the day of the last change.
type Rows = BTreeMap<Key, (Option<&'static str>, u32)>;

#[derive(Clone, Copy, PartialEq)]
enum Gone {
    Kept,
    Removed,
    Flagged,
}

struct Model {
    name: &'static str,
    updates: bool,
    gone: Gone,
    versions: bool,
    /// Each key's latest row, and whether it is flagged as deleted.
    rows: BTreeMap<Key, ((Option<&'static str>, u32), bool)>,
    written: usize,
}

impl Model {
    /// The rows inserted, updated and deleted.
    fn load(&mut self, source: &Rows) -> [u64; 3] {
        let (mut counts, before) = ([0; 3], self.rows.len());
        for (key, row) in source {
            let known = self.rows.get(key);
            if known.is_none_or(|known| self.updates && *known != (*row, false)) {
                counts[usize::from(known.is_some() && !self.versions)] += 1;
                self.rows.insert(*key, (*row, false));
            }
        }
        for (_, (_, flagged)) in
            self.rows.iter_mut().filter(|(key, row)| self.gone != Gone::Kept && !row.1 && !source.contains_key(key))
        {
            *flagged = true;
            counts[2] += 1;
        }
        self.rows.retain(|_, (_, flagged)| !*flagged || self.gone == Gone::Flagged);
        self.written += (counts[0] + counts[2]) as usize;
        if self.name.starts_with("full") { [source.len() as u64, 0, before as u64] } else { counts }
    }

    fn expected(&self) -> Vec<String> {
        let text = |value: Option<String>| value.unwrap_or("NULL".to_owned());
        let rows = self.rows.iter().map(|((a, b), ((v, _), flagged))| {
            format!("{a}|{}|{}|{}", text(b.map(|b| b.to_string())), text(v.map(str::to_owned)), u8::from(*flagged))
        });
        let mut rows: Vec<String> = rows.collect();
        rows.sort();
        rows
    }
}

const LOADS: [(&str, &str, &str, Gone); 9] = [
    ("full", "Full", "", Gone::Removed),
    ("window", "Incremental", "", Gone::Kept),
    ("window_hard", "Incremental", r#"{"deletes": "hard"}"#, Gone::Removed),
    ("window_parts", "Incremental", r#"{"deletes": "soft", "parts": 2}"#, Gone::Flagged),
    ("append", "Append", "", Gone::Kept),
    ("sync", "Sync", "", Gone::Removed),
    ("sync_soft", "Sync", r#"{"deletes": "soft"}"#, Gone::Flagged),
    ("history", "History", r#"{"deletes": "soft"}"#, Gone::Flagged),
    ("merged", "History", r#"{"keepVersions": false}"#, Gone::Kept),
];

fn every_load_type_follows_the_model(site: Site) {
    follow(&site, if site.target.engine == Engine::SqlServer { 4 } else { 12 });
}

fn follow(site: &Site, rounds: u32) {
    site.source.create("dbo.t", "a int NOT NULL, b int NULL, v nvarchar(9) NULL, modified datetime NOT NULL");
    let mut models = LOADS.map(|(name, load_type, options, gone)| {
        let file = format!("{name}.parquet");
        let fields = [
            ("TargetTable", name),
            ("FileName", &file),
            ("ColumnKey", "a, b"),
            ("WaterfallColumn", "modified"),
            ("Options", options),
        ];
        site.control("dbo.t", load_type, &fields);
        Model {
            name,
            updates: load_type != "Append",
            gone,
            versions: name == "history",
            rows: BTreeMap::new(),
            written: 0,
        }
    });
    let (mut random, mut source) = (fastrand::Rng::with_seed(rounds.into()), Rows::new());
    for day in 1..=rounds {
        // Every fourth round is a rerun with no change.
        for _ in 0..if day % 4 == 0 { 0 } else { 14 } {
            let key = (random.u8(..4), random.choice([None, Some(0), Some(1), Some(2)]).unwrap());
            match random.u8(..3) {
                0 => source.remove(&key),
                _ => source.insert(
                    key,
                    (random.choice([None, Some(""), Some("a"), Some("A"), Some("a "), Some("Жук")]).unwrap(), day),
                ),
            };
        }
        let literal = |((a, b), (v, day)): (&Key, &(Option<&str>, u32))| {
            let (b, v) =
                (b.map_or("NULL".to_owned(), |b| b.to_string()), v.map_or("NULL".to_owned(), |v| format!("'{v}'")));
            format!("{a}, {b}, {v}, '2020-01-{day:02}'")
        };
        site.source.replace("dbo.t", &source.iter().map(literal).collect::<Vec<_>>());
        let report = site.run_with(&["--parallel", "2"], 0);
        for model in &mut models {
            let table = format!("dbo.{}", model.name);
            let reported = report["tables"].as_array().unwrap().iter().find(|found| found["target"] == *table).unwrap();
            assert_eq!(counts(reported), model.load(&source), "{table} on day {day}");
            let flag = if model.gone == Gone::Flagged { "CAST(meta_deleted AS int)" } else { "0" };
            let shown = if model.versions { format!("{table}_current") } else { table.clone() };
            assert_eq!(site.target.rows(&shown, &format!("a, b, v, {flag}")), model.expected(), "{table} on day {day}");
            assert!(!model.versions || site.target.rows(&table, "a").len() == model.written, "versions on day {day}");
        }
    }
    assert_eq!(site.target.work_tables(), [""; 0]);
}
