//! What only SQLite does; `db::contract` has the rest.

use super::connector;
use super::types::parse;
use crate::db::contract::{Db, rows_of};
use crate::db::{Param, Role};
use crate::model::{Column, DataType, TableName, Value, time};

async fn open(folder: &tempfile::TempDir, role: Role) -> crate::model::Result<Db> {
    connector(&format!("sqlite://{}/a.db", folder.path().display()))?.connect(role).await.map(Db)
}

/// Runs `check` on a new file in which `script` has run.
async fn after(script: &str, check: impl AsyncFnOnce(Db)) {
    let folder = tempfile::tempdir().unwrap();
    let mut db = open(&folder, Role::Target).await.unwrap();
    db.run_all(script.split(';')).await;
    check(db).await;
}

#[test]
fn declared_types_decide() {
    let cases = [
        ("int", "int"),
        ("integer", "bigint"),
        ("unsigned big int", "bigint"),
        ("real", "float"),
        ("double precision", "float"),
        ("decimal (9, 2)", "decimal(9,2)"),
        ("numeric(5)", "decimal(5,0)"),
        ("numeric", "numeric"),
        ("decimal(60,2)", "numeric"),
        ("char(3)", "nvarchar(3)"),
        ("varchar", "nvarchar(max)"),
        ("binary(10)", "varbinary(10)"),
        ("datetime", "datetime2(6)"),
        ("datetime2(99)", "datetime2(7)"),
        ("", "nvarchar(max)"),
        ("json", "nvarchar(max)"),
    ];
    for (declared, wanted) in cases {
        assert_eq!(parse(declared).to_string(), wanted, "{declared}");
    }
}

#[tokio::test]
async fn a_source_is_never_created_or_written() {
    let folder = tempfile::tempdir().unwrap();
    let error = open(&folder, Role::Source).await.err().unwrap();
    assert!(error.message.ends_with("a.db: the file does not exist"), "{error}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    open(&folder, Role::Target).await.unwrap().run("CREATE TABLE t (a)").await;
    let mut source = open(&folder, Role::Source).await.unwrap();
    assert!(source.0.execute(&"DROP TABLE t".into()).await.is_err());
    assert_eq!(source.lines("PRAGMA journal_mode").await, ["wal"]);
}

#[tokio::test]
async fn what_is_no_database_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.db"), "id,name\n".repeat(100)).unwrap();
    for role in [Role::Source, Role::Target] {
        let error = open(&folder, role).await.err().unwrap();
        assert!(error.message.contains("not a database") && error.remedy.is_some(), "{error}");
    }
    assert!(connector("sqlite:").is_err() && connector("sqlite::memory:").is_err());
    assert!(connector("sqlite:a.db").unwrap().redirected(None, Some("other.db")).is_err());
}

#[tokio::test]
async fn writers_that_start_together_take_turns() {
    let folder = tempfile::tempdir().unwrap();
    let writer = async || {
        let mut db = open(&folder, Role::Target).await.unwrap();
        db.0.begin().await.unwrap();
        db.run_all(["CREATE TABLE IF NOT EXISTS t (a)", "INSERT INTO t SELECT count(*) FROM t"]).await;
        db.0.commit().await.unwrap();
    };
    futures::future::join_all((0..6).map(|_| writer())).await;
    assert_eq!(open(&folder, Role::Source).await.unwrap().lines("SELECT count(DISTINCT a) FROM t").await, ["6"]);
}

#[tokio::test]
async fn a_full_disk_names_itself() {
    after("CREATE TABLE t (a); PRAGMA max_page_count = 4", async |mut db| {
        let error = db.0.execute(&"INSERT INTO t VALUES (zeroblob(100000))".into()).await.unwrap_err();
        assert!(error.message.contains("is full") && !error.is_transient(), "{error}");
    })
    .await;
}

