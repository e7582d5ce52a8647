//! Succeeded means equal, whatever the stamp did and whoever else wrote to the target.

mod random;
#[cfg(feature = "failpoints")]
mod slices;

use std::process::Command;

use serde_json::Value as Json;

use crate::support::{Engine, Site, counts, days_ago};

on_engines!(
    repairs_are_counted_and_explained,
    a_digest_sees_every_change,
    sync_keeps_its_file_whole,
    any_key_has_the_same_bucket_everywhere,
    applied_rows_are_proved_under_any_column_name
);
across_engines!(any_key_has_one_bucket_across_engines);

/// A run's first report, and how many of the source's rows it has compared by value.
fn traced(mut command: Command) -> (Json, u64) {
    let output = Site::finish(command.env("LAKELIFT_LOG", "debug"), 0);
    let log = String::from_utf8_lossy(&output.stderr);
    let by_value = log.split("by_value=").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    (serde_json::from_slice::<Json>(&output.stdout).unwrap()["tables"][0].take(), by_value.unwrap_or(u64::MAX))
}

fn run(site: &Site) -> (Json, u64) {
    traced(site.command(&["run", "--indicator", "Daily", "--json"]))
}

fn verify(site: &Site) {
    site.lakelift(&["verify", "--indicator", "Daily"], 0);
}

/// Loads 400 rows, and then proves them.
fn proved(site: &Site, load_type: &str) {
    site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY, v nvarchar(9) NULL, modified datetime NULL");
    site.source.insert(
        "dbo.t",
        &(1..=400).map(|id| format!("{id}, 'old', {}", days_ago(500.0 - f64::from(id)))).collect::<Vec<_>>(),
    );
    site.control("dbo.t", load_type, &[("WaterfallColumn", "modified")]);
    site.run();
    site.run();
}

fn repairs_are_counted_and_explained(site: Site) {
    proved(&site, "Incremental");
    let cases = [
        (
            &site.source,
            "UPDATE {dbo.t} SET v = 'OLD' WHERE id = 7",
            "id = 7; the likely cause is that updates do not set modified",
        ),
        (&site.source, "INSERT INTO {dbo.t} VALUES (0, 'late', '2001-01-01')", "rows commit late"),
        (&site.target, "UPDATE {dbo.t} SET v = 'typo' WHERE id = 99", "somebody has edited the target"),
        (&site.target, "DELETE FROM {dbo.t} WHERE id = 200", "somebody has deleted rows"),
        (&site.source, "DELETE FROM {dbo.t} WHERE id > 300; UPDATE {dbo.t} SET v = 'x' WHERE id = 1", "gone back"),
    ];
    for (side, change, cause) in cases {
        side.execute(change);
        let (report, by_value) = run(&site);
        assert_has!(report["warnings"], "repaired 1 row", cause);
        assert_eq!([&report["repaired"], &report["checkedPercent"], &report["rowsRead"]], [1, 100, 1], "{change}");
        assert!(by_value < 100, "{change}: {by_value}");
        let (report, by_value) = run(&site);
        assert_eq!((report["repaired"].as_u64(), by_value), (Some(0), 0), "{change}");
    }
    verify(&site);
    assert_eq!(site.target.rows("meta.Lakelift_Loads", "MAX(repaired), MIN(checked_percent)"), ["1|100"]);
    assert_has!(site.lakelift(&["plan", "--indicator", "Daily"], 0), "Checks: the whole table of about 301 rows");
}

fn a_digest_sees_every_change(site: Site) {
    site.source.create(
        "dbo.t",
        "id int NOT NULL PRIMARY KEY, a nvarchar(9) NULL, b nvarchar(9) NULL, essay nvarchar(max) NULL, f float NULL, \
         n decimal(9,2) NULL, big bigint NULL, at datetime2(6) NULL",
    );
    let row =
        |id| format!("{id}, 'a{id}', 'b', '{}', 1.0000001, 1.5, 1, '2020-01-01 00:00:00.000001'", "x".repeat(5000));
    site.source.insert("dbo.t", &[row(1), row(2)]);
    site.control("dbo.t", "Sync", &[]);
    site.run();
    site.run();
    let essay = format!("essay = '{}y'", "x".repeat(4999));
    let changes = [
        "a = CASE id WHEN 1 THEN 'a2' ELSE 'a1' END",
        "b = 'B'",
        "b = 'B '",
        "b = ''",
        "b = NULL",
        "a = NULL, b = CASE id WHEN 1 THEN 'a2' ELSE 'a1' END",
        &essay,
        "f = 1.0000002",
        "n = -n",
        "big = 4294967296",
        "at = '2020-01-01 00:00:00.000002'",
    ];
    for change in changes {
        site.source.execute(&format!("UPDATE {{dbo.t}} SET {change}"));
        assert_eq!(counts(&site.run()), [0, 2, 0], "{change:.60}");
    }
}

