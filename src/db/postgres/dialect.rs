//! PostgreSQL's SQL.

use super::types::{self, carrier, native};
use super::widen;
use crate::db::{NewTable, Purpose, ReadDialect, Right, Sql, WriteDialect, sql};
use crate::model::{Column, DataType, Error, Folding, Result, Table, TableName, clip, short_hash, shorten};

const MAX_NAME_BYTES: usize = 63;
/// Its own text has the currency sign and separators of the server's locale, so it travels as numbers.
const MONEY_ARRAY: &str = "money[]";

pub struct Postgres;

impl Postgres {
    pub fn list(&self, columns: &[Column]) -> String {
        columns.iter().map(|column| self.quote(&column.name)).collect::<Vec<_>>().join(", ")
    }
}

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn needs_cast(column: &Column) -> bool {
    native(&column.declared).is_none()
}

/// A value's text, spelled alike on all servers.
///
/// The zone changes for this one cast. Changing it for the session would also change what a view
/// or a column's default makes of a time. An array's elements are computed in their order.
fn as_text(column: &Column, expression: &str) -> String {
    if column.declared == MONEY_ARRAY {
        return format!("CAST(CAST({expression} AS numeric[]) AS text)");
    }
    let text = format!("CAST({expression} AS text)");
    if !types::may_hold_instants(&column.declared) {
        return text;
    }
    let in_utc = format!("(ARRAY[set_config('TimeZone', 'UTC', true), {text}, set_config('TimeZone', NULL, true)])[2]");
    format!("CASE WHEN {text} COLLATE \"C\" LIKE '%:__:__%' THEN {in_utc} ELSE {text} END")
}

/// The type and the collation, which the catalog gives qualified and quoted.
fn collated(declared: &str, collation: Option<&String>) -> String {
    collation.map_or(declared.to_owned(), |collation| format!("{declared} COLLATE {collation}"))
}

fn check_name(name: &str) -> Result<()> {
    if name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(Error::permanent(format!("the name {} is longer than PostgreSQL's {MAX_NAME_BYTES} bytes", shorten(name, 200)))
        .remedy("Choose a shorter one in the control table; TableColumns renames a column with AS."))
}

/// Refuses a statement with a quoted name that the server would cut short without an error.
pub fn check_names(mut statement: &str) -> Result<()> {
    while let Some(start) = statement.find(['"', '\'']) {
        let (quote, body) = (&statement[start..=start], &statement[start + 1..]);
        let mut end = 0;
        loop {
            let Some(next) = body[end..].find(quote) else { return Ok(()) };
            end += next;
            if !body[end + 1..].starts_with(quote) {
                break;
            }
            end += 2;
        }
        if quote == "\"" && end > MAX_NAME_BYTES {
            check_name(&body[..end].replace("\"\"", "\""))?;
        }
        statement = &body[end + 1..];
    }
    Ok(())
}

impl ReadDialect for Postgres {
    fn engine(&self) -> &'static str {
        "postgres"
    }

    fn hashing(&self) -> Option<&dyn crate::db::HashDialect> {
        Some(self)
    }

    fn max_name_bytes(&self) -> usize {
        MAX_NAME_BYTES
    }

    fn placeholder(&self, number: usize, _data_type: DataType) -> String {
        format!("${number}")
    }

    fn clock(&self) -> &'static str {
        "SELECT statement_timestamp()::timestamp, statement_timestamp() AT TIME ZONE 'UTC'"
    }

    fn checkup(&self) -> crate::db::Checkup {
        super::checkup::CHECKUP
    }

    fn blockers(&self) -> Option<&'static str> {
        Some(
            "SELECT b.pid, b.usename::text, b.application_name, w.query FROM pg_stat_activity w \
             JOIN pg_stat_activity b ON b.pid = ANY (pg_blocking_pids(w.pid)) \
             WHERE w.application_name = ? AND w.datname = current_database() AND w.wait_event_type = 'Lock' \
             ORDER BY b.wait_event_type IS NOT DISTINCT FROM 'Lock', b.pid",
        )
    }

    fn oldest_transaction(&self) -> Option<&'static str> {
        Some(
            "SELECT CAST(ceil(extract(epoch FROM statement_timestamp() - min(xact_start))) AS bigint) \
             FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' \
             AND pid <> pg_backend_pid() AND application_name NOT LIKE 'lakelift-%'",
        )
    }

    fn readable(&self, column: &Column, expression: &str) -> String {
        match column.data_type {
            _ if !needs_cast(column) => expression.to_owned(),
            DataType::TEXT => as_text(column, expression),
            data_type => format!("CAST({expression} AS {})", carrier(data_type)),
        }
    }

    fn byte_length(&self, column: &Column, expression: &str) -> Option<String> {
        if !needs_cast(column) {
            return Some(format!("CAST(octet_length({expression}) AS bigint)"));
        }
        // A cast is slow, so it is spared where even the best compression cannot hide a large value.
        let length = format!("CAST(octet_length(CAST({expression} AS {})) AS bigint)", carrier(column.data_type));
        Some(format!("CASE WHEN pg_column_size({expression}) > 4096 THEN {length} ELSE 0 END"))
    }

    fn same_or_null(&self, column: &Column, a: &str, b: &str) -> String {
        // Arrays take NULL elements as equal, and can be hashed; OR would force a nested loop.
        let same = format!("ARRAY[{a}] = ARRAY[{b}]");
        // An array of a NULL array is the same as one of an empty array.
        if needs_cast(column) { format!("({same} AND ({a} IS NULL) = ({b} IS NULL))") } else { same }
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "TRUE" } else { "FALSE" }
    }

    fn writer(&self) -> Option<&dyn WriteDialect> {
        Some(self)
    }

    fn folding(&self, column: &Column) -> Folding {
        // A column that is only planned, or comes from a landed file, has nothing but its type's name.
        let padded = column.declared == "bpchar" || matches!(column.data_type, DataType::Text { fixed: true, .. });
        Folding {
            any_case: column.folding.any_case || column.declared.rsplit('.').next() == Some("citext"),
            trailing_spaces: column.folding.trailing_spaces || padded,
            ..column.folding
        }
    }
}

