use super::{daily, table};
use crate::support::{Engine, Site};

on_engines!(every_problem_is_named_at_once, the_plan_is_what_the_run_does, a_plan_among_many_is_the_plan_alone);

fn every_problem_is_named_at_once(site: Site) {
    for name in ["dbo.typos", "dbo.drift", "dbo.fine", "dbo.place"] {
        site.source.create(name, "id int NOT NULL, a int NULL, b int NULL");
    }
    let options = r#"{"delets": "hard", "parts": 0, "latestBy": "newest"}"#;
    let typos = [("ColumnKey", "idd"), ("WaterfallColumn", "changed"), ("FileName", ".."), ("Options", options)];
    site.control("dbo.typos", "Incremental", &typos);
    site.target.create("dbo.drift", "id int NOT NULL, mine int NOT NULL");
    site.control("dbo.drift", "Full", &[("Options", r#"{"schemaDrift": "fail"}"#)]);
    site.control("dbo.fine", "Full", &[]);
    site.control("dbo.gone", "Ful", &[]);
    site.control("dbo.place", "Full", &[("StorageAccount", "file")]);
    std::fs::create_dir(site.lake()).unwrap();
    std::fs::write(site.lake().join("file"), "").unwrap();

    let plans = daily(&site, "plan", &[], 1);
    for (name, wanted) in [
        ("dbo.typos", &["FileName", "delets", "parts", "idd", "changed", "newest"][..]),
        ("dbo.drift", &["column a ", "column b ", "mine is NOT NULL"]),
        ("dbo.gone", &["Did you mean Full", "no table or view"]),
        ("dbo.place", &["the lake cannot use"]),
        ("dbo.fine", &[]),
    ] {
        let problems = &table(&plans, name)["problems"];
        assert_eq!(problems.as_array().unwrap().len(), wanted.len(), "{problems:#}");
        wanted.iter().for_each(|part| assert_has!(problems, part));
    }
    for untouched in ["dbo.fine", "meta.Lakelift_Runs"] {
        assert!(site.target.try_query(&format!("SELECT 1 FROM {{{untouched}}}")).is_err());
    }
    assert_eq!(std::fs::read_dir(site.lake()).unwrap().count(), 1);
}

fn the_plan_is_what_the_run_does(site: Site) {
    site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY, v nvarchar(9) NULL, secret int NULL, at datetime NULL");
    site.source.insert("dbo.t", &["1, 'a', 0, '2020-06-01 12:00:00'"]);
    let options = r#"{"deletes": "hard", "check": "off", "filter": [{"column": "v", "op": "<>", "value": "it's"}]}"#;
    site.control("dbo.t", "Incremental", &[("WaterfallColumn", "at"), ("TableColumns", "id, v"), ("Options", options)]);
    for (reads, warnings) in [("everything", "secret, at"), ("at >= 2020-06-01 10:50:00", "no index starts with")] {
        let plan = daily(&site, "plan", &[], 0)["tables"][0].take();
        assert_has!(plan["reads"], reads);
        assert_has!(plan["warnings"], warnings);
        assert_eq!(plan["statements"][0]["values"][0], "'it's'");
        if reads != "everything" {
            site.source.replace("dbo.t", &["2, 'b', 0, '2020-06-01 12:00:00'"]);
        }
        let mut run = site.command(&["run", "--indicator", "Daily"]);
        let traced = String::from_utf8(Site::finish(run.env("LAKELIFT_LOG", "trace"), 0).stderr).unwrap();
        let statements = plan["statements"].as_array().unwrap().iter().map(|step| step["sql"].as_str().unwrap());
        let statements: Vec<&str> = statements.filter(|sql| !sql.starts_with("--")).collect();
        assert!(statements.len() > 1);
        statements.into_iter().for_each(|sql| assert_has!(traced, sql));
    }
}

/// From 50 rows on, `plan` reads the catalogs and the checkpoints whole.
fn a_plan_among_many_is_the_plan_alone(site: Site) {
    let columns = "id int NOT NULL PRIMARY KEY, at datetime NULL";
    site.source.create("dbo.t", columns);
    site.source.insert("dbo.t", &["1, '2020-06-01 12:00:00'"]);
    let control = |target: &str, more: &[(&str, &str)]| {
        site.control(target, "Incremental", &[&[("SourceTable", "T"), ("WaterfallColumn", "at")], more].concat());
    };
    control("dbo.loaded", &[]);
    for tenant in ["north", "south"] {
        let options = format!(r#"{{"constants": {{"tenant": "{tenant}"}}}}"#);
        control("dbo.shared", &[("FileName", &format!("{tenant}.parquet")), ("Options", &options)]);
    }
    site.run();
    site.target.create("dbo.Spelled", columns);
    // The whole catalog leaves out a partition.
    match site.target.engine {
        Engine::Postgres => site.target.execute(
            "CREATE TABLE whole (id int PRIMARY KEY, at timestamp) PARTITION BY RANGE (id); \
             CREATE TABLE {dbo.unlisted} PARTITION OF whole DEFAULT",
        ),
        _ => site.target.create("dbo.unlisted", columns),
    }
    for target in ["dbo.SPELLED", "dbo.unlisted", "dbo.missing"] {
        control(target, &[]);
    }
    let alone = daily(&site, "plan", &[], 0)["tables"].take();
    for number in 0..50 {
        control(&format!("dbo.z{number}"), &[]);
    }
    let among_many = daily(&site, "plan", &[], 0)["tables"].take();
    let (alone, among_many) = (alone.as_array().unwrap(), among_many.as_array().unwrap());
    assert_eq!((alone.len(), among_many.len()), (6, 56));
    assert_eq!(alone[..], among_many[..6]);
    assert_eq!(alone.iter().filter(|plan| plan["window"].is_string()).count(), 3);
}

#[test]
fn a_source_that_records_no_changes_is_a_problem() {
    let site = Site::sqlite();
    for (name, load_type) in [("dbo.captured", "CDC"), ("dbo.tracked", "ChangeTracking")] {
        site.source.create(name, "id int NOT NULL PRIMARY KEY");
        site.control(name, load_type, &[]);
    }
    let plans = daily(&site, "plan", &[], 1);
    assert_has!(table(&plans, "dbo.captured")["problems"], "sp_cdc_enable_table");
    assert_has!(table(&plans, "dbo.tracked")["problems"], "ENABLE CHANGE_TRACKING");
}

#[test]
fn foreign_keys_make_units() {
    let site = Site::sqlite();
    for (name, parent) in [("a", "b"), ("b", "outside"), ("x", "y"), ("y", "x"), ("outside", "outside")] {
        let columns = format!("id int NOT NULL PRIMARY KEY, up int REFERENCES {{s.{parent}}} (id)");
        [&site.source, &site.target].iter().for_each(|db| db.create(&format!("s.{name}"), &columns));
        site.control(
            &format!("s.{name}"),
            "Full",
            &[("LoadIndicator", if name == "outside" { "Other" } else { "Daily" })],
        );
    }
    let plans = daily(&site, "plan", &[], 0);
    assert_eq!(table(&plans, "s.a")["unit"], serde_json::json!(["s.b", "s.a"]));
    assert_has!(table(&plans, "s.b")["warnings"], "s.outside, which is not selected");
    assert_eq!(table(&plans, "s.x")["unit"], serde_json::json!(["s.x", "s.y"]));
}

#[test]
fn a_sqlite_file_is_neither_made_nor_changed() {
    let site = Site::sqlite();
    site.source.create("dbo.t", "id int NULL");
    site.control("dbo.t", "Full", &[]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("copy.db");
    let arguments = ["plan", "--indicator", "Daily", "--target", &format!("sqlite:{}", path.display())];
    assert_has!(site.lakelift(&arguments, 2), "does not exist");
    site.target.execute(&format!("VACUUM INTO '{}'", path.display()));
    for mode in ["DELETE", "WAL"] {
        rusqlite::Connection::open(&path).unwrap().pragma_update(None, "journal_mode", mode).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert_has!(site.lakelift(&arguments, 0), "CREATE TABLE", "1 table ready");
        assert!(std::fs::read(&path).unwrap() == before, "{mode}");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "{mode}");
    }
    assert!(!site.lake().exists());
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn permissions_are_asked_for_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Postgres);
    [&site.source, &site.target].iter().for_each(|db| db.create("dbo.t", "id int PRIMARY KEY, v int"));
    site.control("dbo.t", "Sync", &[]);
    // Built-in roles, so that the test leaves none behind on the server.
    let as_role = |url: &str, role: &str| format!("{url}?options=-c%20role%3D{role}");
    let (source, target) = (as_role(&site.source.url, "pg_monitor"), as_role(&site.target.url, "pg_read_all_data"));
    let plans = daily(&site, "plan", &["--source", &source, "--target", &target], 1);
    assert_has!(
        plans["tables"][0]["problems"],
        "create a table in the schema meta",
        "INSERT rows of dbo.t",
        "UPDATE rows of dbo.t",
        "DELETE rows of dbo.t",
        "reading dbo.t",
        "permission denied"
    );
}
