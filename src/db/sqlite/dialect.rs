//! SQLite's SQL.

use super::types;
use crate::db::{ReadDialect, Right, Sql, WriteDialect, control_table};
use crate::model::{Column, DataType, Error, Folding, Result, Table, TableName, Value, short_hash, time};

/// No clock is further behind UTC than this.
const GREATEST_OFFSET: i64 = 16 * 60 * time::MINUTE;

/// SQLite has no statement that fails on a deferred foreign key before the commit. This one would
/// only list rows, after reading every table, so the session answers it from SQLite's own count.
pub const CHECK_FOREIGN_KEYS: &str = "PRAGMA foreign_key_check";

/// Starts the one script of several statements. A savepoint works inside a transaction and outside.
pub const BEGIN_WIDENING: &str = "SAVEPOINT widening";

pub struct Sqlite;

impl Sqlite {
    fn list(&self, columns: &[Column]) -> String {
        columns.iter().map(|column| self.quote(&column.name)).collect::<Vec<_>>().join(", ")
    }
}

impl ReadDialect for Sqlite {
    fn engine(&self) -> &'static str {
        "sqlite"
    }

    fn table(&self, name: &TableName) -> String {
        self.quote(&name.to_string())
    }

    fn hashing(&self) -> Option<&dyn crate::db::HashDialect> {
        Some(self)
    }

    fn max_name_bytes(&self) -> usize {
        1024
    }

    fn placeholder(&self, number: usize, _data_type: DataType) -> String {
        format!("?{number}")
    }

    fn checkup(&self) -> crate::db::Checkup {
        crate::db::Checkup { version: Some("SELECT 'SQLite ' || sqlite_version()"), ..Default::default() }
    }

    fn byte_length(&self, _column: &Column, expression: &str) -> Option<String> {
        Some(format!("octet_length({expression})"))
    }

    fn clock(&self) -> &'static str {
        "SELECT strftime('%Y-%m-%d %H:%M:%f', 'now', 'localtime'), strftime('%Y-%m-%d %H:%M:%f', 'now')"
    }

    fn lower_bound(&self, bound: Value<'static>, data_type: DataType) -> (Value<'static>, DataType) {
        let text = match bound {
            // The text shows local time, which can be hours before the instant.
            Value::TimestampTz(ticks, _) => Value::Timestamp(ticks.saturating_sub(GREATEST_OFFSET)).to_string(),
            Value::Timestamp(_) | Value::Time(_) => bound.to_string(),
            _ => return (bound, data_type),
        };
        let shortest = text.strip_suffix(" 00:00:00").or(text.strip_suffix(":00")).unwrap_or(&text);
        (shortest.to_owned().into(), DataType::TEXT)
    }

    fn same_or_null(&self, _column: &Column, a: &str, b: &str) -> String {
        format!("{a} IS {b}")
    }

    fn writer(&self) -> Option<&dyn WriteDialect> {
        Some(self)
    }

    fn folding(&self, column: &Column) -> Folding {
        let is = |name: &str| column.collation.as_deref().is_some_and(|collation| collation.eq_ignore_ascii_case(name));
        Folding { ascii_case: is("nocase"), trailing_spaces: is("rtrim"), ..Folding::default() }
    }
}

impl WriteDialect for Sqlite {
    fn stored(&self, column: &Column, _origin: &str, _keyed: bool) -> Result<Column> {
        let declared = types::declare(column.data_type).ok_or_else(|| {
            Error::permanent(format!("column {} is {}, which SQLite cannot hold", column.name, column.declared))
                .remedy("Leave the column out of TableColumns.")
        })?;
        let typed = Column::new(&column.name, types::parse(&declared));
        Ok(Column { declared, nullable: column.nullable, ..typed })
    }

    fn accepted(&self, target: &Column) -> Column {
        Column { data_type: types::widest(target.data_type), ..target.clone() }
    }

    fn staged(&self, target: &Column) -> Column {
        Column {
            declared: target.declared.clone(),
            collation: target.collation.clone(),
            ..Column::new(&target.name, types::widest(target.data_type))
        }
    }

    fn altered(&self, target: &Column, expression: &str) -> Option<String> {
        // An INTEGER PRIMARY KEY makes up a number for NULL, even if it is NOT NULL.
        let is_row_id = target.has_default && !target.nullable && target.declared == "integer";
        if is_row_id { Some(format!("{expression} IS NULL")) } else { None }
    }

