//! T-SQL.

use super::types::BINARY_COLLATION;
use super::{ENGINE, codec, types, variant, widen};
use crate::db::{NewTable, ReadDialect, Right, Sql, SwitchDialect, WriteDialect, sql};
use crate::model::{Charset, Column, DataType, Folding, Result, Table, TableName, Value};

/// The servers that speak T-SQL, as far as their statements differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TSql {
    SqlServer,
    /// Has shorter names, six digits of a second, no `ALTER VIEW` and little of `ALTER COLUMN`.
    Babelfish,
    /// The base of Synapse's dialect. A pool lacks most catalog views.
    DedicatedPool,
}

pub const SQL_SERVER: TSql = TSql::SqlServer;
pub const BABELFISH: TSql = TSql::Babelfish;
pub const DEDICATED_POOL: TSql = TSql::DedicatedPool;

/// On a read-only replica, the function is not documented to see the primary's open transactions.
/// Zero stores no watermark, so the table is read whole and no late commit is missed.
const ACTIVE_ROWVERSION: &str = "SELECT CASE \
    WHEN CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = 'READ_ONLY' THEN CAST(0 AS binary(8)) \
    ELSE CAST(MIN_ACTIVE_ROWVERSION() AS binary(8)) END";

pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

fn cast(expression: &str, to: impl std::fmt::Display) -> String {
    format!("CAST({expression} AS {to})")
}

fn as_unicode(expression: &str, length: Option<u32>) -> String {
    cast(expression, types::nvarchar(length.filter(|length| *length <= 4000)))
}

/// Whether the collation's code page is Windows-1252, which the driver decodes as the server does.
pub fn is_western(column: &Column) -> bool {
    let name = column.collation.as_deref().unwrap_or_default();
    (name.starts_with("SQL_Latin1_General_CP1_") || name.starts_with("Latin1_General_")) && !name.ends_with("_UTF8")
}

/// Even a binary collation ignores trailing spaces, and `=` on bytes ignores trailing zeros.
fn unequal(a: &str, b: &str, collate: &str) -> String {
    format!("{a}{collate} <> {b}{collate} OR DATALENGTH({a}) <> DATALENGTH({b})")
}

fn unequal_text(a: &str, b: &str) -> String {
    unequal(a, b, &format!(" COLLATE {BINARY_COLLATION}"))
}

/// Whether `INSERT BULK` can name this table or column on every server.
pub fn is_plain(name: &str) -> bool {
    !name.contains(|c: char| c.is_control() || "[]\"'".contains(c))
}

impl TSql {
    fn is_babelfish(&self) -> bool {
        *self == Self::Babelfish
    }

    /// The column's name, type and collation.
    fn typed(&self, column: &Column) -> String {
        let collation = types::collation(column).map(|name| format!(" COLLATE {name}"));
        format!("{} {}{}", self.quote(&column.name), column.declared, collation.unwrap_or_default())
    }
}

