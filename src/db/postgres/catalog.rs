//! Queries of PostgreSQL's catalog for the types of results, sizes and foreign keys.

use tokio_postgres::Row;

use super::types;
use crate::model::{Column, DataType, ForeignKey, Result, TableName};

pub const NOT_SYSTEM: &str = r"n.nspname NOT LIKE 'pg\_%' AND n.nspname <> 'information_schema'";

pub fn name(row: &Row, first: usize) -> Result<TableName> {
    Ok(TableName { schema: row.try_get(first)?, name: row.try_get(first + 1)? })
}

/// The digits of `money` after the point depend on the server's locale.
pub fn data_type(base: &str, money_scale: i64) -> DataType {
    if base == "money" { types::parse(&format!("numeric(19,{money_scale})")) } else { types::parse(base) }
}

/// A row for each column of a result, for [`result_column`].
pub fn type_names(columns: &[tokio_postgres::Column]) -> String {
    let rows = crate::db::sql::list(columns.iter().zip(0..), |(column, place)| {
        format!("({place}, {}::oid, {})", column.type_().oid(), column.type_modifier())
    });
    format!(
        "SELECT format_type(id, modifier), scale(0::money::numeric) FROM (VALUES {rows}) c(place, id, modifier) ORDER BY place"
    )
}

pub fn result_column(name: &str, row: &crate::db::Row) -> Column {
    let declared = row.text(0).unwrap_or_default();
    let column = Column::new(name, data_type(&declared, row.int(1).unwrap_or(2)));
    Column { declared, ..column }
}

pub fn sizes() -> String {
    format!(
        "SELECT n.nspname, c.relname, c.reltuples::bigint FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'm') AND c.reltuples >= 0 AND {NOT_SYSTEM}"
    )
}

pub fn size(row: &Row) -> Result<(TableName, u64)> {
    Ok((name(row, 0)?, row.try_get::<_, i64>(2)?.unsigned_abs()))
}

pub fn foreign_keys() -> String {
    let side = |table: &str, numbers: &str| {
        format!(
            "(SELECT n.nspname, c.relname, ARRAY(
                SELECT a.attname FROM unnest(k.{numbers}) WITH ORDINALITY u(number, place)
                JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.number ORDER BY u.place)
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = k.{table})"
        )
    };
    format!(
        "SELECT k.conname, child.*, parent.*, k.confdeltype IN ('c', 'n', 'd'), k.condeferrable, ARRAY(
            SELECT a.attname FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
            WHERE a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey) AND NOT (a.attnotnull OR t.typnotnull)
            ORDER BY array_position(k.conkey, a.attnum))
        FROM pg_constraint k, LATERAL {} child, LATERAL {} parent
        WHERE k.contype = 'f' AND k.conparentid = 0 ORDER BY 2, 3, 1",
        side("conrelid", "conkey"),
        side("confrelid", "confkey"),
    )
}

pub fn foreign_key(row: &Row) -> Result<ForeignKey> {
    Ok(ForeignKey {
        name: row.try_get(0)?,
        child: name(row, 1)?,
        columns: row.try_get(3)?,
        parent: name(row, 4)?,
        parent_columns: row.try_get(6)?,
        cascades: row.try_get(7)?,
        deferrable: row.try_get(8)?,
        nullable: row.try_get(9)?,
    })
}