#[tokio::test]
async fn the_catalog_splits_names_and_skips_a_broken_view() {
    let script = r#"CREATE TABLE "a.b.Ç" (id integer PRIMARY KEY, n text COLLATE nocase, twice AS (id * 2));
        CREATE TABLE child (p REFERENCES "A.B.Ç"); CREATE VIEW broken AS SELECT * FROM absent"#;
    after(script, async |mut db| {
        assert_eq!(db.table("A.B", "ç").await.name, TableName::new("a.b", "Ç"));
        let all = db.0.describe(None).await.unwrap();
        assert!(all.iter().map(|table| &table.name).eq(&[TableName::new("a", "b.Ç"), TableName::new("", "child")]));
        let [id, n, twice] = &all[0].columns[..] else { panic!("{all:?}") };
        assert!(id.has_default && !id.nullable && twice.computed && all[0].indexed == ["id"]);
        assert_eq!(n.collation.as_deref(), Some("NOCASE"));
        assert_eq!(db.0.foreign_keys().await.unwrap()[0].parent_columns, ["id"]);
    })
    .await;
}

#[tokio::test]
async fn stored_values_are_read_by_their_declared_type() {
    let script = "CREATE TABLE t (m money, d datetime, c char(1), x xml, u); CREATE TABLE bad (Qty int);
        INSERT INTO t VALUES ('0.1', '2024-02-29T01:02:03.004', 'long', '12', 1.5); INSERT INTO bad VALUES ('many')";
    after(script, async |mut db| {
        let (good, bad) = (db.table("", "t").await, db.table("", "bad").await);
        assert_eq!(db.read_lines(&good).await, ["0.1000|2024-02-29 01:02:03.004|long|12|1.5"]);
        assert_eq!(
            db.read(&bad).await.unwrap_err().message,
            "column Qty is int, which cannot hold 'many' (length 4) exactly"
        );
    })
    .await;
}

#[tokio::test]
async fn an_existing_column_keeps_a_value_or_refuses_it() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        ("money", DataType::Money, "1.2500", true),
        ("money", DataType::Money, "922337203685477.5807", false),
        ("numeric", DataType::Numeric, "0.12345678901234567890", false),
        ("string", DataType::TEXT, "7", true),
        ("string", DataType::TEXT, "007", false),
        ("string", DataType::TEXT, " 7 ", false),
        ("json", DataType::TEXT, "1.0", false),
        ("varchar(2)", DataType::TEXT, "longer", true),
        ("integer PRIMARY KEY", DataType::Int64, "NULL", false),
    ];
    for (number, (declared, data_type, text, kept)) in cases.into_iter().enumerate() {
        let mut db = open(&folder, Role::Target).await.unwrap();
        db.run(format!("CREATE TABLE t{number} (Payload {declared})")).await;
        let (table, columns) = (db.table("", &format!("t{number}")).await, [Column::new("Payload", data_type)]);
        let (rows, staged) = (rows_of(&columns, &[[text]]), [db.dialect().staged(&table.columns[0])]);
        for outcome in
            [db.write(&table.name, &columns, &staged, &rows).await.map(drop), db.load(&table, &columns, &rows).await]
        {
            assert_eq!(
                outcome.map_err(|error| error.message.contains("Payload")),
                kept.then_some(()).ok_or(true),
                "{text}"
            );
        }
        assert_eq!(db.read_lines(&table).await, vec![text; 2 * usize::from(kept)]);
    }
}

#[tokio::test]
async fn no_spelling_of_a_moment_is_missed_or_seen_as_a_change() {
    let script = "CREATE TABLE t (plain datetime, zoned datetimeoffset); INSERT INTO t VALUES
        ('2024-01-10', '2024-01-09 10:00-14:00'), ('2024-01-10 00:00', '2024-01-10T00:00Z'),
        ('2024-01-10T00:00:00', '2024-01-10 05:45+05:45'), ('2024-01-10 00:00:00.000', '2024-01-09T16:00-08:00')";
    after(script, async |mut db| {
        let (table, ticks) = (db.table("", "t").await, time::midnight(time::days(2024, 1, 10).unwrap()).unwrap());
        for (column, bound) in table.columns.iter().zip([Value::Timestamp(ticks), Value::TimestampTz(ticks, 345)]) {
            let (value, data_type) = db.dialect().lower_bound(bound, column.data_type);
            let text = format!("SELECT count(*) FROM t WHERE {} >= ?1", column.name);
            assert_eq!(
                db.lines(crate::db::Sql { text, params: vec![Param { value, data_type }], ..Default::default() }).await,
                ["4"]
            );
        }
        let differs = db.dialect().differs(&table.columns[0], "a.plain", "b.plain");
        assert_eq!(db.lines(format!("SELECT count(*) FROM t a, t b WHERE {differs}")).await, ["0"]);
    })
    .await;
}

