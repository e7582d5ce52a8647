//! The server's work grows with the rows of a load, and not with their square.

use crate::support::{Engine, Site, counts, wait_for};

const ROWS: u64 = 6000;

/// The rows of the target `dbo.t` that the server has read so far. A session reports them when it ends.
fn rows_read(site: &Site) -> u64 {
    let sessions =
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'lakelift-%'";
    wait_for("the load's sessions to end", || site.target.query(sessions).is_empty().then_some(()));
    let read = "SELECT CAST(seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid) \
                AS bigint) FROM pg_stat_user_tables t WHERE schemaname = 'dbo' AND relname = 't'";
    site.target.query(read)[0].parse().unwrap()
}

#[test]
#[ignore = "needs LAKELIFT_TEST_POSTGRES"]
fn versions_of_a_nullable_key_are_found_without_loops_on_postgres() {
    let site = Site::new(Engine::Postgres, Engine::Postgres);
    site.source.create("dbo.t", "id int NULL, a int NULL, b int NULL, c int NULL");
    site.source.execute(&format!("INSERT INTO {{dbo.t}} SELECT g, g, g, g FROM generate_series(1, {ROWS}) g"));
    site.control("dbo.t", "History", &[("ColumnKey", "id")]);
    site.run();
    site.target.execute("ANALYZE {dbo.t}");
    site.source.execute("UPDATE {dbo.t} SET a = -a WHERE id % 4 = 0");
    let before = rows_read(&site);
    assert_eq!(counts(&site.run()), [ROWS / 4, 0, 0]);
    let read = rows_read(&site) - before;
    assert!((ROWS..30 * ROWS).contains(&read), "{read}");
}
