//! `Full` and `Incremental` loads, on every engine.

use crate::support::{Engine, Site, counts, days_ago, wait_for};

on_engines!(
    a_window_loses_no_row,
    everything_is_read_when_the_watermark_says_nothing,
    changes_are_exact_and_repeated_keys_are_named,
    an_existing_target_keeps_its_ways,
    names_stay_names,
);

const OLD: &str = "'2020-06-01 00:00:00'";

fn incremental(site: &Site, columns: &str, key: &str) {
    site.source.create("dbo.t", &format!("{columns}, modified datetime NULL"));
    site.control("dbo.t", "Incremental", &[("ColumnKey", key), ("WaterfallColumn", "modified")]);
}

fn a_window_loses_no_row(site: Site) {
    incremental(&site, "id int NOT NULL, created datetime NULL", "id");
    site.set("WaterfallColumn", "modified, created");
    site.set("TableColumns", "id AS number");
    site.set("Options", r#"{"check": "off"}"#);
    let (month, older) = (days_ago(30.0), days_ago(400.0));
    site.source.insert(
        "dbo.t",
        &[format!("1, {older}, {month}"), format!("2, {older}, {older}"), "3, NULL, '2999-01-01'".into()],
    );
    assert_eq!(counts(&site.run()), [3, 0, 0]);

    // A tie, a commit that came late, a gap longer than the lookback, no stamp, and the other stamp.
    let late = days_ago(30.01);
    let stamps = [
        format!("NULL, {month}"),
        format!("NULL, {late}"),
        format!("NULL, {}", days_ago(10.0)),
        "NULL, NULL".into(),
        format!("{month}, NULL"),
    ];
    site.source
        .insert("dbo.t", &stamps.iter().zip(4..).map(|(stamps, id)| format!("{id}, {stamps}")).collect::<Vec<_>>());
    assert_eq!(counts(&site.run_with(&["--lookback-days", "-2"], 0)["tables"][0]), [5, 0, 0]);

    site.source.insert("dbo.t", &[format!("9, NULL, {}", days_ago(100.0))]);
    assert_eq!(counts(&site.run()), [0, 0, 0]);
    assert_eq!(counts(&site.run_with(&["--lookback-days", "120"], 0)["tables"][0]), [1, 0, 0]);
    assert_eq!(site.target.rows("dbo.t", "*"), site.source.rows("dbo.t", "id"));
}

fn everything_is_read_when_the_watermark_says_nothing(site: Site) {
    incremental(&site, "id int NOT NULL", "id");
    site.source.insert("dbo.t", &["1, '2019-01-01'", "2, '2019-06-01'", &format!("3, {OLD}")]);
    site.set("Options", r#"{"filter": [{"column": "id", "op": "not in", "value": [2, 7]}]}"#);
    assert_eq!((site.run()["rowsRead"].take(), site.run()["rowsRead"].take()), (2.into(), 0.into()));
    site.set("Options", "");
    assert_eq!(counts(&site.run()), [1, 0, 0], "the filter changed");
    assert_eq!(site.run_with(&["--reload"], 0)["tables"][0]["rowsRead"], 3);
    site.target.execute("DELETE FROM {dbo.t}");
    assert_eq!(counts(&site.run()), [3, 0, 0], "the target is empty");
}

fn changes_are_exact_and_repeated_keys_are_named(site: Site) {
    incremental(&site, "a int NOT NULL, b int NULL, v nvarchar(9) NULL", "a, b");
    let rows = |values: [&str; 5]| {
        ["1, 1", "1, NULL", "2, NULL", "2, 1", "3, 3"]
            .iter()
            .zip(values)
            .map(|(key, v)| format!("{key}, {v}, {OLD}"))
            .collect::<Vec<_>>()
    };
    site.source.insert("dbo.t", &rows(["'a'", "'b'", "''", "'日'", "'same'"]));
    site.run();
    site.source.replace("dbo.t", &rows(["'A'", "'b '", "NULL", "'本'", "'same'"]));
    assert_eq!(counts(&site.run()), [0, 4, 0]);
    let loaded = site.target.rows("dbo.t", "a, b, v");
    assert_eq!(loaded, ["1|1|A", "1|NULL|b ", "2|1|本", "2|NULL|NULL", "3|3|same"]);

    site.source.insert("dbo.t", &[format!("4711, NULL, 'x', {OLD}"), format!("4711, NULL, 'y', {OLD}")]);
    assert_has!(site.fail(), "a = 4711, b = NULL", "latestBy");
    assert_eq!((site.target.rows("dbo.t", "a, b, v"), site.target.work_tables()), (loaded, vec![]));
}

fn an_existing_target_keeps_its_ways(site: Site) {
    site.source.create("dbo.t", "id int NOT NULL, price decimal(9,3) NULL, twice int NULL");
    site.source.insert("dbo.t", &["5, 1.250, 0", "9, NULL, 0"]);
    let (id, twice) = match site.target.engine {
        Engine::SqlServer => ("int IDENTITY PRIMARY KEY", "AS id * 2"),
        Engine::Postgres => ("int GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "int GENERATED ALWAYS AS (id * 2) STORED"),
        _ => ("integer PRIMARY KEY", "int AS (id * 2)"),
    };
    site.target
        .create("dbo.t", &format!("own int DEFAULT 7, price decimal(9,2) NULL DEFAULT 1, id {id}, twice {twice}"));
    site.target.create("stage.STAGE_t", "theirs int");
    site.control("dbo.t", "Full", &[("ColumnKey", "id")]);
    site.run();
    let columns = "id, own, twice, CAST(price * 100 AS int)";
    assert_eq!(site.target.rows("dbo.t", columns), ["5|7|10|125", "9|7|18|NULL"]);

    site.source.insert("dbo.t", &["5, 2, 0"]);
    assert_has!(site.fail(), "id = 5 repeats");
    site.set("LoadType", "Sync");
    site.source.replace("dbo.t", &["5, 1.250, 0", "9, 3, 0"]);
    assert_eq!(counts(&site.run()), [0, 1, 0]);
    if site.target.engine != Engine::Sqlite {
        site.source.replace("dbo.t", &["5, 1.255, 0"]);
        assert_has!(site.fail(), "price", "1.255", "(9,2)");
    }
    assert_eq!(site.target.rows("dbo.t", columns), ["5|7|10|125", "9|7|18|300"]);
    assert_eq!(site.target.work_tables().len(), 1, "only Data Factory's own");
}

fn names_stay_names(site: Site) {
    let table = "dbo.Order.Lines 2'; --";
    site.source.create(table, r#""End" int NOT NULL, "Net ] ""Price""?" int, "s" int"#);
    site.source.insert(table, &["1, 2, 3"]);
    let fields =
        [("FileName", "a #1 50%é.parquet"), ("ColumnKey", "[end]"), ("TableColumns", r#"[END], [net ]] "price"?], S"#)];
    site.control(table, "sync ", &fields);
    site.run();
    site.source.replace(table, &["1, 4, 3", "5, 6, 7"]);
    assert_eq!(counts(&site.run()), [1, 1, 0]);
    assert_eq!(site.target.rows(table, "*"), ["1|4|3", "5|6|7"]);
    assert!(site.lake().join("lakeacct/raw/dbo/a #1 50%é.parquet").exists());
}

#[test]
fn a_target_from_data_factory_is_taken_over_by_the_lookback() {
    let site = Site::sqlite();
    incremental(&site, "id int NOT NULL", "id");
    site.source.insert("dbo.t", &[format!("1, {OLD}")]);
    site.target.create("dbo.t", "id int NOT NULL, modified datetime");
    site.target.insert("dbo.t", &[format!("1, {OLD}")]);
    assert_eq!(site.run_with(&["--lookback-days", "-20"], 0)["tables"][0]["rowsRead"], 0);
    // The empty window is remembered, so a shorter lookback skips nothing.
    site.source.insert("dbo.t", &[format!("2, {}", days_ago(10.0))]);
    assert_eq!(site.run_with(&["--lookback-days", "-1"], 0)["tables"][0]["rowsRead"], 1);
}

#[test]
fn a_land_only_row_reads_a_window_only_with_an_archive() {
    let site = Site::sqlite();
    incremental(&site, "id int NOT NULL", "id");
    site.set("TargetTable", "");
    site.source.insert("dbo.t", &["1, '2019-01-01'", &format!("2, {OLD}")]);
    let landed = || (site.run(), site.landed("dbo.t").metadata().file_metadata().num_rows()).1;
    assert_eq!((landed(), landed(), site.files().len()), (2, 2, 3));
    site.set("Options", r#"{"archive": true}"#);
    assert_eq!((landed(), landed(), site.files().len()), (2, 1, 5), "the archive starts with the whole table");
}

#[test]
fn a_weekly_full_load_keeps_the_daily_watermark() {
    let site = Site::sqlite();
    incremental(&site, "id int NOT NULL PRIMARY KEY", "");
    site.control("dbo.t", "Full", &[("LoadIndicator", "Weekly")]);
    site.source.insert("dbo.t", &["1, '2019-01-01'", &format!("2, {OLD}")]);
    site.run();
    site.lakelift(&["run", "--indicator", "weekly"], 0);
    assert_has!(site.run()["window"], "modified >= ");
}

#[test]
#[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
fn an_open_transactions_rowversion_arrives_later_on_sqlserver() {
    let site = Site::new(Engine::SqlServer, Engine::SqlServer);
    site.source.create("dbo.t", "id int PRIMARY KEY, v int, version rowversion");
    site.source.execute("INSERT {dbo.t} (id, v) VALUES (1, 0); INSERT {dbo.t} (id, v) VALUES (2, 0)");
    site.control("dbo.t", "Incremental", &[("WaterfallColumn", "version")]);
    // On Babelfish, another test's open transaction holds the watermark back.
    let unsettled = "SELECT id FROM {dbo.t} WHERE version >= MIN_ACTIVE_ROWVERSION()";
    crate::support::wait_for("older transactions", || site.source.query(unsettled).is_empty().then_some(()));
    site.run();
    site.source.execute("UPDATE {dbo.t} SET v = 1 WHERE id = 1");
    assert_eq!(site.run()["rowsRead"], 1);

    // With snapshots the reader does not wait for the open transaction. Babelfish always has them.
    let _ = site.source.try_query("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
    let other = site.source.again();
    other.execute("BEGIN TRANSACTION; UPDATE {dbo.t} SET v = 2 WHERE id = 2");
    site.source.execute("UPDATE {dbo.t} SET v = 3 WHERE id = 1");
    assert_eq!(counts(&site.run()), [0, 1, 0]);
    other.execute("COMMIT");
    assert_eq!(counts(&site.run()), [0, 1, 0]);
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|3", "2|2"]);
    let kind = "SELECT data_type, character_maximum_length FROM information_schema.columns WHERE table_name = 't' AND column_name = 'version'";
    assert_eq!(site.target.query(kind), ["binary|8"]);
}

#[test]
#[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
fn a_datetime_keeps_its_milliseconds_on_sqlserver() {
    let site = Site::new(Engine::SqlServer, Engine::SqlServer);
    incremental(&site, "id int NOT NULL", "id");
    site.set("Options", r#"{"overlap": 0, "check": "off"}"#);
    site.source.insert("dbo.t", &["1, '2024-02-29T01:02:03.003'", "2, '2024-02-29T01:02:03.997'"]);
    site.run();
    let again = site.run();
    assert_eq!((counts(&again), &again["rowsRead"]), ([0, 0, 0], &1.into()));
    let shown = "CAST(CAST(modified AS datetime2(3)) AS nvarchar(30))";
    assert_eq!(site.target.rows("dbo.t", shown), ["2024-02-29 01:02:03.003", "2024-02-29 01:02:03.997"]);
}

#[cfg(unix)]
#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn an_interrupted_or_cancelled_run_leaves_the_old_rows_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Postgres);
    site.source.create("dbo.t", "id int");
    site.source.insert("dbo.t", &["1"]);
    site.control("dbo.t", "Full", &[]);
    site.run();
    site.source.replace("dbo.t", &["2"]);
    let blocker = site.target.again();
    blocker.execute("BEGIN; LOCK {dbo.t} IN SHARE MODE");
    let blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    for interrupt in [true, false] {
        let mut run =
            site.command(&["run", "--indicator", "Daily"]).stdout(std::process::Stdio::null()).spawn().unwrap();
        wait_for("the load to wait", || site.target.query(blocked).pop());
        let id = site.json(&["status", "latest"], 0)["runId"].as_str().unwrap().to_owned();
        if interrupt {
            Site::finish(std::process::Command::new("kill").args(["-INT", &run.id().to_string()]), 0);
        } else {
            site.lakelift(&["cancel", &id], 0);
        }
        assert_eq!(
            (run.wait().unwrap().code(), site.json(&["status", &id], 0)["status"].take()),
            (Some(1), "Cancelled".into())
        );
        wait_for("its statement to end", || site.target.query(blocked).is_empty().then_some(()));
    }
    blocker.execute("COMMIT");
    assert_eq!(site.target.rows("dbo.t", "id"), ["1"]);
    site.lakelift(&["run", "--retry", "latest"], 0);
    assert_eq!(site.target.rows("dbo.t", "id"), ["2"]);
}
