//! A fault at each of Delta's steps, and between its commit and the target's.

use super::support::{Readers, folder, names, run, verify};
use super::table;
use crate::failpoints::run_failing;
use crate::support::{Site, wait_for};

#[test]
#[ignore = "needs LAKELIFT_TEST_PYTHON"]
fn both_copies_end_alike_after_any_fault_on_python() {
    let mut readers = Readers::start();
    for (load_type, options, columns) in [
        ("Full", "", "id, v"),
        ("Incremental", r#"{"check": "off", "deletes": "hard"}"#, "id, v"),
        ("History", r#"{"deletes": "soft"}"#, "id, v, meta_deleted"),
    ] {
        let (site, mut id) = (table(load_type, &[("Options", options)]), 10);
        run(&site, 0);
        for point in ["delta-written", "applied", "delta-committed", "delta-upkeep"] {
            for (action, status) in [("transient", 0), ("abort", 137)] {
                let (before, case) = (readers.rows(&site, columns), format!("{load_type} {point}={action}"));
                id += 1;
                site.source.execute(&format!(
                    "DELETE FROM {{dbo.t}} WHERE id > 3; INSERT INTO {{dbo.t}} VALUES ({id}, 'x', '2020-03-{id}'); \
                     UPDATE {{dbo.t}} SET v = '{id}', modified = '2020-03-{id}' WHERE id = 1"
                ));
                Site::finish(run_failing(&site, &format!("{point}={action}")).args(["--delta", "tables"]), status);
                let is_new = status == 0 || ["delta-committed", "delta-upkeep"].contains(&point);
                assert_eq!(readers.rows(&site, columns) != before, is_new, "{case}");
                assert_eq!(run(&site, 0)["deltaVersion"], id - 10, "{case}");
                assert_eq!(readers.rows(&site, columns), site.target.rows("dbo.t", columns), "{case}");
            }
        }
    }
}

#[test]
#[ignore = "needs LAKELIFT_TEST_PYTHON"]
fn a_load_that_loses_a_race_merges_again_on_python() {
    let (site, mut readers) = (table("Incremental", &[]), Readers::start());
    run(&site, 0);
    assert_eq!(readers.rows(&site, "id").len(), 3);
    site.source.execute("UPDATE {dbo.t} SET v = 'B', modified = '2020-03-01' WHERE id = 2");
    let mut command = run_failing(&site, "delta-written=wait");
    let paused = command.args(["--delta", "tables"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    wait_for("the new file", || (names(&folder(&site), ".parquet").len() == 2).then_some(()));
    readers.ask(&serde_json::json!(["delete", folder(&site), "id = 1"]));
    let output = paused.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_has!(String::from_utf8_lossy(&output.stderr), "another writer has changed the Delta table");
    assert_eq!(readers.rows(&site, "id, v"), ["1|a", "2|B", "3|c"]);
    verify(&site, 0);
}