impl WriteDialect for Postgres {
    fn stored(&self, column: &Column, origin: &str, keyed: bool) -> Result<Column> {
        check_name(&column.name)?;
        let declared = match column.data_type {
            DataType::Unsupported => {
                let (name, declared) = (&column.name, &column.declared);
                return Err(Error::permanent(format!("column {name} is {declared}, which PostgreSQL cannot hold"))
                    .remedy("Leave the column out of TableColumns."));
            }
            data_type
                if origin == self.engine()
                    && types::is_built_in(&column.declared, keyed)
                    && types::parse(&column.declared) == data_type =>
            {
                column.declared.clone()
            }
            DataType::Xml if !keyed => "xml".to_owned(),
            // SQLite does not hold its text to the declared length.
            DataType::Text { .. } if origin == "sqlite" => "text".to_owned(),
            data_type => carrier(data_type),
        };
        let typed = Column::new(&column.name, types::parse(&declared));
        Ok(Column { declared, nullable: column.nullable, ..typed })
    }

    fn staged(&self, target: &Column) -> Column {
        let declared = if needs_cast(target) { carrier(target.data_type) } else { target.declared.clone() };
        let typed = Column::new(&target.name, types::parse(&declared));
        Column { declared, collation: target.collation.clone(), ..typed }
    }

    /// The NULL gives the constant the column's type. A cast would also cut it to the column's length.
    fn opaque_constant(&self, column: &Column, constant: String) -> String {
        format!("(SELECT COALESCE({constant}, CAST(NULL AS {})))", column.declared)
    }

    fn unstaged(&self, target: &Column, expression: &str) -> String {
        match target.declared.as_str() {
            MONEY_ARRAY => format!("CAST(CAST({expression} AS numeric[]) AS {MONEY_ARRAY})"),
            declared if needs_cast(target) => format!("CAST({expression} AS {declared})"),
            _ => expression.to_owned(),
        }
    }

    fn altered(&self, target: &Column, expression: &str) -> Option<String> {
        // A cast to a type with a size, such as numeric(50,2), bit(8) or varchar(5)[], rounds or cuts.
        let sized = target.declared.contains('(') || matches!(target.declared.as_str(), "name" | "\"char\"");
        let stored = self.unstaged(target, expression);
        match target.data_type {
            _ if !needs_cast(target) => None,
            _ if target.declared == MONEY_ARRAY => {
                Some(format!("CAST({stored} AS numeric[]) <> CAST({expression} AS numeric[])"))
            }
            DataType::Numeric => Some(format!("CAST({stored} AS numeric) <> {expression}")),
            DataType::TEXT if sized => Some(format!("{} <> {expression}", as_text(target, &stored))),
            _ => None,
        }
    }

    fn loads_directly(&self, target: &Table, columns: &[Column]) -> bool {
        let plain = |column: &Column| target.column(&column.name).is_some_and(|column| !needs_cast(column));
        !target.is_view && !target.needs_insert && columns.iter().all(plain)
    }

