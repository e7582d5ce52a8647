//! The state tables, which Lakelift creates beside the control table on first use.
//!
//! Their layout is stored data: a change raises [`VERSION`]. [`prepare`] adds what an earlier
//! version lacks; any other change needs a migration there.

use crate::db::{Database, NewTable, Purpose, Sql, control_table};
use crate::model::{Column, DataType, Error, Result, TableName};

const VERSION: i64 = 4;

const ID: DataType = DataType::text(64);
const NAME: DataType = DataType::text(450);
const LONG: DataType = DataType::TEXT;
const INT: DataType = DataType::Int64;
const TIME: DataType = DataType::Timestamp { digits: 6 };

struct Layout {
    name: &'static str,
    /// How many of the first columns are the primary key.
    key: usize,
    columns: &'static [(&'static str, DataType)],
    index: &'static [&'static str],
}

#[rustfmt::skip]
const TABLES: &[Layout] = &[
    Layout { name: "Runs", key: 1, index: &["started_at"], columns: &[
        ("run_id", ID), ("token", ID), ("caller", NAME), ("load_indicator", NAME), ("request", LONG), ("queued", INT),
        ("status", ID), ("started_at", TIME), ("ended_at", TIME), ("table_count", INT), ("tables_succeeded", INT),
        ("tables_failed", INT), ("rows_read", INT), ("rows_inserted", INT), ("rows_updated", INT), ("rows_deleted", INT),
        ("disabled", LONG),
    ] },
    Layout { name: "Tasks", key: 2, index: &["destination", "touched_at"], columns: &[
        ("run_id", ID), ("task_no", INT), ("unit_no", INT), ("destination", ID), ("source_name", NAME),
        ("target_name", NAME), ("load_type", ID), ("control_row", LONG), ("status", ID), ("attempts", INT),
        ("claim_id", ID), ("touched_at", TIME), ("started_at", TIME), ("ended_at", TIME), ("milliseconds", INT),
        ("rows_read", INT), ("rows_inserted", INT), ("rows_updated", INT), ("rows_deleted", INT),
        ("source_system", NAME), ("window_start", LONG), ("file_path", LONG), ("file_hash", ID), ("load_id", ID),
        ("manifest", LONG), ("ddl", LONG), ("warnings", LONG), ("error", LONG), ("remedy", LONG), ("repaired", INT),
        ("checked_percent", INT), ("delta_version", INT), ("rejected", INT), ("after_tasks", LONG),
    ] },
    Layout { name: "Parts", key: 3, index: &[], columns: &[
        ("destination", ID), ("load_id", ID), ("part_no", INT), ("attempts", INT), ("bounds", LONG), ("result", LONG),
    ] },
    Layout { name: "Targets", key: 1, index: &[], columns: &[
        ("destination", ID), ("name", NAME), ("epoch", INT), ("last_version", INT), ("run_id", ID), ("loaded_at", TIME),
        ("milliseconds", INT), ("watermarks", LONG), ("manifest", LONG), ("proofs", LONG), ("tidied_epoch", INT),
    ] },
    // Apart from Targets, because a load holds a lock on its row here for the whole transaction.
    Layout { name: "Epochs", key: 1, index: &[], columns: &[("destination", ID), ("epoch", INT), ("created_table", INT)] },
    Layout { name: "Leases", key: 1, index: &[], columns: &[
        ("name", ID), ("claim_id", ID), ("session_name", ID), ("process", NAME), ("expires_at", TIME),
    ] },
    Layout { name: "Checks", key: 2, index: &["checked_at"], columns: &[
        ("destination", ID), ("checked_at", TIME), ("name", NAME), ("status", ID), ("source_rows", INT), ("missing", INT),
        ("extra", INT), ("different", INT), ("later", INT), ("detail", LONG),
    ] },
    // Statements quote "output", "position" and "minute", which are keywords somewhere.
    Layout { name: "Streams", key: 2, index: &[], columns: &[
        ("destination", ID), ("output", ID), ("name", NAME), ("position", NAME), ("changes", INT),
        ("lag_milliseconds", INT), ("checked_at", TIME), ("error", LONG), ("remedy", LONG), ("origin", ID),
    ] },
    Layout { name: "Changes", key: 2, index: &["minute"], columns: &[
        ("destination", ID), ("minute", TIME), ("name", NAME), ("inserts", INT), ("updates", INT), ("deletes", INT),
        ("lag_milliseconds", INT),
    ] },
    Layout { name: "Followers", key: 1, index: &[], columns: &[("destination", ID), ("started_at", TIME), ("poll_milliseconds", INT)] },
    Layout { name: "Progress", key: 1, index: &[], columns: &[("reporter", ID), ("reported_at", TIME), ("tasks", LONG)] },
    Layout { name: "Schedules", key: 1, index: &[], columns: &[("name", ID), ("served_at", TIME)] },
    Layout { name: "OtherTargets", key: 1, index: &[], columns: &[
        ("name", ID), ("server_name", NAME), ("database_name", NAME), ("used_at", TIME),
    ] },
    Layout { name: "Version", key: 1, index: &[], columns: &[("version", INT)] },
];

