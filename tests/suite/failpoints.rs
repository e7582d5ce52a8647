//! A fault at the edge of each step, for each load type: the target is old or new, and twice is once.

use std::process::{Command, Stdio};

use crate::support::{Engine, Site, counts, wait_for};

/// In order. From `committed` on, the new rows are in.
pub const POINTS: [&str; 10] =
    ["claimed", "extracted", "landed", "evolved", "staged", "fenced", "applied", "published", "committed", "tidying"];
const LOAD_TYPES: [&str; 5] = ["Full", "Incremental", "Append", "Sync", "History"];

fn prepare(site: &Site, load_type: &str, options: &str) {
    site.source.create("dbo.t", "id int NOT NULL, modified datetime NULL");
    site.source.insert("dbo.t", &["0, NULL"]);
    site.control("dbo.t", load_type, &[("ColumnKey", "id"), ("WaterfallColumn", "modified"), ("Options", options)]);
    site.run();
}

pub fn run_failing(site: &Site, failpoints: &str) -> Command {
    let mut command = site.command(&["run", "--indicator", "Daily", "--json"]);
    command.env("LAKELIFT_FAILPOINTS", failpoints).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn table(output: &std::process::Output) -> serde_json::Value {
    serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["tables"][0].take()
}

fn survive(site: &Site, load_type: &str, points: &[&str]) {
    prepare(site, load_type, "");
    let mut id = 0;
    for (point, action) in
        points.iter().flat_map(|point| ["transient", "permanent", "abort"].map(|action| (*point, action)))
    {
        id += 1;
        let (old, case) = (site.target.rows("dbo.t", "id"), format!("{load_type} {point}={action}"));
        site.source.insert("dbo.t", &[format!("{id}, '2020-01-01 00:00:{id:02}'")]);
        let (new, committed) = (site.source.rows("dbo.t", "id"), ["committed", "tidying"].contains(&point));
        let status = match action {
            "abort" => 137,
            "permanent" if !committed => 1,
            _ => 0,
        };
        let output = Site::finish(&mut run_failing(site, &format!("{point}={action}")), status);
        assert_has!(String::from_utf8_lossy(&output.stderr), "failpoint");
        assert_eq!(&site.target.rows("dbo.t", "id"), if committed || status == 0 { &new } else { &old }, "{case}");
        if status == 0 {
            assert_eq!(table(&output)["attempts"], if committed { 1 } else { 2 }, "{case}");
            assert!(load_type == "Full" || counts(&table(&output)) == [1, 0, 0], "{case}");
        } else {
            // The dead process's lease would last a minute.
            assert_eq!(site.run()["attempts"], 1, "{case}");
            assert_eq!(site.target.rows("dbo.t", "id"), new, "{case}");
        }
        if point != "tidying" || action == "abort" {
            assert_eq!((site.target.work_tables().len(), site.files().len()), (0, 3), "{case}: {:?}", site.files());
        }
    }
    assert!(!site.target.rows("meta.Lakelift_Runs", "status").contains(&"Running".to_owned()));
}

#[test]
fn every_load_type_survives_every_fault_on_sqlite() {
    LOAD_TYPES.into_iter().for_each(|load_type| survive(&Site::sqlite(), load_type, &POINTS));
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn every_load_type_survives_faults_around_the_commit_on_postgres() {
    LOAD_TYPES
        .into_iter()
        .for_each(|load_type| survive(&Site::new(Engine::Postgres, Engine::Postgres), load_type, &POINTS[6..9]));
}

#[test]
#[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
fn faults_around_the_commit_are_survived_on_sqlserver() {
    ["Full", "History"]
        .into_iter()
        .for_each(|load_type| survive(&Site::new(Engine::Sqlite, Engine::SqlServer), load_type, &POINTS[6..9]));
}

/// Starts a run, and returns once it has paused at `point`. It goes on when its standard input is
/// closed, which `wait_with_output` does.
pub fn paused(site: &Site, point: &str, arguments: &[&str]) -> std::process::Child {
    let log = site.folder.path().join("paused.log");
    let mut command = run_failing(site, &format!("{point}=wait"));
    command.args(arguments).env("LAKELIFT_LEASE_SECONDS", "1");
    let child = command.stdin(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    wait_for("the pause", || std::fs::read_to_string(&log).unwrap().contains("failpoint").then_some(()));
    child
}

#[test]
fn a_retry_loads_the_landed_file_without_the_source() {
    let site = Site::sqlite();
    prepare(&site, "Sync", "");
    site.source.insert("dbo.t", &["1, NULL"]);
    // The second entry stops the attempt that a second extract would reach.
    let output = Site::finish(&mut run_failing(&site, "staged=transient,extracted@2=permanent"), 0);
    assert_eq!((table(&output)["attempts"].take(), counts(&table(&output))), (2.into(), [1, 0, 0]));
}

#[cfg(unix)]
fn a_worker_that_wakes_late_changes_nothing(site: Site) {
    prepare(&site, "Sync", "");
    // Only a server can end a frozen worker's open transaction.
    let points = if site.target.engine == Engine::Postgres { &["landed", "applied"][..] } else { &["landed"] };
    for (point, id) in points.iter().zip(1..) {
        site.source.replace("dbo.t", &["-1, NULL"]);
        let mut late = paused(&site, point, &[]);
        let process = late.id().to_string();
        let signal = |name: &str| Site::finish(Command::new("kill").args([name, &process]), 0);
        if site.target.engine == Engine::Sqlite {
            // A worker that froze in the middle of a renewal would keep the file locked.
            site.target.execute("BEGIN EXCLUSIVE");
            signal("-STOP");
            site.target.execute("COMMIT");
        } else {
            signal("-STOP");
        }
        site.source.replace("dbo.t", &[format!("{id}, NULL")]);
        site.run();
        drop(late.stdin.take());
        signal("-CONT");
        late.wait_with_output().unwrap();
        assert_eq!(site.target.rows("dbo.t", "id"), [id.to_string()], "{point}");
        assert_eq!(
            site.landed("dbo.t").metadata().row_group(0).column(0).statistics().unwrap().min_bytes_opt().unwrap()[0],
            id
        );
    }
}
#[cfg(unix)]
on_engines!(a_worker_that_wakes_late_changes_nothing);

#[test]
fn only_unfinished_parts_are_done_again() {
    let site = Site::sqlite();
    prepare(&site, "Sync", r#"{"parts": 4, "check": "off"}"#);
    site.source.insert("dbo.t", &(1..40).map(|id| format!("{id}, NULL")).collect::<Vec<_>>());
    // Four parts and one repeat land five times; the apply is tried twice.
    let failpoints =
        "part-landed@3=transient,part-done@1=transient,applied=transient,part-landed@6=permanent,part-landed@5=0";
    let output = Site::finish(&mut run_failing(&site, failpoints), 0);
    assert_has!(String::from_utf8_lossy(&output.stderr), "part-landed: 0");
    assert_eq!((counts(&table(&output)), site.target.work_tables()), ([39, 0, 0], vec![]));

    site.source.insert("dbo.t", &["40, NULL"]);
    Site::finish(&mut run_failing(&site, "part-done@2=abort"), 137);
    assert_eq!(site.target.rows("dbo.t", "id").len(), 40);
    let killed = site.json(&["status", "latest"], 0)["runId"].as_str().unwrap().to_owned();
    let mut retry = site.command(&["run", "--retry", &killed, "--json"]);
    assert_eq!(
        counts(&table(&Site::finish(retry.env("LAKELIFT_FAILPOINTS", "part-landed@3=permanent"), 0))),
        [1, 0, 0]
    );

    // A new run starts afresh, and clears what the killed one left.
    site.source.insert("dbo.t", &["41, NULL"]);
    Site::finish(&mut run_failing(&site, "part-done@2=abort"), 137);
    assert_eq!((counts(&site.run()), site.target.work_tables(), site.files().len()), ([1, 0, 0], vec![], 6));
}

#[test]
fn a_dead_attempts_file_does_not_stay_in_the_archive() {
    let site = Site::sqlite();
    prepare(&site, "History", r#"{"archive": true}"#);
    Site::finish(&mut run_failing(&site, "published=abort"), 137);
    Site::finish(&mut run_failing(&site, "committed=abort"), 137);
    site.run();
    assert_eq!(site.files().len(), 1 + 3 * 2, "{:?}", site.files());
}

#[test]
fn a_column_that_was_added_but_not_filled_is_filled_by_the_next_run() {
    for load_type in ["Incremental", "Append"] {
        let site = Site::sqlite();
        site.source.create("dbo.t", "id int PRIMARY KEY, v int, modified datetime");
        site.source.insert("dbo.t", &["1, 10, '2020-01-01'", "2, 20, '2021-01-01'"]);
        site.control("dbo.t", load_type, &[("WaterfallColumn", "modified")]);
        site.run();
        site.target.execute("ALTER TABLE {dbo.t} DROP COLUMN v");
        Site::finish(&mut run_failing(&site, "evolved=abort"), 137);
        site.run();
        assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|10", "2|20"], "{load_type}");
    }
}
