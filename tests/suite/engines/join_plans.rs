//! The server's work for a changed row does not grow with the size of the target.

use crate::support::{Engine, Site, counts, wait_for};

/// The pages of the target's indexes that the server has visited so far. A session reports them when it ends.
fn index_pages(site: &Site) -> u64 {
    let sessions =
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'lakelift-%'";
    wait_for("the load's sessions to end", || site.target.query(sessions).is_empty().then_some(()));
    let pages = "SELECT idx_blks_hit + idx_blks_read FROM pg_statio_user_tables WHERE relname = 't'";
    site.target.query(pages)[0].parse().unwrap()
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn versions_of_a_nullable_key_are_found_without_loops_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Postgres);
    site.source.create("dbo.t", "id int NULL, a int NULL, b int NULL, c nvarchar(9) NULL, d nvarchar(9) NULL");
    site.source.execute("INSERT INTO {dbo.t} SELECT g, g, g, g, g FROM generate_series(1, 6000) g");
    site.control("dbo.t", "History", &[("ColumnKey", "id")]);
    site.run();
    site.target.execute("ANALYZE {dbo.t}");
    site.source.execute("UPDATE {dbo.t} SET a = -a WHERE id % 20 = 0");
    let before = index_pages(&site);
    assert_eq!(counts(&site.run()), [300, 0, 0]);
    // Inserting a row visits a few pages. A loop would walk the whole index for each.
    let pages = index_pages(&site) - before;
    assert!(pages < 10 * 300, "{pages}");
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn a_tenant_that_the_statistics_lack_is_joined_without_loops_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Postgres);
    site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY, a int NULL");
    site.source.execute("INSERT INTO {dbo.t} SELECT g, g FROM generate_series(1, 3000) g");
    let control = |tenant: &str| {
        let (file, options) = (format!("{tenant}.parquet"), format!(r#"{{"constants": {{"tenant": "{tenant}"}}}}"#));
        site.control("dbo.t", "History", &[("LoadIndicator", tenant), ("FileName", &file), ("Options", &options)]);
    };
    control("Older");
    site.lakelift(&["run", "--indicator", "Older"], 0);
    site.target.execute("ALTER TABLE {dbo.t} SET (autovacuum_enabled = off); ANALYZE {dbo.t}");
    control("Daily");
    site.run();
    site.source.execute("UPDATE {dbo.t} SET a = -a WHERE id % 10 = 0");
    let before = index_pages(&site);
    assert_eq!(counts(&site.run()), [300, 0, 0]);
    let pages = index_pages(&site) - before;
    assert!(pages < 10 * 3000, "{pages}");
}