impl ReadDialect for TSql {
    fn engine(&self) -> &'static str {
        ENGINE
    }

    fn hashing(&self) -> Option<&dyn crate::db::HashDialect> {
        Some(self)
    }

    fn max_name_bytes(&self) -> usize {
        if self.is_babelfish() { 63 } else { 128 }
    }

    fn placeholder(&self, number: usize, data_type: DataType) -> String {
        let name = format!("@P{number}");
        match data_type {
            DataType::RowVersion => cast(&name, "binary(8)"),
            DataType::Time { .. } => cast(&name, data_type),
            _ if data_type.is_dated() || data_type.decimal().is_some() => cast(&name, data_type),
            // Text stays Unicode: a cast to varchar would turn some characters into others.
            _ => name,
        }
    }

    fn limit(&self, select: &str, rows: u64) -> String {
        let start = if select.starts_with("SELECT DISTINCT ") { "SELECT DISTINCT " } else { "SELECT " };
        select.replacen(start, &format!("{start}TOP ({rows}) "), 1)
    }

    fn count(&self) -> &'static str {
        "COUNT_BIG(*)"
    }

    fn clock(&self) -> &'static str {
        "SELECT CAST(SYSDATETIME() AS datetime2), CAST(SYSUTCDATETIME() AS datetime2)"
    }

    fn active_rowversion(&self) -> Option<&'static str> {
        Some(ACTIVE_ROWVERSION)
    }

    /// Without `VIEW SERVER STATE`, or `VIEW DATABASE STATE` in Azure, the query fails. Type 1 writes.
    fn oldest_transaction(&self) -> Option<&'static str> {
        let query = "BEGIN TRY SELECT DATEDIFF(second, MIN(a.transaction_begin_time), GETDATE()) + 1 \
            FROM sys.dm_tran_active_transactions a \
            JOIN sys.dm_tran_session_transactions s ON s.transaction_id = a.transaction_id \
            JOIN sys.dm_tran_database_transactions d ON d.transaction_id = a.transaction_id \
            WHERE a.transaction_type = 1 AND d.database_id = DB_ID() AND d.database_transaction_begin_time IS NOT NULL \
            END TRY BEGIN CATCH SELECT CAST(NULL AS int) END CATCH";
        if self.is_babelfish() { None } else { Some(query) }
    }

    fn checkup(&self) -> crate::db::Checkup {
        super::checkup::checkup(self.is_babelfish())
    }

    /// It needs `VIEW SERVER STATE`, or on Azure SQL Database `VIEW DATABASE STATE`.
    fn blockers(&self) -> Option<&'static str> {
        let query = "SELECT r.blocking_session_id, b.login_name, b.program_name, t.text FROM sys.dm_exec_requests r \
            JOIN sys.dm_exec_sessions s ON s.session_id = r.session_id \
            LEFT JOIN sys.dm_exec_sessions b ON b.session_id = r.blocking_session_id \
            OUTER APPLY sys.dm_exec_sql_text(r.sql_handle) t \
            WHERE s.program_name = ? AND r.database_id = DB_ID() AND r.blocking_session_id NOT IN (0, r.session_id)";
        if self.is_babelfish() { None } else { Some(query) }
    }

    fn readable(&self, column: &Column, expression: &str) -> String {
        let as_declared = column.declared == column.data_type.to_string();
        match column.data_type {
            // The driver reads money as a float.
            DataType::Money | DataType::SmallMoney => cast(expression, "decimal(19,4)"),
            DataType::Text { .. } if column.declared == "sql_variant" => variant::to_text(expression),
            DataType::Text { charset, .. } if as_declared && (charset != Charset::CodePage || is_western(column)) => {
                expression.to_owned()
            }
            DataType::Text { length, .. } => as_unicode(expression, length),
            DataType::Xml => as_unicode(expression, None),
            DataType::Binary { .. } if !as_declared => cast(expression, column.data_type),
            _ => expression.to_owned(),
        }
    }

    fn byte_length(&self, column: &Column, expression: &str) -> Option<String> {
        let bytes = cast(&format!("DATALENGTH({expression})"), "bigint");
        match column.data_type {
            _ if column.declared == "sql_variant" => None,
            DataType::Binary { .. } | DataType::Text { charset: Charset::CodePage, .. } => Some(bytes),
            _ => Some(format!("{bytes} / 2")),
        }
    }

    /// Parameters are Unicode, and a SQL collation sorts code-page text in another order than that.
    fn sortable(&self, column: &Column, expression: &str) -> String {
        match column.data_type {
            DataType::Text { charset: Charset::CodePage, length, .. } => as_unicode(expression, length),
            _ => expression.to_owned(),
        }
    }

    fn writer(&self) -> Option<&dyn WriteDialect> {
        Some(self)
    }

    /// Comparing code-page text with a Unicode parameter converts the column, and under a SQL collation
    /// that scans the index. A value that the code page is known to have is converted instead.
    fn lookup_value(&self, column: &Column, value: &Value<'_>, placeholder: String) -> String {
        let (DataType::Text { charset: Charset::CodePage, .. }, Value::Text(text)) = (column.data_type, value) else {
            return placeholder;
        };
        match types::collation(column) {
            _ if text.len() > 8000 => placeholder,
            _ if text.is_ascii() => cast(&placeholder, "varchar(8000)"),
            // Without the collation, the cast would go through the database's code page.
            Some(name) if is_western(column) && codec::is_western_text(text) => {
                cast(&format!("{placeholder} COLLATE {name}"), "varchar(8000)")
            }
            _ => placeholder,
        }
    }

    /// Every collation ignores trailing spaces. One with `CI` among the parts of its name ignores case.
    fn folding(&self, column: &Column) -> Folding {
        let mut parts = column.collation.as_deref().unwrap_or_default().split('_');
        let any_case = parts.any(|part| part.eq_ignore_ascii_case("CI"));
        Folding { any_case, trailing_spaces: true, ..Folding::default() }
    }
}

impl WriteDialect for TSql {
    fn text_constant(&self, text: &str) -> String {
        // An N would keep the server from seeking in a varchar column.
        if text.is_ascii() { format!("'{}'", text.replace('\'', "''")) } else { literal(text) }
    }

    fn name_fits(&self, name: &str) -> bool {
        let length = if self.is_babelfish() { name.len() } else { name.encode_utf16().count() };
        length <= self.max_name_bytes()
    }

