//! The control table's `Options`: a JSON object in which nothing is ignored.

mod entry;

use entry::Entry;
pub use entry::constants;
use serde_json::Value as Json;

use super::control::LoadType::{self, Append, Cdc, ChangeTracking, Full, History, Incremental, Script, Sync};
use super::placement::{Distribution, Index, Placement};
use super::shaping::{Constant, Mask, MaskKey};
use super::{Error, Result, did_you_mean, list, shorten};

pub const MAX_PARTS: u64 = 256;
const MAX_REJECTS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deletes {
    #[default]
    Ignore,
    Hard,
    Soft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    Evolve,
    Ignore,
    Fail,
    Recreate,
}

/// How much of a table a load compares with its copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CheckMode {
    /// All of a small table, and a slice of a large one.
    #[default]
    Auto,
    All,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Archive {
    Forever,
    Days(u64),
}

/// One entry of `filter`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub column: String,
    /// One of the SQL operators in `entry::OPERATORS`.
    pub operator: &'static str,
    pub values: Vec<Json>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub deletes: Deletes,
    pub max_delete_percent: Option<f64>,
    pub check: CheckMode,
    /// The rows and values that this login may see are the ones that are meant.
    pub allow_restricted: bool,
    pub schema_drift: Option<Drift>,
    pub backfill: bool,
    pub latest_by: Option<String>,
    pub hash_exclude: Vec<String>,
    pub keep_versions: bool,
    pub timeslot: Option<String>,
    pub filter: Vec<Condition>,
    pub archive: Option<Archive>,
    pub overlap: Option<u64>,
    /// Minutes.
    pub max_capture_lag: Option<u64>,
    pub source: Option<String>,
    pub parts: u64,
    pub exact_times: bool,
    /// Leaves out the rows of tables that inherit from the source table.
    pub only: bool,
    pub zero_dates_as_null: bool,
    pub event_hub: Option<String>,
    pub event_files: bool,
    /// The row keeps a Delta table, if the process has a location for those.
    pub delta: bool,
    /// For a target that is yet to be created.
    pub placement: Placement,
    /// The tables of the same run that must succeed first, as names or patterns.
    pub after: Option<Vec<String>>,
    /// A `SELECT` that stands in for the source table.
    pub query: Option<String>,
    pub before_sql: Option<String>,
    pub after_sql: Option<String>,
    /// What a `Script` runs.
    pub sql: Option<String>,
    pub constants: Vec<Constant>,
    pub masks: Vec<(String, Mask)>,
    /// It comes from the settings, never from the control table.
    pub mask_key: Option<MaskKey>,
    pub audit: bool,
    pub max_rejects: u64,
}

/// Every load type that copies a table.
const ANY: &[LoadType] = &[Full, Incremental, Append, Sync, History, ChangeTracking, Cdc];
const ALSO_SCRIPTS: &[LoadType] = &[];
const BATCH: &[LoadType] = &[Full, Incremental, Append, Sync, History];

/// Each key, and the load types that it means something for.
pub const KEYS: &[(&str, &[LoadType])] = &[
    ("deletes", ANY),
    ("maxDeletePercent", &[Full, Incremental, Sync, History, ChangeTracking, Cdc]),
    ("check", &[Incremental, Append, Sync, History]),
    ("allowRestricted", ANY),
    ("schemaDrift", ANY),
    ("backfill", ANY),
    ("latestBy", BATCH),
    ("hashExclude", &[History]),
    ("keepVersions", &[History]),
    ("timeslot", &[History]),
    ("filter", BATCH),
    ("archive", ANY),
    ("delta", ANY),
    ("overlap", &[Incremental, Append, History]),
    ("maxCaptureLag", &[Cdc]),
    ("source", ANY),
    ("parts", BATCH),
    ("exactTimes", ANY),
    ("only", BATCH),
    ("zeroDates", BATCH),
    ("distribution", ANY),
    ("index", ANY),
    ("eventHub", &[Cdc]),
    ("eventFiles", &[Cdc]),
    ("enabled", ALSO_SCRIPTS),
    ("after", ALSO_SCRIPTS),
    ("query", BATCH),
    ("beforeSql", ANY),
    ("afterSql", ANY),
    ("sql", &[Script]),
    ("constants", ANY),
    ("mask", ANY),
    ("audit", ANY),
    ("maxRejects", BATCH),
];

/// The meaning of `typed`, in any letter case, or an error that suggests the nearest word.
pub fn choice<T: Copy>(what: &str, typed: &str, known: &[(&str, T)]) -> Result<T> {
    let typed = list::trim(typed);
    let words = || known.iter().map(|(word, _)| *word);
    known.iter().find(|(word, _)| word.eq_ignore_ascii_case(typed)).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let (hint, all) = (did_you_mean(typed, words()), words().collect::<Vec<_>>().join(", "));
        Error::permanent(format!("{what} '{}' is not known", shorten(typed, 40)))
            .remedy(format!("{hint}The choices are {all}."))
    })
}

