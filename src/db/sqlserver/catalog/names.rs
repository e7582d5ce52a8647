//! Finds tables and views by name.

use super::Tables;
use crate::db::sqlserver::Session;
use crate::db::{Connection, Row, Sql};
use crate::model::{Error, Result, Table, TableName, same_name};

/// `TABLE_TYPE` itself is `varchar`, which the driver cannot decode in code pages 437 and 850.
const NAMES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, CASE WHEN TABLE_TYPE = 'VIEW' THEN 1 ELSE 0 END";

/// Babelfish's `OBJECT_ID` finds no name with an apostrophe.
const OBJECT_ID: &str = "COALESCE(OBJECT_ID(QUOTENAME(TABLE_SCHEMA, '\"') + '.' + QUOTENAME(TABLE_NAME, '\"')), \
    (SELECT object_id FROM sys.tables WHERE name = TABLE_NAME AND SCHEMA_NAME(schema_id) = TABLE_SCHEMA))";

const FROM: &str = "FROM INFORMATION_SCHEMA.TABLES";

/// A seek, which waits for no other table's uncommitted DDL.
const AS_TYPED: &str = "WHERE TABLE_NAME = ?";
/// A scan, which only a case-sensitive catalog needs.
const IN_ANY_CASE: &str = "WHERE LOWER(TABLE_NAME) = LOWER(?)";

const SYNONYM: &str = "SELECT base_object_name FROM sys.synonyms WHERE name = ? AND schema_id = SCHEMA_ID(?)";

pub fn name_in(row: &Row) -> TableName {
    TableName::new(row.text(0).unwrap_or_default(), row.text(1).unwrap_or_default())
}

fn table(row: &Row) -> Table {
    Table { name: name_in(row), is_view: row.flag(2), ..Table::default() }
}

fn with_ids(rows: &[Row]) -> Tables {
    rows.iter().filter_map(|row| Some((row.int(3)?, table(row)))).collect()
}

/// Every table and view but the system's.
pub async fn all(session: &mut Session) -> Result<Tables> {
    let mut tables = with_ids(&session.query(&format!("{NAMES}, {OBJECT_ID} {FROM}").into()).await?);
    tables.retain(|_, Table { name, .. }| {
        name.schema != "sys" && !matches!(name.folded().as_str(), "dbo.sysdiagrams" | "dbo.systranschemas")
    });
    Ok(tables)
}

/// The names of all tables, views and synonyms.
pub async fn every_name(session: &mut Session) -> Result<Vec<TableName>> {
    let text = format!("{NAMES} {FROM}; SELECT SCHEMA_NAME(schema_id), name FROM sys.synonyms");
    Ok(session.results(&text.into(), "").await?.iter().flatten().map(name_in).collect())
}

/// The table with exactly this name, or else those that have it in another letter case.
pub async fn named(session: &mut Session, name: &TableName) -> Result<Tables> {
    let mut tables = matching(session, name, AS_TYPED).await?;
    if session.names_are_case_sensitive && !tables.values().any(|table| table.name == *name) {
        tables = matching(session, name, IN_ANY_CASE).await?;
    }
    if tables.is_empty() {
        refuse_synonym(session, name).await?;
    }
    Ok(tables)
}

async fn matching(session: &mut Session, name: &TableName, condition: &str) -> Result<Tables> {
    let dialect = session.dialect();
    let query = |items: &str| Sql::template(dialect, &format!("{items} {FROM} {condition}"), [(&name.name).into()]);
    let is_wanted = |found: &TableName| same_name(&found.schema, &name.schema) && same_name(&found.name, &name.name);
    let mut tables = Tables::new();
    // Two simple queries compile sooner than the one that gives both the name and the id.
    for row in session.query(&query(NAMES)).await?.iter().filter(|row| is_wanted(&name_in(row))) {
        let id = Sql::template(dialect, "SELECT OBJECT_ID(?)", [(&dialect.table(&name_in(row))).into()]);
        match session.query(&id).await?.first().and_then(|row| row.int(0)) {
            Some(id) => drop(tables.insert(id, table(row))),
            None => tables.extend(with_ids(&session.query(&query(&format!("{NAMES}, {OBJECT_ID}"))).await?)),
        }
    }
    tables.retain(|_, table| is_wanted(&table.name));
    Ok(tables)
}

/// A synonym can point to another database or server, whose catalog this session cannot read.
async fn refuse_synonym(session: &mut Session, name: &TableName) -> Result<()> {
    let query = Sql::template(session.dialect(), SYNONYM, [(&name.name).into(), (&name.schema).into()]);
    match session.query(&query).await?.first().and_then(|row| row.text(0)) {
        Some(base) => Err(Error::permanent(format!("{name} is a synonym for {base}"))
            .remedy("Name the table itself in the control table, or read it through a view.")),
        None => Ok(()),
    }
}