    fn stored(&self, column: &Column, origin: &str, keyed: bool) -> Result<Column> {
        let mut column = column.clone();
        if let DataType::Time { digits } | DataType::Timestamp { digits } | DataType::TimestampTz { digits, .. } =
            &mut column.data_type
        {
            *digits = (*digits).min(if self.is_babelfish() { 6 } else { 7 });
        }
        let mut stored = types::stored(&column, origin, keyed)?;
        stored.collation.take_if(|name| name.starts_with("bbf_") && !self.is_babelfish());
        // The database's collation may take two of the source's keys for one. A binary one does not.
        let takes_collation = matches!(stored.data_type, DataType::Text { .. }) && !types::is_converted(&stored);
        if keyed && takes_collation && !origin.is_empty() && stored.collation.is_none() {
            stored.collation = Some(BINARY_COLLATION.to_owned());
        }
        Ok(stored)
    }

    /// Keeps the target's `data_type`, which decides what fits and how batches are laid out.
    fn staged(&self, target: &Column) -> Column {
        let collation = target.collation.clone();
        Column { declared: types::staged(target), collation, ..Column::new(&target.name, target.data_type) }
    }

    fn unstaged(&self, target: &Column, expression: &str) -> String {
        match target.declared.as_str() {
            "sql_variant" => variant::from_text(expression),
            declared if declared == types::staged(target) => expression.to_owned(),
            "ntext" | "image" | "rowversion" => expression.to_owned(),
            "text" => cast(expression, target.data_type),
            declared => cast(expression, declared),
        }
    }

    fn altered(&self, target: &Column, expression: &str) -> Option<String> {
        let converted = self.unstaged(target, expression);
        if target.declared == "sql_variant" {
            let value = variant::value_part(expression);
            let changed = unequal_text(&value, &as_unicode(&converted, None));
            return Some(format!(
                "({expression} IS NOT NULL AND {converted} IS NULL OR {} IN ('varchar', 'nvarchar') AND ({changed}))",
                variant::base_type(&converted)
            ));
        }
        let may_change = matches!(target.data_type, DataType::Text { charset: Charset::CodePage, .. } | DataType::Xml)
            || matches!(target.declared.as_str(), "json" | "hierarchyid");
        if !may_change {
            return None;
        }
        Some(format!("({})", unequal_text(expression, &as_unicode(&converted, None))))
    }

    /// A table that can be truncated has no trigger and no identity column.
    fn loads_directly(&self, target: &Table, columns: &[Column]) -> bool {
        let is_sent_as_it_is = |column: &Column| is_plain(&column.name) && column.declared == types::staged(column);
        let is_written = |column: &Column| columns.iter().any(|written| written.name == column.name);
        target.can_truncate
            && columns.iter().all(is_sent_as_it_is)
            && target.columns.iter().all(|column| !column.has_default || is_written(column))
    }

    fn switching(&self) -> Option<&dyn SwitchDialect> {
        if *self == Self::SqlServer { Some(self) } else { None }
    }