/// The setting that holds a named source's connection string.
pub fn source_variable(name: &str) -> String {
    let name = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' });
    "LAKELIFT_SOURCE_".chars().chain(name).collect()
}

impl Options {
    pub fn parse(text: &str, load_type: LoadType) -> Result<Self> {
        let deletes = if matches!(load_type, Sync | ChangeTracking | Cdc) { Deletes::Hard } else { Deletes::Ignore };
        let mut options = Self {
            deletes,
            backfill: true,
            keep_versions: true,
            exact_times: true,
            delta: true,
            parts: 1,
            ..Self::default()
        };
        let object: serde_json::Map<String, Json> = serde_json::from_str(if text.is_empty() { "{}" } else { text })
            .map_err(|error| {
                Error::permanent(format!("Options is not a JSON object: {}", shorten(&error.to_string(), 120)))
                    .remedy(r#"Write it like {"deletes": "hard"}, with straight double quotes."#)
            })?;
        let keys: Vec<_> = KEYS.iter().map(|entry| (entry.0, *entry)).collect();
        for (typed, value) in &object {
            let (key, load_types) = choice("the option", typed, &keys)?;
            if !load_types.is_empty() && !load_types.contains(&load_type) {
                let names: Vec<String> = load_types.iter().map(LoadType::to_string).collect();
                return Err(Error::permanent(format!("the option {key} means nothing for a {load_type} load"))
                    .remedy(format!("Remove it, or change LoadType to {}.", names.join(" or "))));
            }
            if !value.is_null() {
                options.set(&Entry { key, value })?;
            }
        }
        options.validate(load_type).map(|()| options)
    }

    /// Fails unless the option is known and has such a value, whatever the load type.
    pub fn check_one(typed: &str, value: &Json) -> Result<()> {
        let key = choice("the option", typed, &KEYS.iter().map(|(key, _)| (*key, *key)).collect::<Vec<_>>())?;
        if value.is_null() { Ok(()) } else { Self::default().set(&Entry { key, value }) }
    }

    /// The name of the first option that holds SQL.
    pub fn first_with_sql(&self) -> Option<&'static str> {
        let options = [
            ("query", &self.query),
            ("beforeSql", &self.before_sql),
            ("afterSql", &self.after_sql),
            ("sql", &self.sql),
        ];
        options.into_iter().find(|(_, sql)| sql.is_some()).map(|(name, _)| name)
    }

    fn set(&mut self, entry: &Entry<'_>) -> Result<()> {
        match entry.key {
            "deletes" => {
                self.deletes =
                    entry.word(&[("ignore", Deletes::Ignore), ("hard", Deletes::Hard), ("soft", Deletes::Soft)])?;
            }
            "maxDeletePercent" => {
                let percent = entry.number().filter(|percent| (0.0..=100.0).contains(percent));
                self.max_delete_percent = Some(percent.ok_or_else(|| entry.wrong("a number from 0 to 100"))?);
            }
            "schemaDrift" => {
                let modes = [
                    ("evolve", Drift::Evolve),
                    ("ignore", Drift::Ignore),
                    ("fail", Drift::Fail),
                    ("recreate", Drift::Recreate),
                ];
                self.schema_drift = Some(entry.word(&modes)?);
            }
            "archive" => {
                self.archive = match (entry.flag(), entry.whole(1, 36_500)) {
                    (Ok(keep), _) => keep.then_some(Archive::Forever),
                    (_, Ok(days)) => Some(Archive::Days(days)),
                    _ => return Err(entry.wrong("true, false, or the days to keep, from 1 to 36500")),
                };
            }
            "check" => {
                self.check =
                    entry.word(&[("auto", CheckMode::Auto), ("all", CheckMode::All), ("off", CheckMode::Off)])?;
            }
            "allowRestricted" => self.allow_restricted = entry.flag()?,
            "delta" => self.delta = entry.flag()?,
            "backfill" => self.backfill = entry.flag()?,
            "latestBy" => self.latest_by = Some(entry.name()?),
            "hashExclude" => self.hash_exclude = entry.names()?,
            "keepVersions" => self.keep_versions = entry.flag()?,
            "timeslot" => self.timeslot = Some(entry.name()?),
            "filter" => self.filter = entry.conditions()?,
            "overlap" => self.overlap = Some(entry.whole(0, 1_000_000_000)?),
            "maxCaptureLag" => self.max_capture_lag = Some(entry.whole(1, 1_000_000)?),
            "source" => self.source = Some(entry.name()?),
            "parts" => self.parts = entry.whole(1, MAX_PARTS)?,
            "only" => self.only = entry.flag()?,
            "exactTimes" => self.exact_times = entry.flag()?,
            "zeroDates" => self.zero_dates_as_null = entry.word(&[("fail", false), ("null", true)])?,
            "distribution" => {
                let typed =
                    entry.value.as_str().ok_or_else(|| entry.wrong("hash(Column), round_robin or replicate"))?;
                self.placement.distribution = Some(Distribution::parse(typed)?);
            }
            "index" => {
                let kinds =
                    [("columnstore", Index::Columnstore), ("heap", Index::Heap), ("clustered", Index::Clustered)];
                self.placement.index = Some(entry.word(&kinds)?);
            }
            "eventHub" => self.event_hub = Some(entry.name()?),
            "eventFiles" => self.event_files = entry.flag()?,
            // A row is left out before it is parsed; see `RawRow::is_enabled`.
            "enabled" => drop(entry.flag()?),
            "after" => self.after = Some(entry.tables()?),
            "query" => {
                self.query = Some(entry.sql()?.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned())
            }
            "beforeSql" => self.before_sql = Some(entry.sql()?),
            "afterSql" => self.after_sql = Some(entry.sql()?),
            "sql" => self.sql = Some(entry.sql()?),
            "constants" => self.constants = entry.constants()?,
            "mask" => self.masks = entry.masks()?,
            "audit" => self.audit = entry.flag()?,
            "maxRejects" => self.max_rejects = entry.whole(0, MAX_REJECTS)?,
            key => return Err(Error::permanent(format!("the option {key} is not supported"))),
        }
        Ok(())
    }

