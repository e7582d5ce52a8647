//! Keys that move or repeat, changes that supersede others, and foreign keys.

use super::capture::{Cdc, assert_mirrored, many, once, runs};
use crate::support::Site;

#[test]
fn a_key_that_is_not_the_primary_one_can_move() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, "");
    site.set("ColumnKey", "v");
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1), (2, 2), (3, 3)"]);
    once(&site, 0);
    cdc.commit(&["UPDATE {dbo.t} SET v = v + 1"]);
    once(&site, 0);
    assert_eq!((site.target.rows("dbo.t", "id, v").join(" ").as_str(), runs(&site)), ("1|2 2|3 3|4", 1));
}

#[test]
fn children_never_get_ahead_of_their_parents() {
    let site = Site::sqlite();
    let cdc = Cdc::new(&site);
    for name in ["child", "t"] {
        cdc.table(name, "id int NOT NULL PRIMARY KEY, v int");
        site.control(&format!("dbo.{name}"), "CDC", &[]);
    }
    site.target.create("dbo.t", "id int NOT NULL PRIMARY KEY, v int");
    site.target.create("dbo.child", "id int NOT NULL PRIMARY KEY, v int REFERENCES {dbo.t} (id)");
    once(&site, 0);
    // The parents take more than one page, and the children do not.
    for round in 1..=3 {
        let last = round * 9000;
        cdc.commit(&[&many(last - 8999, last, "0"), &format!("INSERT INTO {{dbo.child}} VALUES ({round}, {last})")]);
    }
    cdc.commit(&["DELETE FROM {dbo.child} WHERE id = 1", "DELETE FROM {dbo.t} WHERE id = 9000"]);
    once(&site, 0);
    assert_eq!(runs(&site), 1);
    assert_mirrored(&site, "dbo.t", "id, v");
    assert_mirrored(&site, "dbo.child", "id, v");
}

#[test]
fn a_key_that_two_rows_share_is_refused_and_loses_neither() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, "");
    site.set("ColumnKey", "v");
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1), (2, 2)"]);
    once(&site, 0);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (3, 1)"]);
    assert_has!(once(&site, 1), "v = 1 repeats", "ColumnKey");
    cdc.commit(&["DELETE FROM {dbo.t} WHERE id = 3"]);
    once(&site, 0);
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|1", "2|2"]);
}

#[test]
fn a_value_that_was_corrected_need_not_fit() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, "");
    site.target.create("dbo.t", "id int NOT NULL PRIMARY KEY, v bit");
    once(&site, 0);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 5)"]);
    assert_has!(once(&site, 1), "column v");
    cdc.commit(&["UPDATE {dbo.t} SET v = 1"]);
    once(&site, 0);
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|1"]);
}

#[test]
fn ignored_deletes_leave_each_rows_last_values() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, r#"{"deletes": "ignore"}"#);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 1)"]);
    once(&site, 0);
    cdc.commit(&["INSERT INTO {dbo.t} VALUES (2, 2)", "UPDATE {dbo.t} SET v = 7", "DELETE FROM {dbo.t}"]);
    once(&site, 0);
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|7", "2|7"]);
}

#[test]
fn a_child_that_is_copied_takes_its_parent_along() {
    let site = Site::sqlite();
    let cdc = Cdc::plain(&site, "");
    once(&site, 0);
    cdc.table("child", "id int NOT NULL PRIMARY KEY, v int");
    site.control("dbo.child", "CDC", &[]);
    site.target.create("dbo.child", "id int NOT NULL PRIMARY KEY, v int REFERENCES {dbo.t} (id)");
    // The capture job has not come to this commit yet.
    let late = cdc.commit(&["INSERT INTO {dbo.t} VALUES (1, 0)", "INSERT INTO {dbo.child} VALUES (1, 1)"]);
    cdc.db.execute(&format!("DELETE FROM {{cdc.lsn_time_mapping}} WHERE start_lsn = {}", cdc.binary(late)));
    site.run();
    assert_mirrored(&site, "dbo.child", "id, v");
}

#[test]
fn many_keys_can_change_their_letter_case() {
    let site = Site::sqlite();
    let cdc = Cdc::new(&site);
    cdc.table("t", "id int NOT NULL PRIMARY KEY, v nvarchar(20) COLLATE NOCASE");
    site.control("dbo.t", "CDC", &[("ColumnKey", "v")]);
    cdc.commit(&[&many(1, 1000, "'key' || i")]);
    once(&site, 0);
    cdc.commit(&["UPDATE {dbo.t} SET v = upper(v)"]);
    once(&site, 0);
    assert_mirrored(&site, "dbo.t", "id, v");
}