const LOADS: &str = "SELECT r.run_id, r.caller, r.load_indicator, r.status AS run_status, r.started_at AS run_started_at, \
    t.task_no, t.source_system, t.source_name, t.target_name, t.load_type, t.status, t.attempts, t.started_at, \
    t.ended_at, t.milliseconds, t.window_start, t.rows_read, t.rows_inserted, t.rows_updated, t.rows_deleted, t.ddl, \
    t.file_path, t.file_hash, t.warnings, t.error, t.remedy, t.repaired, t.checked_percent, \
    t.delta_version, t.rejected \
    FROM {Runs} r JOIN {Tasks} t ON t.run_id = r.run_id";

pub(super) fn table(name: &str) -> TableName {
    TableName::new(control_table().schema, format!("Lakelift_{name}"))
}

/// Replaces each `{Tasks}` with that state table's name.
pub(super) fn expand(target: &Database, text: &str) -> String {
    let mut pieces = text.split(['{', '}']);
    let mut expanded = String::new();
    while let Some(plain) = pieces.next() {
        expanded += plain;
        expanded.extend(pieces.next().map(|name| target.dialect.table(&table(name))));
    }
    expanded
}

/// Nothing unless the state tables are all there.
pub(super) async fn version(target: &Database) -> Result<Option<i64>> {
    let mut session = target.pool.session().await?;
    if session.table(&table("Version")).await?.is_none() {
        return Ok(None);
    }
    match session.one(&expand(target, "SELECT MAX(version) FROM {Version}").into()).await?.int(0) {
        Some(found) if found > VERSION => {
            Err(Error::permanent(format!("the state tables have version {found}; this Lakelift knows up to {VERSION}"))
                .remedy("Upgrade Lakelift."))
        }
        found => Ok(found),
    }
}

impl Layout {
    /// With `may_be_old`, a table that exists gets the columns that it lacks.
    async fn create(&self, target: &Database, may_be_old: bool) -> Result<()> {
        let (dialect, name) = (target.dialect, table(self.name));
        let columns = self.columns.iter().enumerate().map(|(at, (name, data_type))| {
            dialect.stored(&Column { nullable: at >= self.key, ..Column::new(*name, *data_type) }, "", at < self.key)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if may_be_old && let Some(table) = target.describe(&name).await?.0 {
            for column in columns.iter().filter(|column| table.column(&column.name).is_none()) {
                target.create(&dialect.add_column(&name, &dialect.definition(column))).await?;
            }
            return Ok(());
        }
        let key: Vec<String> = columns[..self.key].iter().map(|column| column.name.clone()).collect();
        let new = NewTable { name: &name, columns: &columns, primary_key: &key, purpose: Purpose::State };
        target.create(&dialect.create_table(&new)).await?;
        let indexed: Vec<Column> =
            columns.into_iter().filter(|column| self.index.contains(&column.name.as_str())).collect();
        if !indexed.is_empty()
            && let Some(index) = dialect.create_index(&name, &format!("IX_{}", name.name), &indexed)
        {
            target.create(&index).await?;
        }
        Ok(())
    }
}

/// Creates one state table, if it is missing, in a database that needs none of the others.
pub(super) async fn create_alone(database: &Database, name: &str) -> Result<()> {
    match TABLES.iter().find(|layout| layout.name == name) {
        Some(layout) => layout.create(database, true).await,
        None => Err(Error::permanent(format!("there is no state table {name}"))),
    }
}

/// Creates what is missing. Several workers may do so at once; the version is written last.
pub(super) async fn prepare(target: &Database) -> Result<()> {
    let found = version(target).await?;
    if found == Some(VERSION) {
        return Ok(());
    }
    let dialect = target.dialect;
    target.ensure_schema(&control_table().schema).await?;
    for layout in TABLES {
        layout.create(target, found.is_some()).await?;
    }
    for statement in dialect.replace_view(&table("Loads"), &expand(target, LOADS)) {
        target.create(&statement).await?;
    }
    let version = Sql::from(expand(target, "INSERT INTO {Version} (version) VALUES (") + &format!("{VERSION})"));
    target.create(&version.text).await
}