    fn validate(&self, load_type: LoadType) -> Result<()> {
        let refuse = |message: &str, remedy: &str| Err(Error::permanent(message).remedy(remedy));
        match (load_type, self.deletes) {
            (Full, Deletes::Soft) | (Append, Deletes::Hard | Deletes::Soft) => refuse(
                &format!("the option deletes cannot be used so with {load_type}"),
                "Remove it, or change LoadType to Sync.",
            ),
            (History, Deletes::Hard) if self.keep_versions => refuse(
                "deletes: hard would erase the versions that History keeps",
                r#"Use "deletes": "soft" for a closing version, or add "keepVersions": false."#,
            ),
            _ if self.schema_drift == Some(Drift::Recreate) && load_type != Full => {
                refuse("schemaDrift: recreate is for Full loads only", "Use evolve, ignore or fail.")
            }
            _ if self.schema_drift == Some(Drift::Recreate) && !self.constants.is_empty() => refuse(
                "schemaDrift: recreate would drop the rows of those who share the table through constants",
                "Use evolve, ignore or fail.",
            ),
            _ if self.max_rejects > 0 && self.latest_by.is_some() => refuse(
                "maxRejects cannot go with latestBy, because an older row would take a rejected one's place",
                "Remove one of them, or pick the latest rows in a view or a query.",
            ),
            _ if self.only && self.query.is_some() => {
                refuse("the option only cannot go with query", "Write ONLY in the query.")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_option_is_named_with_the_nearest() {
        for (text, load_type, wanted) in [
            (r#"{"delets": "hard"}"#, Sync, "Did you mean deletes?"),
            (r#"{"deletes": "sofft"}"#, Sync, "Did you mean soft?"),
            (r#"{"maxDeletePercent": 101}"#, Sync, "maxDeletePercent is 101"),
            (r#"{"timeslot": "at"}"#, Sync, "change LoadType to History"),
            (r#"{"parts": 0}"#, Full, "from 1 to 256"),
            (r#"{"schemaDrift": "recreate"}"#, Sync, "Full loads only"),
            (r#"{"filter": [{"column": "a", "op": "; DROP", "value": 1}]}"#, Full, "filter op"),
            (r#"{"filter": [{"column": "a", "op": "<"}]}"#, Full, "one value"),
            (r#"{"distribution": "replicated"}"#, Full, "Did you mean replicate?"),
            (r#"{"distribution": "hash"}"#, Full, "one column with hash"),
            (r#"{"distribution": "replicate(a)"}"#, Full, "one column with hash"),
            (r#"{"index": "columstore"}"#, Full, "Did you mean columnstore?"),
            ("{deletes: hard}", Sync, "not a JSON object"),
        ] {
            let error = Options::parse(text, load_type).unwrap_err().to_string();
            assert!(error.contains(wanted), "{error}");
        }
    }

    #[test]
    fn any_value_for_any_key_is_taken_or_refused_by_name() {
        let mut random = fastrand::Rng::with_seed(2);
        let values = [
            "1",
            "-1",
            "1e308",
            "0.5",
            "true",
            "\"\"",
            "\"[\"",
            "\"soft\"",
            "[]",
            "[[]]",
            "{}",
            "[{\"op\":1}]",
            "null",
        ];
        for _ in 0..5_000 {
            let (key, _) = random.choice(KEYS).unwrap();
            let text = format!("{{\"{key}\": {}}}", random.choice(values).unwrap());
            if let Err(error) = Options::parse(&text, *random.choice(&[Full, History, Cdc]).unwrap()) {
                assert!(error.to_string().contains(key), "{text}: {error}");
            }
        }
    }
}
