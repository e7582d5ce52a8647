//! PostgreSQL through psqlODBC.
//!
//! Left to itself, the driver holds the whole result in memory, drops offsets, reads `infinity` as
//! the year 9999, and reads money as a float.

use super::connection::Reader;
use super::product::{Product, odbc_dialect};
use super::types::{self, Reported};
use crate::db::postgres::{SETTINGS, facts, snapshot};
use crate::db::{ReadDialect, Sql};
use crate::model::{Column, DataType, Folding, Result, Table, TableName};

pub struct Postgres;

impl ReadDialect for Postgres {
    odbc_dialect!("odbc");

    /// The session runs in UTC; `reset_val` is the zone that it began with.
    fn clock(&self) -> &'static str {
        "SELECT now() AT TIME ZONE reset_val, now() AT TIME ZONE 'UTC' FROM pg_settings WHERE name = 'TimeZone'"
    }

    fn readable(&self, column: &Column, expression: &str) -> String {
        match column.data_type {
            DataType::Numeric if column.declared == "money" => format!("CAST({expression} AS numeric)"),
            _ if column.declared == "_money" => format!("CAST(CAST({expression} AS numeric[]) AS text)"),
            DataType::Text { length: None, .. } | DataType::Time { .. } => format!("CAST({expression} AS text)"),
            dated if dated.is_dated() => format!("CAST({expression} AS text)"),
            _ => expression.to_owned(),
        }
    }

    fn byte_length(&self, column: &Column, expression: &str) -> Option<String> {
        let is_text = matches!(column.data_type, DataType::Text { .. } | DataType::Xml);
        let value = if is_text { format!("CAST({expression} AS text)") } else { expression.to_owned() };
        Some(format!("CAST(octet_length({value}) AS bigint)"))
    }

    fn folding(&self, column: &Column) -> Folding {
        column.folding
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "TRUE" } else { "FALSE" }
    }
}

impl Product for Postgres {
    fn attributes(&self) -> &'static [(&'static str, &'static str)] {
        &[("UseDeclareFetch", "1"), ("Fetch", "500"), ("BoolsAsChar", "0"), ("LFConversion", "0")]
    }

    /// For reads outside a snapshot. The driver itself sets the style of dates and the digits of floats.
    fn setup(&self) -> &'static [&'static str] {
        &["SET TIME ZONE 'UTC'", "SET IntervalStyle = postgres", "SET bytea_output = hex"]
    }

    fn schema_query(&self) -> Option<&'static str> {
        Some("SELECT current_schema()")
    }

    fn indexes_query(&self) -> Option<&'static str> {
        Some(
            "SELECT n.nspname, t.relname, a.attname, CASE WHEN i.indisprimary THEN k.place ELSE 0 END FROM pg_index i \
             JOIN pg_class t ON t.oid = i.indrelid JOIN pg_namespace n ON n.oid = t.relnamespace \
             CROSS JOIN unnest(i.indkey) WITH ORDINALITY k (number, place) \
             JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = k.number \
             WHERE k.place = 1 OR i.indisprimary AND k.place <= i.indnkeyatts",
        )
    }

    fn partitions_query(&self) -> Option<&'static str> {
        Some(
            "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
             WHERE c.relispartition",
        )
    }

    fn add_facts(&self, reader: &mut Reader, tables: &mut [Table]) -> Result<()> {
        let query = match tables {
            [] => return Ok(()),
            [Table { name, .. }] => Sql {
                params: vec![name.schema.as_str().into(), name.name.as_str().into()],
                ..facts::query("n.nspname = ? AND c.relname = ?").into()
            },
            _ => facts::query("n.nspname NOT IN ('pg_catalog', 'information_schema')").into(),
        };
        let rows = reader.query(&query)?;
        let trials = match facts::collation_trials(&rows) {
            Some(trials) => reader.query(&trials.into())?,
            None => Vec::new(),
        };
        facts::record(tables, &rows, &trials);
        Ok(())
    }

    fn snapshot(&self) -> Option<&'static str> {
        Some("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    }

    fn snapshot_guards(&self, reader: &mut Reader, tables: &[TableName]) -> Result<Vec<String>> {
        let mut statements = vec![format!("{SETTINGS}; SET LOCAL TIME ZONE 'UTC'")];
        statements.extend(snapshot::lock(&reader.query(&snapshot::lockable(tables).into())?));
        Ok(statements)
    }

    fn check_snapshot(&self, reader: &mut Reader) -> Result<()> {
        snapshot::check(&reader.query(&snapshot::REPLACED.into())?)
    }

    fn data_type(&self, reported: &Reported) -> DataType {
        match reported.name.as_str() {
            "bool" => DataType::Bool,
            "timestamptz" => DataType::TimestampTz { digits: reported.second_digits(), offset: false },
            "timetz" => DataType::TEXT,
            // An array's name is that of its element, after an underscore.
            array if array.starts_with('_') => DataType::TEXT,
            _ => types::standard(reported),
        }
    }
}
