//! The little that differs between engines' SQL. The defaults are standard SQL.

use super::{Copier, HashDialect};
use crate::model::load::Load;
use crate::model::options::Options;
use crate::model::{Column, DataType, Error, Folding, Result, Table, TableName, Value};

/// A table to create. Its columns come from [`WriteDialect::stored`] or [`WriteDialect::staged`].
pub struct NewTable<'a> {
    pub name: &'a TableName,
    pub columns: &'a [Column],
    /// Columns that are NOT NULL and unique together.
    pub primary_key: &'a [String],
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Target,
    /// Lives for one attempt, and need not survive a crash of the server.
    Work,
    State,
}

/// Something that a load must be allowed to do in its target.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    /// Change the database at all.
    Write,
    /// Run `INSERT`, `UPDATE` or `DELETE` on a table.
    Rows(&'static str, TableName),
    Alter(TableName),
    /// Give an identity column its values.
    KeepIdentity(TableName),
    /// Create a `TABLE` or a `VIEW` in a schema, and the schema if it is missing.
    Create(&'static str, String),
}

/// Arguments called `expression`, `a` or `b` are SQL; names are raw and get quoted here.
pub trait ReadDialect: Send + Sync {
    /// The engine's name in landed files: `sqlserver`, `postgres`, `sqlite`, ...
    fn engine(&self) -> &'static str;

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn table(&self, name: &TableName) -> String {
        match name.schema.as_str() {
            "" => self.quote(&name.name),
            schema => format!("{}.{}", self.quote(schema), self.quote(&name.name)),
        }
    }

    /// The longest name of a table or column, in bytes.
    fn max_name_bytes(&self) -> usize;

    /// Parameter `number`, counted from 1, typed so that comparing it with a column of
    /// `data_type` is exact and can use an index.
    fn placeholder(&self, number: usize, data_type: DataType) -> String;

    /// What stands in the text for a NULL, if one cannot be bound.
    fn null(&self, _data_type: DataType) -> Option<String> {
        None
    }

    /// A query, which starts with `SELECT ` and may end in `ORDER BY`, cut to its first rows.
    fn limit(&self, select: &str, rows: u64) -> String {
        format!("{select} LIMIT {rows}")
    }

    /// Counts rows, past 2^31 too.
    fn count(&self) -> &'static str {
        "COUNT(*)"
    }

    /// A query for one row: the server's local time and the time in UTC, both without a zone.
    fn clock(&self) -> &'static str;

    /// A query for the least rowversion that an open transaction may still commit.
    fn active_rowversion(&self) -> Option<&'static str> {
        None
    }

    /// A query for how many seconds the oldest transaction that this login can see has been open.
    fn oldest_transaction(&self) -> Option<&'static str> {
        None
    }

    /// What `doctor` asks the server.
    fn checkup(&self) -> super::Checkup {
        super::Checkup::default()
    }

    /// A query for the statements of the application `?` that wait for a lock in this database. Its
    /// items are the holder's session number, login and application, and the waiting statement.
    fn blockers(&self) -> Option<&'static str> {
        None
    }

    /// How the server computes digests, if it has a good hash.
    fn hashing(&self) -> Option<&dyn HashDialect> {
        None
    }

    /// The select item from which `Connection::read` gets the column's exact value.
    fn readable(&self, _column: &Column, expression: &str) -> String {
        expression.to_owned()
    }

    /// For a column whose values can be long: a value's length as a 64-bit integer. It must not be
    /// more than the bytes that the value has once it is read.
    fn byte_length(&self, _column: &Column, _expression: &str) -> Option<String> {
        None
    }

    /// A condition that holds for values that are no date, such as MySQL's `0000-00-00`, if the
    /// column can have any. It is false for NULL, and `Connection::read` refuses such values.
    fn invalid_date(&self, _column: &Column, _expression: &str) -> Option<String> {
        None
    }

    /// The `ORDER BY` item that sorts a column as `<` compares it with a bound value.
    fn sortable(&self, _column: &Column, expression: &str) -> String {
        expression.to_owned()
    }

    /// The parameter for `column >= bound`. Engines that keep times as text choose the spelling
    /// that sorts before all others of the same moment.
    fn lower_bound(&self, bound: Value<'static>, data_type: DataType) -> (Value<'static>, DataType) {
        (bound, data_type)
    }

    /// What a column is compared with to find one value by index. `placeholder` stands for the value.
    fn lookup_value(&self, _column: &Column, _value: &Value<'_>, placeholder: String) -> String {
        placeholder
    }

    /// What the column's collation ignores when it matches text.
    fn folding(&self, _column: &Column) -> Folding {
        Folding::default()
    }

    /// What follows an `INSERT`'s column list. Each row is a comma list of expressions.
    fn rows(&self, rows: &[String]) -> String {
        format!("VALUES ({})", rows.join("), ("))
    }

    /// A join condition on a key column that may hold NULL, which equals NULL.
    fn same_or_null(&self, _column: &Column, a: &str, b: &str) -> String {
        format!("({a} = {b} OR {a} IS NULL AND {b} IS NULL)")
    }

    /// A constant for a `Bool` column.
    fn boolean(&self, value: bool) -> &'static str {
        if value { "1" } else { "0" }
    }

    /// The same dialect for writing, unless the engine is a source only.
    fn writer(&self) -> Option<&dyn WriteDialect> {
        None
    }
}

