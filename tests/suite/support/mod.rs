mod db;
mod site;

pub use db::{Db, Engine};
pub use site::{Site, counts, days_ago};

/// Makes a test on each engine from each `fn check(site: Site)`.
macro_rules! on_engines {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            use $crate::support::{Engine, Site};

            #[test]
            fn on_sqlite() {
                super::$check(Site::new(Engine::Sqlite, Engine::Sqlite));
            }

            #[test]
            #[ignore = "needs LAKELIFT_TEST_POSTGRES"]
            fn on_postgres() {
                super::$check(Site::new(Engine::Postgres, Engine::Postgres));
            }

            #[test]
            #[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
            fn on_sqlserver() {
                super::$check(Site::new(Engine::SqlServer, Engine::SqlServer));
            }
        }
    )+};
}

/// Makes a test of `fn check(site: Site)` for each source with each target of another engine. The
/// tests are named for the servers that they need.
macro_rules! across_engines {
    ($check:ident) => {
        mod $check {
            across_engines!($check:
                on_mysql_into_sqlite: MySql => Sqlite,
                on_mysql_into_on_postgres: MySql => Postgres,
                on_mysql_into_on_sqlserver: MySql => SqlServer,
                sqlite_into_on_postgres: Sqlite => Postgres,
                sqlite_into_on_sqlserver: Sqlite => SqlServer,
                on_postgres_into_sqlite: Postgres => Sqlite,
                on_postgres_into_on_sqlserver: Postgres => SqlServer,
                on_sqlserver_into_sqlite: SqlServer => Sqlite,
                on_sqlserver_into_on_postgres: SqlServer => Postgres,
            );
            #[cfg(feature = "odbc")]
            across_engines!($check:
                on_odbc_into_sqlite: Odbc => Sqlite,
                on_odbc_into_on_postgres: Odbc => Postgres,
                on_odbc_into_on_sqlserver: Odbc => SqlServer,
            );
        }
    };
    ($check:ident: $($name:ident: $source:ident => $target:ident,)+) => {$(
        #[test]
        #[ignore = "needs the LAKELIFT_TEST_ variables of the servers in its name"]
        fn $name() {
            use $crate::support::{Engine, Site};
            super::$check(Site::new(Engine::$source, Engine::$target));
        }
    )+};
}

/// Asserts that a text has all the parts.
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains($part), "{:?} is not in: {text}", $part);)+
    }};
}

/// Polls until `probe` gives something.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed().as_secs() < 300, "waited in vain for {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
