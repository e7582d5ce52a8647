//! Describes tables and views.
//!
//! The server takes longer to plan a join of its catalogs than to load a small table. So the first
//! query has one join, and what few tables have is asked only of those that may have it.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::Row;

use super::catalog::{NOT_SYSTEM, data_type, name};
use super::connection::Session;
use super::dialect::Postgres;
use super::{facts, names};
use crate::db::sql::list;
use crate::db::{Connection, ReadDialect, Sql};
use crate::model::{Column, Folding, Result, Table, TableName, same_name};

/// A row for each column of the relations that meet `condition`. Collation 100 is the default, and no
/// type below 10,000 is a domain.
fn columns_query(condition: &str) -> String {
    format!(
        "SELECT c.nspname, c.relname, c.oid, c.relkind IN ('v', 'm') AS is_view,
            c.relhasrules OR c.relrowsecurity AS needs_insert, array_position(c.primary_key, a.attnum) AS key_place,
            a.attnum = ANY (c.first_columns) AS is_indexed, a.attnum, a.attname,
            format_type(a.atttypid, a.atttypmod) AS declared, a.attnotnull, a.atthasdef,
            a.attidentity <> '' AS is_identity, a.attgenerated <> '' AS is_computed,
            a.atttypid = 'bpchar'::regtype AS is_padded, scale(0::money::numeric) AS money_scale,
            a.atttypid >= 10000 OR a.attcollation NOT IN (0, 100) AS has_details,
            c.has_facts OR {column_has_facts} AS has_facts
        FROM (
            SELECT oid, relname, relkind, relhasrules, relrowsecurity, {table_has_facts} AS has_facts,
                (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
                (SELECT indkey[:indnkeyatts - 1] FROM pg_index WHERE indrelid = c.oid AND indisprimary) AS primary_key,
                ARRAY(SELECT indkey[0] FROM pg_index WHERE indrelid = c.oid AND indpred IS NULL) AS first_columns
            FROM pg_class c WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND {condition} OFFSET 0) c,
            LATERAL (
                SELECT attnum, attname, atttypid, atttypmod, attnotnull, attidentity, attgenerated, atthasdef, attcollation
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) a
        ORDER BY 1, 2, a.attnum",
        table_has_facts = facts::TABLE_MAY_HAVE_MORE,
        column_has_facts = facts::COLUMN_MAY_HAVE_MORE,
    )
}

/// The collation of each column, and what it has from its domain.
fn details_query(ids: &str) -> String {
    format!(
        "SELECT a.attrelid, a.attnum, t.typnotnull, t.typdefault IS NOT NULL AS has_default,
            CASE WHEN t.typtype = 'd' THEN (
                WITH RECURSIVE under(id, modifier) AS (
                    SELECT t.typbasetype, t.typtypmod
                    UNION ALL SELECT d.typbasetype, d.typtypmod FROM under JOIN pg_type d ON d.oid = id AND d.typtype = 'd')
                SELECT format_type(id, modifier) FROM under JOIN pg_type b ON b.oid = id AND b.typtype <> 'd') END AS base_type,
            (SELECT l.collnamespace::regnamespace || '.' || quote_ident(l.collname) FROM pg_collation l
                WHERE l.oid = a.attcollation AND l.collname <> 'default') AS collation_name
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid IN ({ids}) AND a.attnum > 0"
    )
}

/// Every table but the system's. Partitions are left out, because their parent has their rows.
pub async fn all(session: &mut Session) -> Result<Vec<Table>> {
    let condition =
        format!("c.relnamespace IN (SELECT oid FROM pg_namespace n WHERE {NOT_SYSTEM}) AND NOT c.relispartition");
    let columns = session.rows(&columns_query(&condition).into()).await?;
    describe(session, &columns).await
}

/// The table with exactly this name, or else those that have it in another letter case.
pub async fn named(session: &mut Session, wanted: &TableName) -> Result<Vec<Table>> {
    let text = columns_query("c.relname = ?::text AND c.relnamespace = to_regnamespace(?::text)");
    let exact = Sql::template(&Postgres, &text, [(&wanted.name).into(), (&Postgres.quote(&wanted.schema)).into()]);
    let mut columns = session.rows(&exact.ignoring_settings()).await?;
    // The server cuts a schema's name that is too long, and so may find another.
    columns.retain(|row| name(row, 0).is_ok_and(|found| found == *wanted));
    if columns.is_empty() {
        let mut ids = Vec::new();
        for row in session.rows(&names::in_any_case(wanted)).await? {
            let found = name(&row, 0)?;
            if same_name(&found.schema, &wanted.schema) && same_name(&found.name, &wanted.name) {
                ids.push(row.try_get::<_, u32>(2)?);
            }
        }
        columns = ask(session, &ids, |ids| columns_query(&format!("c.oid IN ({ids})"))).await?;
    }
    describe(session, &columns).await
}

/// Runs a query about the relations with these ids, if there are any.
async fn ask(session: &mut Session, ids: &[u32], query: fn(&str) -> String) -> Result<Vec<Row>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let sql = Sql::from(query(&list(ids, u32::to_string)));
    // Compiling would slow down a query about many tables, and one of the settings forbids it.
    session.rows(&Sql { ignores_settings: ids.len() == 1, ..sql }).await
}

