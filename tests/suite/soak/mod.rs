//! Seeded faults of every kind while the source changes. `scripts/soak` runs the long form.
//!
//! The source's changes keep a sum, so a target that holds part of a load gives itself away.

mod drift;
mod proxy;
mod tds;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use proxy::{Break, Proxy};

use crate::support::{Db, Engine, Site};

const TOTAL: &str = "300000";
/// Each target, its load type and its options.
const TARGETS: [(&str, &str, &str); 6] = [
    ("full", "Full", ""),
    ("window", "Incremental", r#"{"deletes": "hard"}"#),
    ("sync", "Sync", ""),
    ("history", "History", r#"{"deletes": "soft", "archive": true}"#),
    ("parts", "Sync", r#"{"parts": 2, "check": "off"}"#),
    ("log", "Append", ""),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Moves an amount between two rows, gives one row a new key, and logs it, in one transaction.
fn trade(source: &Db, seed: u64, stop: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !stop.load(Ordering::Relaxed) {
        let [from, to, moved] = [(); 3].map(|()| random.u32(1..=300));
        source.execute(&format!(
            "BEGIN; UPDATE {{dbo.t}} SET amount = amount - 7, modified = localtimestamp WHERE slot = {from}; \
             UPDATE {{dbo.t}} SET amount = amount + 7, modified = localtimestamp WHERE slot = {to}; \
             UPDATE {{dbo.t}} SET id = id + 300, modified = localtimestamp WHERE slot = {moved}; \
             INSERT INTO {{dbo.log}} SELECT COALESCE(MAX(id), 0) + 1, localtimestamp FROM {{dbo.log}}; COMMIT"
        ));
        std::thread::sleep(Duration::from_millis(40));
    }
}

fn assert_whole(target: &Db, case: &str) {
    for table in ["dbo.full", "dbo.window", "dbo.sync", "dbo.history_current"] {
        let live = if table.ends_with("current") { "WHERE NOT meta_deleted" } else { "" };
        let found =
            target.query(&format!("SELECT SUM(amount), COUNT(*), COUNT(DISTINCT slot) FROM {{{table}}} {live}"));
        assert_eq!(found, [format!("{TOTAL}|300|300")], "{table} after {case}");
    }
    assert_eq!(target.query("SELECT COUNT(*) = COALESCE(MAX(id), 0) FROM {dbo.log}"), ["t"], "the log after {case}");
    let repeats = "SELECT 1 FROM (SELECT dw_hash, meta_deleted, LAG((dw_hash, meta_deleted)) OVER (PARTITION BY id ORDER BY dw_run_id) AS earlier \
                   FROM {dbo.history}) v WHERE earlier = (dw_hash, meta_deleted)";
    assert_eq!(target.query(repeats), [""; 0], "a version repeats after {case}");
}

struct Soak<'a> {
    site: &'a Site,
    proxy: Proxy,
    /// The source's and the target's URL through the proxy.
    urls: [String; 2],
    random: fastrand::Rng,
    /// How long a run without faults takes.
    usual: Duration,
}

impl Soak<'_> {
    fn command(&self) -> Command {
        let mut command = self.site.command(&[
            "run",
            "--indicator",
            "Daily",
            "--parallel",
            "3",
            "--source",
            &self.urls[0],
            "--target",
            &self.urls[1],
            "--delta",
            "tables",
        ]);
        command.env("LAKELIFT_STALL_SECONDS", "2").env("LAKELIFT_LEASE_SECONDS", "4").stdout(Stdio::null());
        command
    }

    /// Runs once with one kind of fault. Returns the kind, and how many of them really struck.
    fn round(&mut self) -> (&'static str, u64) {
        let mut command = self.command();
        let kinds =
            ["kill", "kill", "kill", "kill", "cut", "cut", "cut", "stall", "failpoint", "failpoint", "storage", "disk"];
        let kind = self.random.choice(kinds).unwrap();
        let folder = self.site.lake().join("lakeacct/raw/dbo/_lakelift");
        let aside = folder.with_file_name("aside");
        match kind {
            "cut" => self.proxy.plan((0..8).map(|_| (self.random.u32(1..1200), Break::Cut)).collect()),
            "stall" => self.proxy.plan((0..3).map(|_| (self.random.u32(1..1200), Break::Stall)).collect()),
            "failpoint" => {
                let points = [
                    "claimed",
                    "extracted",
                    "landed",
                    "published",
                    "staged",
                    "fenced",
                    "applied",
                    "committed",
                    "part-done",
                    "delta-written",
                    "delta-committed",
                    "delta-upkeep",
                ];
                let mut entry =
                    |action| format!("{}@{}={action}", self.random.choice(points).unwrap(), self.random.u8(1..6));
                command.env(
                    "LAKELIFT_FAILPOINTS",
                    ["transient", "transient", "transient", "permanent", "abort"].map(&mut entry).join(","),
                );
            }
            // No file may grow past a few kilobytes, and the write fails as on a full disk.
            "disk" => {
                let mut limited = Command::new("sh");
                limited.args(["-c", &format!("trap '' XFSZ; ulimit -f {}; exec \"$@\"", self.random.u8(1..12)), "sh"]);
                limited.arg(command.get_program()).args(command.get_args()).stdout(Stdio::null());
                limited
                    .current_dir(&self.site.folder)
                    .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
                command = limited;
            }
            _ => {}
        }
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        if matches!(kind, "kill" | "storage") {
            std::thread::sleep(self.usual.mul_f64(self.random.f64() * 0.9));
        }
        if kind == "kill" {
            child.kill().unwrap();
        } else if kind == "storage" {
            // The files vanish in mid-run, and nothing can be written in their place.
            std::fs::rename(&folder, &aside).unwrap();
            let _ = std::fs::write(&folder, "");
        }
        let output = child.wait_with_output().unwrap();
        if kind == "storage" {
            let _ = (std::fs::remove_file(&folder), std::fs::remove_dir_all(&folder));
            std::fs::rename(aside, folder).unwrap();
        }
        self.proxy.plan(Vec::new());
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!log.contains("panicked"), "{log}");
        let struck = match kind {
            "kill" => output.status.code().is_none().into(),
            "failpoint" => log.matches("failpoint ").count() as u64,
            "storage" => log.contains("the lake").into(),
            "disk" => log.contains("The disk is full").into(),
            _ => self.proxy.fired(),
        };
        (kind, struck)
    }
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn no_fault_loses_or_repeats_a_row_on_postgres() {
    let (wanted, seed) = (setting("LAKELIFT_SOAK_FAULTS", 40), setting("LAKELIFT_SOAK_SEED", 1));
    println!("seed {seed}");
    let site = Site::new(Engine::Postgres, Engine::Postgres);
    site.source.create(
        "dbo.t",
        "id int PRIMARY KEY, slot int NOT NULL, amount int NOT NULL, note text, modified datetime NOT NULL",
    );
    site.source
        .execute("INSERT INTO {dbo.t} SELECT g, g, 1000, md5(g::text), '2020-01-01' FROM generate_series(1, 300) g");
    site.source.create("dbo.log", "id int PRIMARY KEY, modified datetime NOT NULL");
    for (name, load_type, options) in TARGETS {
        let fields = [
            ("SourceTable", if name == "log" { "log" } else { "t" }),
            ("WaterfallColumn", "modified"),
            ("Options", options),
        ];
        site.control(&format!("dbo.{name}"), load_type, &fields);
    }
    let proxy = Proxy::before(&site.source.url, 5432, 0);
    let urls = [&site.source, &site.target].map(|db| format!("{}?sslmode=disable", proxy.url(&db.url)));
    let mut soak = Soak { site: &site, proxy, urls, random: fastrand::Rng::with_seed(seed), usual: Duration::ZERO };
    let clean_run = |soak: &Soak<'_>| {
        let start = Instant::now();
        Site::finish(soak.command().env_remove("LAKELIFT_STALL_SECONDS"), 0);
        start.elapsed()
    };
    soak.usual = clean_run(&soak).min(clean_run(&soak));

    let (stop, mut faults) = (AtomicBool::new(false), BTreeMap::new());
    std::thread::scope(|scope| {
        scope.spawn(|| trade(&site.source, seed, &stop));
        let soaking = scope.spawn(|| {
            while faults.values().sum::<u64>() < wanted {
                let (kind, struck) = soak.round();
                *faults.entry(kind).or_default() += struck;
                assert_whole(&site.target, kind);
            }
        });
        let soaked = soaking.join();
        stop.store(true, Ordering::Relaxed);
        soaked.unwrap();
    });

    clean_run(&soak);
    site.lakelift(&["verify", "--indicator", "Daily", "--source", &soak.urls[0], "--delta", "tables"], 0);
    for table in ["dbo.full", "dbo.window", "dbo.sync", "dbo.parts"] {
        assert_eq!(site.target.rows(table, "*"), site.source.rows("dbo.t", "*"), "{table}");
    }
    assert_eq!(site.target.rows("dbo.log", "*"), site.source.rows("dbo.log", "*"));
    assert_eq!(site.target.work_tables(), [""; 0]);
    println!("{} faults lost and repeated no row: {faults:?}", faults.values().sum::<u64>());
}
