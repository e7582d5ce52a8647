//! Events for Event Hubs.

use std::process::Command;

use super::capture::{Cdc, assert_mirrored, brief, fields, filed, many, numbered};
use super::namespace::{KEY, Namespace};
use crate::support::{Site, wait_for};

pub const ALL: &str = r#"{"eventFiles": true, "eventHub": "changes"}"#;

pub fn stream(site: &Site, namespace: &Namespace, arguments: &[&str]) -> Command {
    let mut command = site.command(&["stream", "--indicator", "Daily"]);
    command.args(arguments).env("LAKELIFT_EVENT_HUBS", namespace.connection_string(KEY));
    command
}

#[track_caller]
fn finish(command: &mut Command, status: i32) -> String {
    let output = Site::finish(command, status);
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn events_are_cut_by_rows_and_outlast_throttling() {
    let (site, namespace) = (Site::sqlite(), Namespace::start());
    let cdc = Cdc::plain(&site, ALL);
    finish(&mut stream(&site, &namespace, &["--once"]), 0);
    cdc.commit(&[&many(1, 1200, "0")]);
    namespace.hub().script.extend([201, 503, 429, 503]);
    finish(&mut stream(&site, &namespace, &["--once"]), 0);
    cdc.commit(&["UPDATE {dbo.t} SET v = 1 WHERE id = 1", "UPDATE {dbo.t} SET v = 2 WHERE id = 1"]);
    finish(&mut stream(&site, &namespace, &["--once", "--batch-size", "3", "--gzip"]), 0);

    assert_eq!(namespace.arrays().iter().map(Vec::len).collect::<Vec<_>>(), [500, 500, 200, 3, 1]);
    assert_eq!(brief(&namespace.changes()), cdc.recorded());
    let hub = namespace.hub();
    assert!(hub.events.iter().all(|(key, _)| key == "dbo.t"));
    assert_eq!(hub.events.iter().map(|(_, body)| body[0]).collect::<Vec<_>>(), [b'[', b'[', b'[', 0x1f, 0x1f]);
}

#[test]
fn events_are_cut_by_bytes_and_a_row_too_large_goes_to_the_lake() {
    let (site, namespace) = (Site::sqlite(), Namespace::start());
    let cdc = Cdc::new(&site);
    cdc.table("t", "id int NOT NULL PRIMARY KEY, v nvarchar(max)");
    site.control("dbo.t", "CDC", &[("Options", r#"{"eventHub": "changes"}"#), ("TargetTable", "")]);
    finish(&mut stream(&site, &namespace, &["--once"]), 0);
    for (limit, first) in [(1 << 20, 1), (256 << 10, 11)] {
        namespace.hub().limit = limit;
        cdc.commit(&[
            &many(first, first + 5, "hex(zeroblob(50000))"),
            &many(first + 6, first + 6, "hex(zeroblob(300000))"),
        ]);
        finish(&mut stream(&site, &namespace, &["--once"]), 0);
    }
    assert_eq!(namespace.arrays().iter().map(Vec::len).collect::<Vec<_>>(), [6, 1, 2, 2, 2, 1]);
    let pointer = namespace.changes().pop().unwrap();
    let row = numbered(&std::fs::read(pointer["SQL2AEH_RowLocation"].as_str().unwrap()).unwrap()).remove(0);
    assert_eq!((pointer.get("v"), &pointer["__$operation"], &row["id"]), (None, &2.into(), &17.into()));
    assert_eq!(row["v"].as_str().unwrap().len(), 600_000);
}

#[test]
fn a_hub_that_refuses_holds_up_nothing_and_loses_nothing() {
    let (site, namespace) = (Site::sqlite(), Namespace::start());
    let cdc = Cdc::plain(&site, ALL);
    // The position is noted even now, so that mending the setting leaves no gap.
    assert_has!(site.fail(), "the rows were loaded", "LAKELIFT_EVENT_HUBS is not set");
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1)"]);
    let wrong = namespace.connection_string("d3Jvbmcta2V5");
    let said = finish(stream(&site, &namespace, &["--once"]).env("LAKELIFT_EVENT_HUBS", wrong), 1);
    assert_has!(said, "401", "Data Sender");
    assert!(!said.contains("d3Jvbmcta2V5") && !said.contains("sig="), "{said}");
    site.set("Options", &ALL.replace("changes", "other"));
    assert_has!(finish(&mut stream(&site, &namespace, &["--once"]), 1), "404", "eventHub");
    site.set("Options", &ALL.replace("changes", "../token?x="));
    assert_has!(finish(&mut stream(&site, &namespace, &["--once"]), 1), "no hub is called");
    assert_mirrored(&site, "dbo.t", "id, v");
    assert_eq!((filed(&site).len(), namespace.changes().len()), (1, 0));

    // A run, with a managed identity, whose first answer is lost.
    site.set("Options", ALL);
    namespace.hub().script.push_back(500);
    let mut run = site.command(&["run", "--indicator", "Daily"]);
    run.env("LAKELIFT_EVENT_HUBS", &namespace.url);
    finish(run.env("IDENTITY_ENDPOINT", format!("{}/token", namespace.url)).env("IDENTITY_HEADER", "x"), 0);
    assert_eq!(fields(&namespace.changes(), &["id"]), ["1", "1"]);
}

#[test]
fn a_run_commits_its_rows_while_the_hub_is_slow_and_reports_its_fault() {
    let (site, namespace) = (Site::sqlite(), Namespace::start());
    let cdc = Cdc::plain(&site, ALL);
    finish(&mut stream(&site, &namespace, &["--once"]), 0);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1)"]);
    namespace.hub().script.extend([503; 100]);
    let mut run = site.command(&["run", "--indicator", "Daily"]);
    run.env("LAKELIFT_EVENT_HUBS", namespace.connection_string(KEY));
    let running = std::thread::spawn(move || finish(&mut run, 1));
    wait_for("the rows", || (site.target.rows("dbo.t", "id") == ["1"]).then_some(()));
    namespace.hub().script = [401].into();
    assert_has!(running.join().unwrap(), "the rows were loaded", "401");
}
