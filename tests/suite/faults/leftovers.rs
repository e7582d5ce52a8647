//! Faults that need a load to stop, or to wait, at a chosen step.

use super::{numbers, published_rows};
use crate::failpoints::{paused, run_failing};
use crate::support::{Engine, Site};

on_engines!(
    dead_attempts_do_not_pile_up,
    a_load_that_commits_and_does_not_tidy_up_is_cleared_by_the_next,
    a_work_table_that_was_emptied_is_filled_again,
    a_key_that_moves_between_parts_arrives_once
);

fn loaded(site: &Site, load_type: &str, options: &str) {
    site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY");
    site.source.insert("dbo.t", &numbers(0..40));
    site.control("dbo.t", load_type, &[("Options", options)]);
    site.run();
}

fn dead_attempts_do_not_pile_up(site: Site) {
    loaded(&site, "Sync", r#"{"check": "off"}"#);
    for _ in 0..4 {
        Site::finish(&mut run_failing(&site, "staged=abort"), 137);
    }
    assert_eq!(site.target.work_tables().len(), 1);
    assert!(site.files().len() <= 6, "{:?}", site.files());
    site.run();
    assert_eq!((site.target.work_tables().len(), site.files().len()), (0, 3));
}

fn a_load_that_commits_and_does_not_tidy_up_is_cleared_by_the_next(site: Site) {
    loaded(&site, "Sync", r#"{"check": "off"}"#);
    for (fault, status) in [("committed=abort", 137), ("tidying=transient", 0)] {
        Site::finish(&mut run_failing(&site, fault), status);
        assert_eq!(site.target.work_tables().len(), 1, "{fault}");
        // A worker can remove a stale lease, and then die before it has done anything else.
        site.target.execute("DELETE FROM {meta.Lakelift_Leases}");
        site.run();
        assert_eq!((site.target.work_tables().len(), site.files().len()), (0, 3), "{fault}");
    }
}

fn a_work_table_that_was_emptied_is_filled_again(site: Site) {
    loaded(&site, "Sync", r#"{"check": "off"}"#);
    let run = paused(&site, "staged", &[]);
    let work = site.target.work_tables().remove(0);
    site.target.execute(&format!("DELETE FROM {{stage.{}}}", work.trim_start_matches("stage.")));
    assert!(run.wait_with_output().unwrap().status.success());
    assert_eq!(site.target.rows("dbo.t", "id").len(), 40);
}

fn a_key_that_moves_between_parts_arrives_once(site: Site) {
    loaded(&site, "Full", r#"{"parts": 2}"#);
    let run = paused(&site, "part-done", &["--parallel", "1"]);
    site.source.execute("UPDATE {dbo.t} SET id = 100 WHERE id = 0; UPDATE {dbo.t} SET id = -1 WHERE id = 39");
    assert!(run.wait_with_output().unwrap().status.success());
    assert_eq!(site.target.rows("dbo.t", "id"), site.source.rows("dbo.t", "id"));
    let published = std::fs::read(site.lake().join("lakeacct/raw/dbo/t.parquet.manifest.json")).unwrap();
    let files = serde_json::from_slice::<serde_json::Value>(&published).unwrap()["files"].take();
    assert_eq!(files.as_array().unwrap().iter().map(|file| file["rows"].as_u64().unwrap()).sum::<u64>(), 40);
}

#[test]
fn a_retry_from_another_database_keeps_no_part() {
    let (site, other) = (Site::sqlite(), Site::sqlite());
    loaded(&site, "Full", r#"{"parts": 4}"#);
    other.source.create("dbo.t", "id int NOT NULL PRIMARY KEY");
    other.source.insert("dbo.t", &numbers(20..60));
    Site::finish(&mut run_failing(&site, "part-done@2=abort"), 137);
    let killed = site.json(&["status", "latest"], 0)["runId"].take();
    site.lakelift(&["run", "--retry", killed.as_str().unwrap(), "--source", &other.source.url], 0);
    assert_eq!(site.target.rows("dbo.t", "id"), other.source.rows("dbo.t", "id"));
}

#[test]
fn nothing_is_published_before_the_rows_are_applied() {
    let site = Site::sqlite();
    loaded(&site, "Full", "");
    site.source.insert("dbo.t", &["40"]);
    Site::finish(&mut run_failing(&site, "applied=permanent"), 1);
    assert_eq!(published_rows(&site), 40);
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn a_lease_is_renewed_while_a_load_tidies_up_on_postgres() {
    let site = Site::new(Engine::Sqlite, Engine::Postgres);
    loaded(&site, "Sync", "");
    let run = paused(&site, "tidying", &[]);
    let latest_expiry =
        || site.target.query("SELECT MIN(expires_at) FROM {meta.Lakelift_Leases} WHERE name NOT LIKE 'run:%'");
    let first = latest_expiry();
    let renewed = crate::support::wait_for("a renewal", || Some(latest_expiry()).filter(|now| *now != first));
    assert_ne!(renewed, ["NULL"]);
    assert!(run.wait_with_output().unwrap().status.success());
}
