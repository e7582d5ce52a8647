//! Keeps a snapshot true while tables are truncated, rewritten or swapped.
//!
//! To a snapshot that is older than such a change, the table looks empty. So tables are locked
//! before the snapshot begins, and those that cannot be are checked before it ends.

use super::dialect::{Postgres, literal};
use super::facts;
use crate::db::{ReadDialect, Row};
use crate::model::{Error, Result, TableName};

/// A query for the quoted names of those `tables`, spelled as in the catalog, that `LOCK TABLE`
/// accepts. It refuses a materialized view, a foreign table, and a login that may read only some columns.
pub fn lockable(tables: &[TableName]) -> String {
    let mut names = vec!["FALSE".to_owned()];
    for TableName { schema, name } in tables {
        names.push(format!("n.nspname = {} AND c.relname = {}", literal(schema), literal(name)));
    }
    format!(
        "WITH RECURSIVE {reached}
        SELECT quote_ident(n.nspname) || '.' || quote_ident(c.relname)
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'v') AND has_schema_privilege(n.oid, 'USAGE') AND c.oid = ANY (ARRAY(
            SELECT root FROM reached GROUP BY root
            HAVING bool_and(reader IS NULL OR has_table_privilege(reader, id, 'SELECT'))))
        ORDER BY 1",
        reached = facts::reached(&format!("({})", names.join(" OR "))),
    )
}

/// As [`lockable`], but without views, and much quicker to plan.
pub fn lockable_tables(tables: &[TableName]) -> String {
    let mut names = vec!["FALSE".to_owned()];
    for TableName { schema, name } in tables {
        let schema = literal(&Postgres.quote(schema));
        names.push(format!("relnamespace = to_regnamespace({schema}) AND relname = {}", literal(name)));
    }
    format!(
        "SELECT relnamespace::regnamespace || '.' || quote_ident(relname) FROM pg_class
        WHERE ({}) AND relkind IN ('r', 'p')
            AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT')
        ORDER BY 1",
        names.join(" OR ")
    )
}

/// The statement that locks the rows of [`lockable`], their partitions, and the tables behind views.
/// Unlike a query, it does not begin the snapshot.
pub fn lock(lockable: &[Row]) -> Option<String> {
    if lockable.is_empty() {
        return None;
    }
    let names: Vec<String> = lockable.iter().filter_map(|row| row.text(0)).collect();
    Some(format!("LOCK TABLE {} IN ACCESS SHARE MODE", names.join(", ")))
}

/// A query for the tables that this transaction has read, and that have another file or name than
/// its snapshot shows. `pg_class` obeys the snapshot, and the two functions do not.
pub const REPLACED: &str = "
    SELECT o.identity FROM pg_locks l, pg_identify_object('pg_class'::regclass, l.relation, 0) o
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND o.type IN ('table', 'materialized view')
        AND NOT EXISTS (
            SELECT FROM pg_class c
            WHERE c.oid = l.relation AND c.relfilenode IN (0, pg_relation_filenode(l.relation))
                AND quote_ident(c.relname) = o.name)";

/// Fails if [`REPLACED`] has found a table.
pub fn check(replaced: &[Row]) -> Result<()> {
    let Some(table) = replaced.first().and_then(|row| row.text(0)) else { return Ok(()) };
    Err(Error::transient(format!("{table} was truncated, rewritten or replaced while the read began"))
        .remedy("Run again."))
}
