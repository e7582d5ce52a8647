//! A table, its capture or its control row changes while it is followed.

use super::FILES;
use super::capture::{Cdc, assert_mirrored, fields, filed, once};
use crate::support::{Engine, Site};

#[test]
#[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
fn each_change_comes_once_from_the_instance_that_covers_it_on_sqlserver() {
    let site = Site::new(Engine::SqlServer, Engine::Sqlite);
    let cdc = Cdc::plain(&site, FILES);
    once(&site, 0);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1)"]);
    site.source.execute("ALTER TABLE {dbo.t} ADD added int");
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (2, 2, 20)"]);
    cdc.capture("t", "second", "id int, v int, added int", &[]);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (3, 3, 30)"]);
    once(&site, 0);
    site.source.execute("DELETE FROM {cdc.change_tables} WHERE capture_instance = 'dbo_t'");
    cdc.commit(&["UPDATE {dbo.t} SET added = 10 WHERE id = 1"]);
    once(&site, 0);
    assert_eq!(fields(&filed(&site), &["id", "added"]), ["1|null", "2|null", "3|30", "1|null", "1|10"]);
    assert_mirrored(&site, "dbo.t", "id, v, added");
}

#[test]
#[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
fn a_column_that_enters_or_leaves_the_capture_is_copied_on_sqlserver() {
    let site = Site::new(Engine::SqlServer, Engine::Sqlite);
    let cdc = Cdc::plain(&site, "");
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1), (2, 2)"]);
    site.source.execute("ALTER TABLE {dbo.t} ADD added int");
    once(&site, 0);
    let unseen = cdc.binary(cdc.commit(&["UPDATE {dbo.t} SET added = 10"]));
    site.source.execute(&format!(r#"DELETE FROM {{cdc.dbo_t_CT}} WHERE "__$start_lsn" = {unseen}"#));
    cdc.capture("t", "second", "id int, v int, added int", &[]);
    once(&site, 0);
    assert_mirrored(&site, "dbo.t", "id, v, added");

    // The catalog says that the captured column is one that has been dropped, so it is recorded as NULL.
    site.source.create("cdc.captured_columns", "object_id int, column_name nvarchar(128), column_id int");
    site.source.execute("INSERT INTO {cdc.captured_columns} SELECT object_id, 'added', 99 FROM {cdc.change_tables}");
    site.source.execute("INSERT INTO {cdc.captured_columns} SELECT object_id, 'v', 2 FROM {cdc.change_tables}");
    assert_has!(site.run()["warnings"], "added is not captured");
    cdc.commit(&["UPDATE {dbo.t} SET v = 5"]);
    site.source.execute("UPDATE {cdc.second_CT} SET added = NULL");
    once(&site, 0);
    assert_eq!(site.target.rows("dbo.t", "id, v, added"), ["1|5|10", "2|5|10"]);
}

#[test]
fn events_go_on_when_the_target_is_added_renamed_or_removed() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, FILES);
    site.set("TargetTable", "");
    once(&site, 0);
    for (target, id) in ["t", "other", ""].into_iter().zip(1..) {
        cdc.commit(&[&format!("INSERT INTO {{dbo.t}} VALUES ({id}, 0)")]);
        site.set("TargetTable", target);
        once(&site, 0);
    }
    assert_eq!(fields(&filed(&site), &["id"]), ["1", "2", "3"]);
}

#[test]
fn a_replay_does_not_jump_over_what_a_stream_applied() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, r#"{"archive": true}"#);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1)"]);
    let copy = site.run_with(&[], 0)["runId"].take();
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (2, 2)"]);
    once(&site, 0);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (3, 3)"]);
    site.run();
    assert_has!(site.lakelift(&["replay", "--table", "t", "--since", copy.as_str().unwrap()], 1), "has no file");
    site.run();
    assert_mirrored(&site, "dbo.t", "id, v");
}