/// The rows of [`details_query`], by the id of a relation and the number of its column.
type Details = HashMap<(u32, i16), Row>;

/// Completes the rows of [`columns_query`].
async fn describe(session: &mut Session, columns: &[Row]) -> Result<Vec<Table>> {
    let id = |row: &Row| row.try_get::<_, u32>("oid").unwrap_or_default();
    let relations: Vec<(u32, &[Row])> =
        columns.chunk_by(|a, b| id(a) == id(b)).map(|rows| (id(&rows[0]), rows)).collect();
    let ids_with = |flag: &str| -> Vec<u32> {
        let has_flag = |rows: &[Row]| rows.iter().any(|row| row.try_get(flag).unwrap_or(true));
        relations.iter().filter(|(_, rows)| has_flag(rows)).map(|(id, _)| *id).collect()
    };
    let mut details = Details::new();
    for row in ask(session, &ids_with("has_details"), details_query).await? {
        details.insert((row.try_get("attrelid")?, row.try_get("attnum")?), row);
    }
    let mut tables = relations.iter().map(|(id, rows)| table(*id, rows, &details)).collect::<Result<Vec<_>>>()?;

    let with_facts = ids_with("has_facts");
    if !with_facts.is_empty() {
        let condition = format!("c.oid IN ({})", list(&with_facts, u32::to_string));
        let rows = session.query(&facts::query(&condition).into()).await?;
        let trials = match facts::collation_trials(&rows) {
            Some(trials) => session.query(&trials.into()).await?,
            None => Vec::new(),
        };
        facts::record(&mut tables, &rows, &trials);
    }
    Ok(tables)
}

fn table(id: u32, columns: &[Row], details: &Details) -> Result<Table> {
    let mut table = Table {
        name: name(&columns[0], 0)?,
        is_view: columns[0].try_get("is_view")?,
        needs_insert: columns[0].try_get("needs_insert")?,
        lineage: Some(id.to_string()),
        ..Table::default()
    };
    let mut key = BTreeMap::new();
    for row in columns {
        let column = column(row, details.get(&(id, row.try_get("attnum")?)))?;
        if let Some(place) = row.try_get::<_, Option<i32>>("key_place")? {
            key.insert(place, column.name.clone());
        }
        if row.try_get("is_indexed")? {
            table.indexed.push(column.name.clone());
        }
        table.columns.push(column);
    }
    Ok(Table { key: key.into_values().collect(), ..table })
}

fn column(row: &Row, details: Option<&Row>) -> Result<Column> {
    let (declared, identity): (String, bool) = (row.try_get("declared")?, row.try_get("is_identity")?);
    let money_scale = row.try_get::<_, i32>("money_scale")?.into();
    let mut column = Column {
        nullable: !row.try_get::<_, bool>("attnotnull")?,
        identity,
        computed: row.try_get("is_computed")?,
        has_default: identity || row.try_get("atthasdef")?,
        folding: Folding { trailing_spaces: row.try_get("is_padded")?, ..Folding::default() },
        ..Column::new(row.try_get::<_, String>("attname")?, data_type(&declared, money_scale))
    };
    if let Some(details) = details {
        column.nullable &= !details.try_get::<_, bool>("typnotnull")?;
        column.has_default |= details.try_get::<_, bool>("has_default")?;
        column.collation = details.try_get("collation_name")?;
        if let Some(base_type) = details.try_get("base_type")? {
            column.data_type = data_type(base_type, money_scale);
        }
    }
    Ok(Column { declared, ..column })
}