#[tokio::test]
async fn unique_keys_and_triggers_are_described() {
    after("SELECT 1", async |mut db| {
        db.run_all([
            "CREATE TABLE t (id int PRIMARY KEY, a int, b int, mail text, live bit, UNIQUE (b, a))",
            "CREATE UNIQUE INDEX by_mail ON t (lower(mail)) WHERE live",
            "CREATE TRIGGER writes AFTER UPDATE ON T BEGIN DELETE FROM t WHERE 0; END",
            "CREATE TRIGGER deletes AFTER DELETE ON t BEGIN UPDATE t SET a = 1; END",
        ])
        .await;
        let table = db.table("", "t").await;
        assert_eq!(table.unique_keys, [["b", "a"], ["mail", "live"]]);
        assert_eq!(table.triggers, ["writes"]);
    })
    .await;
}

#[tokio::test]
async fn deferred_foreign_keys_are_checked_on_request() {
    after("SELECT 1", async |mut db| {
        db.run("CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t, mate int NOT NULL REFERENCES t)").await;
        let keys = db.0.foreign_keys().await.unwrap();
        assert!(keys.iter().all(|key| key.deferrable) && keys.iter().flat_map(|key| &key.nullable).eq(["boss"]));

        let check = db.dialect().check_constraints().unwrap();
        db.0.begin().await.unwrap();
        db.run_all([db.dialect().defer_constraints().unwrap(), "INSERT INTO t VALUES (1, 2, 1)"]).await;
        assert!(db.0.execute(&check.into()).await.unwrap_err().message.contains("FOREIGN KEY"));
        db.run_all(["INSERT INTO t VALUES (2, 1, 1)", check]).await;
        db.0.commit().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn folding_is_what_sqlite_does() {
    let script = "CREATE TABLE t (a text, b text COLLATE nocase, c text COLLATE rtrim, d char(3));
        INSERT INTO t VALUES ('a', 'a', 'a', 'a')";
    after(script, async |mut db| {
        for column in db.table("", "t").await.columns {
            let (folding, name) = (db.dialect().folding(&column), &column.name);
            let row = &db.query(format!("SELECT {name} = 'A', {name} = 'a ' FROM t")).await[0];
            assert_eq!((folding.ascii_case, folding.trailing_spaces), (row.flag(0), row.flag(1)), "{name}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_column_is_widened_inside_a_transaction() {
    let folder = tempfile::tempdir().unwrap();
    let [narrow, wide] = [2, 4].map(|scale| Column::new("d", DataType::Decimal { precision: 9, scale }));
    let table = open(&folder, Role::Target).await.unwrap().create("t", std::slice::from_ref(&narrow), &[]).await;
    let mut other = open(&folder, Role::Target).await.unwrap();
    for (commits, wanted) in [(false, narrow.data_type), (true, wide.data_type)] {
        let mut db = open(&folder, Role::Target).await.unwrap();
        db.0.begin().await.unwrap();
        db.run_all(db.dialect().widen_column(&table, &wide)).await;
        assert_eq!(db.table("shop", "t").await.columns[0].data_type, wide.data_type);
        if commits {
            db.0.commit().await.unwrap();
        }
        drop(db);
        assert_eq!(other.table("shop", "t").await.columns[0].data_type, wanted);
    }
}

#[test]
fn a_taken_name_is_a_conflict_while_the_schema_changes() {
    let classified = |message: &str| {
        let failure = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_SCHEMA);
        let error = crate::model::Error::from(rusqlite::Error::SqliteFailure(failure, Some(message.to_owned())));
        (error.conflict, error.is_transient())
    };
    assert_eq!(classified("table \"t\" already exists"), (true, false));
    assert_eq!(classified("database schema has changed"), (false, true));
}