/// What an engine adds to be a target.
pub trait WriteDialect: ReadDialect {
    /// A text without backslashes, as a constant in a condition that statements share.
    fn text_constant(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// A constant for this column, in a form that the planner does not look up in its statistics.
    fn opaque_constant(&self, _column: &Column, constant: String) -> String {
        constant
    }

    /// Whether a table, schema or column can have this name.
    fn name_fits(&self, name: &str) -> bool {
        name.len() <= self.max_name_bytes()
    }

    /// The column that this engine creates to hold `column` of engine `origin`, exactly as
    /// `Connection::describe` would then report it. `keyed` says that it goes into an index. A
    /// column of Lakelift's own has the origin "".
    fn stored(&self, column: &Column, origin: &str, keyed: bool) -> Result<Column>;

    /// A target's column with the type that values must fit, which is wider than the declared
    /// one where the engine does not enforce that.
    fn accepted(&self, target: &Column) -> Column {
        target.clone()
    }

    /// The work table's column for a target's column. It is nullable, compares as the target's
    /// does, and its type holds every value of the target's type.
    fn staged(&self, target: &Column) -> Column {
        Column { nullable: true, identity: false, has_default: false, ..target.clone() }
    }

    /// Turns a staged value into the target column's type.
    fn unstaged(&self, _target: &Column, expression: &str) -> String {
        expression.to_owned()
    }

    /// A condition that holds for staged values that the target's column would change. For
    /// code-page text it is asked only if a value is not ASCII.
    fn altered(&self, _target: &Column, _expression: &str) -> Option<String> {
        None
    }

    /// Whether `bulk_load` can write these columns of `target` itself, with the same result as an
    /// `INSERT`: identity values kept, and defaults, constraints and triggers in force.
    fn loads_directly(&self, _target: &Table, _columns: &[Column]) -> bool {
        false
    }

    /// The engine's way to move a filled table's rows into a target without writing them again.
    fn switching(&self) -> Option<&dyn super::SwitchDialect> {
        None
    }

    /// The words after the target's name in an `INSERT` into a table that the transaction has truncated.
    fn after_truncate_hint(&self) -> Option<&'static str> {
        None
    }

    /// Refuses a planned load, or options, that this engine cannot carry out.
    fn admit(&self, _load: &Load, options: &Options) -> Result<()> {
        options.placement.option().map_or(Ok(()), |option| {
            Err(Error::permanent(format!("the option {option} is for Azure Synapse dedicated SQL pools only"))
                .remedy("Remove it from Options."))
        })
    }

    /// Whether a primary key refuses a second row. If not, `describe` reports none.
    fn enforces_keys(&self) -> bool {
        true
    }

    /// Whether `CREATE`, `ALTER` and `DROP` can run inside a transaction.
    fn has_transactional_ddl(&self) -> bool {
        true
    }