#[test]
#[ignore = "needs LAKELIFT_TEST_MYSQL"]
fn a_digest_sees_every_change_on_mysql() {
    a_digest_sees_every_change(Site::new(Engine::MySql, Engine::Sqlite));
}

fn sync_keeps_its_file_whole(site: Site) {
    proved(&site, "Sync");
    site.source.execute("UPDATE {dbo.t} SET v = 'new' WHERE id = 7; DELETE FROM {dbo.t} WHERE id = 300");
    let (report, by_value) = run(&site);
    assert_eq!((counts(&report), report["rowsRead"].as_u64(), by_value < 100), ([0, 1, 1], Some(399), true));
    assert_eq!(run(&site).1, 0);
    // The published file is a link to the last load's, which the next load must not trust after this.
    std::fs::write(site.lake().join("lakeacct/raw/dbo/t.parquet"), "damaged").unwrap();
    assert_eq!(run(&site).1, 399);
    site.source.execute("UPDATE {dbo.t} SET v = 'newer' WHERE id = 8");
    site.run();
    site.target.execute("DROP TABLE {dbo.t}");
    site.lakelift(&["replay", "--table", "t"], 0);
    verify(&site);
}

fn applied_rows_are_proved_under_any_column_name(site: Site) {
    site.source.create("dbo.t", r#"c1 int NULL, "true" int NULL, c0 int NOT NULL PRIMARY KEY"#);
    site.source.insert("dbo.t", &(1..=100).map(|id| format!("1, 2, {id}")).collect::<Vec<_>>());
    site.control("dbo.t", "Sync", &[]);
    site.run();
    site.source.execute(r#"UPDATE {dbo.t} SET "true" = 3 WHERE c0 IN (7, 70)"#);
    assert_eq!(counts(&site.run()), [0, 2, 0]);
    assert_eq!(run(&site).1, 0);
}

fn any_key_has_the_same_bucket_everywhere(site: Site) {
    site.source.create("dbo.t", "big bigint NULL, sku nvarchar(300) NOT NULL, n decimal(12,0) NOT NULL, v int NULL");
    let skus = ["Item-", "item ~{", "été", "日", &"long".repeat(60)].map(|sku| sku.replace('{', "["));
    let bigs = ["NULL", "-9000000000000000000", "9000000000000000000", "-17", "0"];
    let rows = (0..300).map(|n| format!("{}, '{}{n}', {}, 0", bigs[n % 5], skus[n / 5 % 5], n as i64 * 7 - 1000));
    site.source.insert("dbo.t", &rows.collect::<Vec<_>>());
    site.control("dbo.t", "Sync", &[("ColumnKey", "big, sku, n")]);
    site.run();
    site.run();
    site.source.execute(
        "UPDATE {dbo.t} SET v = 1 WHERE n IN (-1000, -958, -916, -874, -832); DELETE FROM {dbo.t} WHERE n = 1093",
    );
    let (report, by_value) = run(&site);
    assert_eq!(counts(&report), [0, 5, 1]);
    // ODBC has no hash.
    if site.source.engine != Engine::Odbc {
        let most = if site.target.engine == Engine::Sqlite { 204 } else { 200 };
        assert_eq!((by_value < most, run(&site).1), (true, 0), "{by_value}");
    }
    verify(&site);
}

fn any_key_has_one_bucket_across_engines(site: Site) {
    any_key_has_the_same_bucket_everywhere(site);
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn the_watermark_stays_below_an_open_transaction_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Sqlite);
    site.source.create("dbo.t", "id int PRIMARY KEY, modified timestamptz");
    site.control(
        "dbo.t",
        "Incremental",
        &[("WaterfallColumn", "modified"), ("Options", r#"{"check": "off", "overlap": 0}"#)],
    );
    site.source.insert("dbo.t", &["1, '2020-01-01'"]);
    let writer = site.source.again();
    writer.execute("BEGIN; INSERT INTO {dbo.t} VALUES (2, now())");
    site.source.insert("dbo.t", &["3, now()"]);
    site.run();
    writer.execute("COMMIT");
    assert_eq!(counts(&site.run()), [1, 0, 0]);
}