    fn differs(&self, column: &Column, a: &str, b: &str) -> String {
        match column.data_type {
            // Its cast to text drops trailing spaces.
            _ if column.declared == "bpchar" => format!("(bpcharsend({a}) IS DISTINCT FROM bpcharsend({b}))"),
            // As text, 1.0 is not 1.00, and json, xml and point have an equality.
            DataType::Text { .. } | DataType::Xml | DataType::Numeric => {
                format!("(CAST({a} AS text) COLLATE \"C\" IS DISTINCT FROM CAST({b} AS text) COLLATE \"C\")")
            }
            _ => format!("({a} IS DISTINCT FROM {b})"),
        }
    }

    fn create_schema(&self, schema: &str) -> Option<String> {
        // IF NOT EXISTS asks for the right to create schemas even when this one exists.
        let name = self.quote(schema);
        let block =
            format!("BEGIN IF to_regnamespace({}) IS NULL THEN CREATE SCHEMA {name}; END IF; END", literal(&name));
        Some(format!("DO {}", literal(&block)))
    }

    fn definition(&self, column: &Column) -> String {
        let null = if column.nullable { "NULL" } else { "NOT NULL" };
        format!("{} {} {null}", self.quote(&column.name), collated(&column.declared, column.collation.as_ref()))
    }

    fn create_table(&self, table: &NewTable<'_>) -> String {
        let unlogged = if table.purpose == Purpose::Work { "UNLOGGED " } else { "" };
        format!("CREATE {unlogged}TABLE {} ({})", self.table(table.name), sql::table_body(self, table))
    }

    fn create_index(&self, table: &TableName, name: &str, columns: &[Column]) -> Option<String> {
        // A schema's tables and indexes share one namespace.
        let name = format!("{}_{}", clip(name, MAX_NAME_BYTES - 9), short_hash(&format!("{}.{name}", table.name)));
        Some(format!("CREATE INDEX {} ON {} ({})", self.quote(&name), self.table(table), self.list(columns)))
    }

    fn prepare_joins(&self, work: &TableName, key: &[Column]) -> Vec<String> {
        let columns = if key.is_empty() { String::new() } else { format!(" ({})", self.list(key)) };
        vec![format!("ANALYZE {}{columns}", self.table(work))]
    }

    fn widen_column(&self, table: &Table, to: &Column) -> Vec<String> {
        let collation = match (table.column(&to.name), to.data_type) {
            (Some(old), DataType::Text { .. }) => old.collation.as_ref(),
            _ => None,
        };
        vec![widen::statement(&table.name, &to.name, &collated(&to.declared, collation))]
    }

    fn avoid_nested_loops(&self) -> Option<&'static str> {
        // A loop that cannot be avoided would look costly enough to be compiled.
        Some("SELECT set_config('enable_nestloop', 'off', true), set_config('jit', 'off', true)")
    }

    fn index_expressions(&self, table: &TableName, name: &str, expressions: &str) -> Option<String> {
        Some(format!("CREATE INDEX {} ON {} ({expressions})", self.quote(name), self.table(table)))
    }

    fn defer_constraints(&self) -> Option<&'static str> {
        Some("SET CONSTRAINTS ALL DEFERRED")
    }

    fn check_constraints(&self) -> Option<&'static str> {
        Some("SET CONSTRAINTS ALL IMMEDIATE")
    }

    fn has_rights(&self, rights: &[Right]) -> Option<Sql> {
        Some(super::rights::query(self, rights))
    }

    fn keeping_identity(&self, _table: &TableName) -> (Option<String>, &'static str, Option<String>) {
        (None, " OVERRIDING SYSTEM VALUE ", None)
    }

    /// Moves each identity or serial column's sequence past the loaded values, and never back.
    fn after_load(&self, table: &Table) -> Vec<String> {
        let name = self.table(&table.name);
        let counted = table.columns.iter().filter(|c| c.has_default && !c.computed && c.data_type.is_integer());
        let advance = |column: &Column| {
            format!(
                "SELECT setval(s.seqrelid, m.top) FROM pg_sequence s, \
                LATERAL (SELECT max(t.{})::bigint AS top FROM {name} t WHERE s.seqincrement > 0) m \
                WHERE s.seqrelid = pg_get_serial_sequence({}, {})::regclass \
                AND m.top > coalesce(pg_sequence_last_value(s.seqrelid), s.seqstart - 1)",
                self.quote(&column.name),
                literal(&name),
                literal(&column.name),
            )
        };
        counted.map(advance).collect()
    }
}