    /// The transaction has that lock already. With the hint the insert can run in parallel, and under
    /// simple or bulk-logged recovery it logs pages and not rows.
    fn after_truncate_hint(&self) -> Option<&'static str> {
        Some("WITH (TABLOCK)")
    }

    fn replace_blocks_readers(&self) -> bool {
        true
    }

    fn differs(&self, column: &Column, a: &str, b: &str) -> String {
        let both = |to: &dyn Fn(&str) -> String| (to(a), to(b));
        let changed = match column.data_type {
            DataType::Text { .. } if column.declared == "sql_variant" => {
                let ((x, y), (p, q)) = (both(&|side| as_unicode(side, None)), both(&variant::base_type));
                format!(
                    "{p} <> {q} OR {} OR {x} COLLATE {BINARY_COLLATION} <> {y} COLLATE {BINARY_COLLATION}",
                    unequal(a, b, "")
                )
            }
            DataType::Text { charset: Charset::Utf16, .. } if column.declared == column.data_type.to_string() => {
                unequal_text(a, b)
            }
            // COLLATE on code-page text would convert it to another code page first.
            DataType::Text { .. } | DataType::Xml => {
                let length = if let DataType::Text { length, .. } = column.data_type { length } else { None };
                let (a, b) = both(&|side| as_unicode(side, length));
                unequal_text(&a, &b)
            }
            DataType::Binary { .. } => {
                let (a, b) = both(&|side| self.readable(column, side));
                unequal(&a, &b, "")
            }
            DataType::TimestampTz { .. } => format!("{a} <> {b} OR DATEPART(TZOFFSET, {a}) <> DATEPART(TZOFFSET, {b})"),
            _ => format!("{a} <> {b}"),
        };
        format!("({a} IS NULL AND {b} IS NOT NULL OR {a} IS NOT NULL AND ({b} IS NULL OR {changed}))")
    }

    fn create_schema(&self, schema: &str) -> Option<String> {
        let create = format!("CREATE SCHEMA {}", self.quote(schema));
        Some(format!("IF SCHEMA_ID({}) IS NULL EXEC({})", literal(schema), literal(&create)))
    }

    fn definition(&self, column: &Column) -> String {
        format!("{} {}", self.typed(column), if column.nullable { "NULL" } else { "NOT NULL" })
    }

    fn create_table(&self, table: &NewTable<'_>) -> String {
        let key: Vec<&Column> =
            table.columns.iter().filter(|column| table.primary_key.contains(&column.name)).collect();
        let mut body = sql::table_body(self, &NewTable { primary_key: &[], ..*table });
        // A key with a (max) column can be matched on, but cannot be a constraint.
        if !key.is_empty() && key.iter().all(|column| types::is_indexable(column)) {
            let bytes: u32 = key.iter().map(|column| types::max_bytes(column)).sum();
            let kind = if bytes > types::MAX_CLUSTERED_KEY_BYTES { " NONCLUSTERED" } else { "" };
            body += &format!(", PRIMARY KEY{kind} ({})", sql::list(table.primary_key, |name| self.quote(name)));
        }
        format!("CREATE TABLE {} ({body})", self.table(table.name))
    }

    fn create_or_empty(&self, table: &NewTable<'_>) -> Option<String> {
        let (name, create) = (self.table(table.name), self.create_table(table));
        Some(format!("IF OBJECT_ID({}) IS NULL {create} ELSE TRUNCATE TABLE {name}", literal(&name)))
    }

    fn create_index(&self, table: &TableName, name: &str, columns: &[Column]) -> Option<String> {
        if !columns.iter().all(types::is_indexable) || columns.iter().any(|column| column.declared.ends_with("(max)")) {
            return None;
        }
        let list = sql::list(columns, |column| self.quote(&column.name));
        Some(format!("CREATE INDEX {} ON {} ({list})", self.quote(name), self.table(table)))
    }

    fn replace_view(&self, view: &TableName, select: &str) -> Vec<String> {
        let name = self.table(view);
        let define = |verb: &str| format!("EXEC({})", literal(&format!("{verb} VIEW {name} AS {select}")));
        // Babelfish has no ALTER VIEW.
        if self.is_babelfish() {
            return vec![format!("DROP VIEW IF EXISTS {name}"), define("CREATE")];
        }
        vec![format!("IF OBJECT_ID({}) IS NULL {} ELSE {}", literal(&name), define("CREATE"), define("ALTER"))]
    }

    fn unblock_widening(&self, view: &TableName) -> Option<String> {
        if self.is_babelfish() { Some(format!("DROP VIEW IF EXISTS {}", self.table(view))) } else { None }
    }

    fn widen_column(&self, table: &Table, to: &Column) -> Vec<String> {
        let old = table.column(&to.name).unwrap_or(to);
        let alter = |definition: String| format!("ALTER TABLE {} ALTER COLUMN {definition}", self.table(&table.name));
        if self.is_babelfish() {
            // Babelfish takes no collation here, and would give the column the default one.
            if old.collation.as_ref().is_some_and(|name| name != "bbf_unicode_cp1_ci_as") {
                return Vec::new();
            }
            return vec![alter(self.typed(&Column { collation: None, ..to.clone() }))];
        }
        if table.key.contains(&to.name) && !widen::only_grows_longer(old, to) {
            return Vec::new();
        }
        let collation = if matches!(to.data_type, DataType::Text { .. }) { old.collation.clone() } else { None };
        // ALTER COLUMN makes a column nullable unless it is told otherwise.
        let required = if old.nullable { "" } else { " NOT NULL" };
        let statement = alter(self.typed(&Column { collation, ..to.clone() }) + required);
        match self {
            Self::SqlServer => vec![widen::unless_blocked(&table.name, old, to, &statement)],
            _ => vec![statement],
        }
    }

    fn clear(&self, table: &Table) -> String {
        format!("{} {}", if table.can_truncate { "TRUNCATE TABLE" } else { "DELETE FROM" }, self.table(&table.name))
    }

    fn update(&self, table: &TableName, assignments: &str, from: Option<&str>, condition: &str) -> String {
        let from = from.map(|from| format!(", {from}")).unwrap_or_default();
        format!("UPDATE t SET {assignments} FROM {} AS t{from} WHERE {condition}", self.table(table))
    }

    fn delete(&self, table: &TableName, condition: &str) -> String {
        format!("DELETE t FROM {} AS t WHERE {condition}", self.table(table))
    }

    fn has_rights(&self, rights: &[Right]) -> Option<Sql> {
        Some(super::rights::query(self, rights))
    }

    fn keeping_identity(&self, table: &TableName) -> (Option<String>, &'static str, Option<String>) {
        let switch = |state: &str| Some(format!("SET IDENTITY_INSERT {} {state}", self.table(table)));
        (switch("ON"), "", switch("OFF"))
    }
}