    fn loads_directly(&self, target: &Table, _columns: &[Column]) -> bool {
        !target.is_view
    }

    fn normalized(&self, column: &Column, expression: &str) -> Option<String> {
        // Filling a time up with zeros gives all spellings of one moment the same text.
        let zeros = match column.data_type {
            DataType::Uuid => return Some(format!("lower({expression})")),
            DataType::Time { .. } => "00:00:00.0000000",
            data_type if data_type.is_dated() => "0000-00-00 00:00:00.0000000",
            _ => return None,
        };
        Some(format!("(replace({expression}, 'T', ' ') || substr('{zeros}', length({expression}) + 1))"))
    }

    fn differs(&self, column: &Column, a: &str, b: &str) -> String {
        match self.normalized(column, a).zip(self.normalized(column, b)) {
            Some((x, y)) => format!("({a} IS NOT {b} COLLATE BINARY AND {x} IS NOT {y})"),
            None => format!("({a} IS NOT {b} COLLATE BINARY)"),
        }
    }

    fn create_index(&self, table: &TableName, name: &str, columns: &[Column]) -> Option<String> {
        // All tables' indexes share one namespace.
        let name = self.quote(&format!("{table}.{name}"));
        Some(format!("CREATE INDEX IF NOT EXISTS {name} ON {} ({})", self.table(table), self.list(columns)))
    }

    fn prepare_joins(&self, work: &TableName, key: &[Column]) -> Vec<String> {
        if key.is_empty() {
            return Vec::new();
        }
        let name = format!("key_{}", short_hash(&self.list(key)));
        Vec::from_iter(self.create_index(work, &name, key))
    }

    fn index_expressions(&self, table: &TableName, name: &str, expressions: &str) -> Option<String> {
        Some(format!("CREATE INDEX IF NOT EXISTS {} ON {} ({expressions})", self.quote(name), self.table(table)))
    }

    fn joins_by_index_only(&self) -> bool {
        true
    }

    fn tables_like(&self) -> &'static str {
        "SELECT substr(name, length(x.prefix) + 1) FROM sqlite_schema, (SELECT ? || '.' AS prefix) x \
         WHERE type = 'table' AND lower(substr(name, 1, length(x.prefix))) = lower(x.prefix) AND name LIKE ?"
    }

    fn defer_constraints(&self) -> Option<&'static str> {
        Some("PRAGMA defer_foreign_keys = ON")
    }

    fn check_constraints(&self) -> Option<&'static str> {
        Some(CHECK_FOREIGN_KEYS)
    }

    /// SQLite has no permissions but the file's, and refuses this statement if that is read-only.
    fn has_rights(&self, rights: &[Right]) -> Option<Sql> {
        rights.contains(&Right::Write).then(|| self.delete(&control_table(), "0").into())
    }

    /// SQLite has no `ALTER COLUMN`, but lets a change that touches no stored value be made to the
    /// table's text. This finds the column where Lakelift wrote that text.
    fn widen_column(&self, table: &Table, to: &Column) -> Vec<String> {
        let from = table.column(&to.name).unwrap_or(to);
        // A lone integer key is the row id. Any other type needs an index that the file does not have.
        if table.key == [to.name.as_str()] && [from, to].iter().any(|column| column.declared == "integer") {
            return Vec::new();
        }
        let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let [old, new] =
            [from, to].map(|column| literal(&format!("{} {} ", self.quote(&column.name), column.declared)));
        let name = literal(&table.name.to_string());
        let edit =
            format!("UPDATE sqlite_schema SET sql = replace(sql, {old}, {new}) WHERE type = 'table' AND name = {name}");
        // The view makes other connections read the schema again.
        let notify = ["CREATE VIEW lakelift_widening AS SELECT 1", "DROP VIEW lakelift_widening"];
        let steps = [
            BEGIN_WIDENING,
            notify[0],
            notify[1],
            "PRAGMA writable_schema = ON",
            &edit,
            "PRAGMA writable_schema = RESET",
            "RELEASE widening",
        ];
        vec![steps.join("; ")]
    }

    fn replace_view(&self, view: &TableName, select: &str) -> Vec<String> {
        let view = self.table(view);
        vec![format!("DROP VIEW IF EXISTS {view}"), format!("CREATE VIEW {view} AS {select}")]
    }
}
