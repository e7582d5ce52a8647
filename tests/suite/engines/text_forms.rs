//! Values that travel as text do not depend on how either server is set up.

use super::verify;
use crate::support::{Db, Engine, Site, counts};

fn configure(database: &Db, settings: &[&str]) {
    let name = database.query("SELECT current_database()").remove(0);
    for setting in settings {
        database.execute(&format!("ALTER DATABASE {name} SET {setting}"));
    }
}

fn servers_that_are_set_up_differently_hold_equal_copies(site: &Site) {
    configure(
        &site.source,
        &[
            "TimeZone = 'Asia/Kathmandu'",
            "DateStyle = 'SQL, DMY'",
            "IntervalStyle = sql_standard",
            "bytea_output = escape",
        ],
    );
    configure(
        &site.target,
        &[
            "TimeZone = 'America/Denver'",
            "DateStyle = German",
            "IntervalStyle = iso_8601",
            "extra_float_digits = -3",
            "array_nulls = off",
            "default_transaction_isolation = serializable",
        ],
    );
    site.source.execute("CREATE TYPE visit AS (at timestamptz, n int)");
    site.source.create(
        "dbo.t",
        "id int PRIMARY KEY, r tstzrange, a timestamptz(3)[], v visit, d date[], i interval, b bytea[], f float8[], m money[]",
    );
    let moment = "timestamptz '2024-02-01 23:30+00'";
    site.source.insert(
        "dbo.t",
        &[format!(
            "1, tstzrange({moment}, NULL), ARRAY[{moment}, NULL], ROW({moment}, 1), ARRAY[date '2024-02-01'], \
             interval '-1 day 2 hours', ARRAY[bytea 'a'], ARRAY[0.1::float8 + 0.2], ARRAY[1000.5::money]"
        )],
    );
    site.control("dbo.t", "Sync", &[]);
    site.run();
    verify(site);
    assert_eq!(counts(&site.run()), [0, 0, 0]);
    assert_eq!(site.target.rows("dbo.t", "v, m"), [r#"("2024-02-01 23:30:00+00",1)|{1000.50}"#]);
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn zones_and_styles_do_not_matter_on_postgres() {
    servers_that_are_set_up_differently_hold_equal_copies(&Site::new(Engine::Postgres, Engine::Postgres));
}

#[cfg(feature = "odbc")]
#[test]
#[ignore = "needs LAKELIFT_TEST_ODBC"]
fn zones_and_styles_do_not_matter_on_odbc_into_on_postgres() {
    servers_that_are_set_up_differently_hold_equal_copies(&Site::new(Engine::Odbc, Engine::Postgres));
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn a_view_keeps_its_servers_zone_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Sqlite);
    configure(&site.source, &["TimeZone = 'Asia/Kathmandu'"]);
    site.source.create("dbo.t", "at timestamptz");
    site.source.insert("dbo.t", &["'2024-02-01 23:30+00'", "'2024-02-01 23:30+00'"]);
    site.source.execute("CREATE VIEW dbo.v AS SELECT ARRAY[at] AS a, at::date AS day FROM dbo.t");
    site.control("dbo.v", "Full", &[]);
    site.run();
    assert_eq!(site.target.rows("dbo.v", "*"), [r#"{"2024-02-01 23:30:00+00"}|2024-02-02"#; 2]);
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn a_new_target_keeps_apart_the_keys_of_its_source_on_postgres() {
    for (source, target) in [(Engine::Postgres, Engine::Sqlite), (Engine::Sqlite, Engine::Postgres)] {
        let site = Site::new(source, target);
        // On SQLite, char does not pad.
        let declared = if source == Engine::Sqlite { "char(3)" } else { "varchar(3)" };
        site.source.create("dbo.t", &format!("k {declared} NOT NULL PRIMARY KEY"));
        site.source.insert("dbo.t", &["'a'", "'A'", "'a '", "'á'", "'1'", "'1.0'", "'01'"]);
        site.control("dbo.t", "Sync", &[]);
        assert_eq!(counts(&site.run()), [7, 0, 0]);
        assert_eq!(site.target.rows("dbo.t", "k"), site.source.rows("dbo.t", "k"));
    }
}