    /// The server's own way to fill a work table from the lake.
    fn copier(&self) -> Option<&'static dyn Copier> {
        None
    }

    /// Whether readers wait while a transaction replaces a table's rows.
    fn replace_blocks_readers(&self) -> bool {
        false
    }

    /// One spelling for all those of a value, where the engine keeps the column's type as text and
    /// other programs may have written it in their own way.
    fn normalized(&self, _column: &Column, _expression: &str) -> Option<String> {
        None
    }

    /// A condition, never NULL itself, that holds when two values of the column's type differ in
    /// any way, be it letter case, trailing spaces, or NULL against `''`.
    fn differs(&self, _column: &Column, a: &str, b: &str) -> String {
        format!("{a} IS DISTINCT FROM {b}")
    }

    /// Creates the schema unless it exists.
    fn create_schema(&self, _schema: &str) -> Option<String> {
        None
    }

    /// Name, type, collation and nullability, as `CREATE TABLE` takes them.
    fn definition(&self, column: &Column) -> String {
        let collation = column.collation.as_ref().map(|name| format!(" COLLATE {}", self.quote(name)));
        let null = if column.nullable { "NULL" } else { "NOT NULL" };
        format!("{} {}{} {null}", self.quote(&column.name), column.declared, collation.unwrap_or_default())
    }

    fn create_table(&self, table: &NewTable<'_>) -> String {
        format!("CREATE TABLE {} ({})", self.table(table.name), super::sql::table_body(self, table))
    }

    /// A statement that creates a work table or empties it, where that costs less than to drop it first.
    fn create_or_empty(&self, _table: &NewTable<'_>) -> Option<String> {
        None
    }

    /// Creates a load's target, which has [`Table::placement`] to obey.
    fn create_target(&self, table: &NewTable<'_>, _load: &Load) -> String {
        self.create_table(table)
    }

    /// Creates an index that need not be unique, if the engine can index those columns.
    fn create_index(&self, table: &TableName, name: &str, columns: &[Column]) -> Option<String> {
        let list: Vec<String> = columns.iter().map(|column| self.quote(&column.name)).collect();
        Some(format!("CREATE INDEX {} ON {} ({})", self.quote(name), self.table(table), list.join(", ")))
    }

    /// Statements that make joins with a filled work table on `key` quick.
    fn prepare_joins(&self, _work: &TableName, _key: &[Column]) -> Vec<String> {
        Vec::new()
    }

    /// Creates an index on a comma list of expressions, if the engine has such indexes.
    fn index_expressions(&self, _table: &TableName, _name: &str, _expressions: &str) -> Option<String> {
        None
    }

    /// Whether a join without an index compares every row with every other.
    fn joins_by_index_only(&self) -> bool {
        false
    }

    /// A statement that keeps the open transaction from joining row by row, where a wrong estimate could.
    fn avoid_nested_loops(&self) -> Option<&'static str> {
        None
    }

    /// A query for the names of the tables in the schema `?` that are like the pattern `?`.
    fn tables_like(&self) -> &'static str {
        "SELECT CONCAT(TABLE_NAME, '') FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME LIKE ?"
    }

    fn drop_table(&self, table: &TableName) -> String {
        format!("DROP TABLE IF EXISTS {}", self.table(table))
    }

    /// Statements that create a view, or give it a new query and keep its grants where they can.
    /// A new query only adds columns at the end.
    fn replace_view(&self, view: &TableName, select: &str) -> Vec<String> {
        vec![format!("CREATE OR REPLACE VIEW {} AS {select}", self.table(view))]
    }

    /// `definition` comes from [`Self::definition`], perhaps with a `DEFAULT` after it.
    fn add_column(&self, table: &TableName, definition: &str) -> String {
        format!("ALTER TABLE {} ADD {definition}", self.table(table))
    }

    /// Statements that give a column the wider type of `to`, and keep its collation and nullability.
    fn widen_column(&self, _table: &Table, _to: &Column) -> Vec<String> {
        Vec::new()
    }

    /// Drops a view, on engines where it would keep its table's columns from being widened.
    fn unblock_widening(&self, _view: &TableName) -> Option<String> {
        None
    }

    /// Removes all rows inside a transaction, so that readers see the old rows or the new.
    fn clear(&self, table: &Table) -> String {
        format!("DELETE FROM {}", self.table(&table.name))
    }

    /// Updates `table`, known as `t`, joined by `condition` with `from` if there is one.
    fn update(&self, table: &TableName, assignments: &str, from: Option<&str>, condition: &str) -> String {
        let from = from.map(|from| format!(" FROM {from}")).unwrap_or_default();
        format!("UPDATE {} AS t SET {assignments}{from} WHERE {condition}", self.table(table))
    }

    /// Deletes from `table`, known as `t`.
    fn delete(&self, table: &TableName, condition: &str) -> String {
        format!("DELETE FROM {} AS t WHERE {condition}", self.table(table))
    }

    /// Statements that go before and after an `INSERT` that writes an identity column, and the
    /// words between its column list and its `SELECT`.
    fn keeping_identity(&self, _table: &TableName) -> (Option<String>, &'static str, Option<String>) {
        (None, "", None)
    }

    /// A statement that lets the deferrable foreign keys wait, for the rest of the open transaction.
    fn defer_constraints(&self) -> Option<&'static str> {
        None
    }

    /// A statement that fails if a deferred check would fail the open transaction's commit.
    fn check_constraints(&self) -> Option<&'static str> {
        None
    }

    /// A query that changes nothing. It has a column for each right, which is 0 if this user lacks that.
    /// An engine without permissions may give a statement that fails on a read-only database.
    fn has_rights(&self, _rights: &[Right]) -> Option<super::Sql> {
        None
    }

    /// Statements to run after a load has committed. Their failure is only a warning.
    fn after_load(&self, _table: &Table) -> Vec<String> {
        Vec::new()
    }
}
