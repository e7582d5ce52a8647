//! A database as a destination. Rows go into work tables, and from there into their targets in one transaction.

mod apply;
mod bulk;
mod evolve;
mod preview;
mod rights;
mod stage;
mod step;
mod twin;
mod work_tables;

use arrow_array::RecordBatch;
use async_trait::async_trait;
pub use rights::{log_rights, refusals};
use tokio::sync::mpsc;

use super::{CopyRead, Delivery, Destination, StagedUnit, Staging};
use crate::db::sql::join;
use crate::db::sql::read::{self, Rows};
use crate::db::{Database, Right, Sql, keys_per_lookup};
use crate::model::control::ControlRow;
use crate::model::load::{DELETED, Load};
use crate::model::options::Options;
use crate::model::proofs::Digests;
use crate::model::selection::Selection;
use crate::model::{Column, Folding, ForeignKey, Result, Table, TableName, Value, history};
use crate::plan::{ColumnRules, Existing};
use crate::state::{Checkpoint, Fence};

#[derive(Clone)]
pub struct SqlDestination {
    database: Database,
}

impl SqlDestination {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// The condition for the live rows, unless all are.
    fn live(&self, read: CopyRead<'_>) -> Option<String> {
        let conditions = join::live(self.database.dialect, read.load, read.table.column(DELETED).is_some());
        (!conditions.is_empty()).then(|| join::all(conditions))
    }
}

impl ColumnRules for SqlDestination {
    fn stored(&self, column: &Column, origin: &str, keyed: bool) -> Result<Column> {
        self.database.dialect.stored(column, origin, keyed)
    }

    fn accepted(&self, column: &Column) -> Column {
        self.database.dialect.accepted(column)
    }

    fn folding(&self, column: &Column) -> Folding {
        self.database.dialect.folding(column)
    }

    fn admit(&self, load: &Load, options: &Options) -> Result<()> {
        self.database.dialect.admit(load, options)?;
        if load.creates() { self.database.check_name(&load.table.name) } else { Ok(()) }
    }
}

#[async_trait]
impl Destination for SqlDestination {
    fn table_of(&self, row: &ControlRow) -> Option<TableName> {
        Some(row.target.as_ref()?.or_schema(self.database.default_schema()))
    }

    fn is_in_target(&self) -> bool {
        true
    }

    async fn describe(&self, name: &TableName, checkpoint: &Checkpoint) -> Result<Existing> {
        let (table, empty) = self.database.describe(name).await.map_err(|error| error.context("the target"))?;
        Ok(Existing { table, empty, created_by_lakelift: checkpoint.epoch.created_table, ..Existing::default() })
    }

    async fn lacks_own_rows(&self, load: &Load) -> Result<bool> {
        let dialect = self.database.dialect;
        let sql = format!(
            "SELECT 1 FROM {} t WHERE {}",
            dialect.table(&load.table.name),
            join::all(join::owned(dialect, load))
        );
        Ok(self.database.pool.session().await?.first(sql.into()).await?.is_none())
    }

    async fn latest_version(&self, table: &Table) -> Result<i64> {
        let Some(column) = table.column(history::VERSION) else { return Ok(0) };
        let sql = read::aggregate(
            self.database.dialect,
            "MAX",
            &Selection { table: table.name.clone(), ..Selection::default() },
            column,
        );
        Ok(self.database.pool.session().await?.one(&sql).await?.int(0).unwrap_or(0))
    }

    fn has_digests(&self) -> bool {
        self.database.dialect.hashing().is_some()
    }

    async fn digests(&self, read: CopyRead<'_>) -> Result<Digests> {
        let mut session = self.database.pool.session().await?;
        session.begin_snapshot(std::slice::from_ref(&read.table.name)).await?;
        let digests =
            session.digests(&read::digests(self.database.dialect, read.selection, self.live(read).as_deref())).await?;
        session.commit().await.map(|()| digests)
    }

    async fn read(&self, read: CopyRead<'_>, out: mpsc::Sender<RecordBatch>) -> Result<()> {
        let live = self.live(read);
        let rows = Rows { condition: live.as_deref(), ..Rows::all(read.selection) };
        let done = self.database.pool.session().await?.read_rows(rows, out).await;
        done.map_err(|error| error.context(format!("reading the target {}", read.table.name)))
    }

    async fn look_up(
        &self,
        read: CopyRead<'_>,
        key: &[Column],
        values: &[Vec<Value<'static>>],
        out: mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        let (mut session, live) = (self.database.pool.session().await?, self.live(read));
        for values in values.chunks(keys_per_lookup(key)) {
            let rows = Rows { selection: read.selection, condition: live.as_deref(), keys: Some((key, values)) };
            session.read_rows(rows, out.clone()).await?;
        }
        Ok(())
    }

    async fn evolve(&self, load: &mut Load, fence: &Fence) -> Result<Vec<String>> {
        evolve::evolve(&self.database, load, fence).await
    }

    async fn stage_part(&self, part: &Delivery, name: &str) -> Result<Option<String>> {
        stage::part(&self.database, part, name).await.map(Some)
    }

    async fn stage(&self, unit: Vec<Delivery>, keys: &[ForeignKey], how: Staging) -> Result<Box<dyn StagedUnit>> {
        Ok(Box::new(stage::unit(&self.database, unit, keys, how).await?))
    }

    async fn clear_leftovers(&self, row: &ControlRow, fence: &Fence, spared: &[i64]) -> Result<()> {
        work_tables::clear_leftovers(&self.database, &row.staging, fence, spared).await
    }

    fn preview(&self, delivery: &Delivery, keys: &[ForeignKey]) -> Vec<Sql> {
        preview::steps(self.database.dialect, delivery, keys)
    }

    fn rights(&self, delivery: &Delivery, keys: &[ForeignKey]) -> Vec<Right> {
        rights::needed_by(&delivery.load, !stage::loads_directly(self.database.dialect, delivery, keys))
    }
}
