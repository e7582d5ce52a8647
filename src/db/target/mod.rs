//! A database as a target: describe, evolve, stage, and apply under a fence.

mod apply;
mod compare;
mod control;
mod copy;
mod feed;
mod preview;
mod reduce;
mod stage;

use std::sync::Arc;
use std::time::Duration;

pub use apply::{Input, Job};
pub use compare::Folding;
pub use control::control_table;
pub use copy::{Copier, Shelf, Shipment};
pub use feed::Feed;
pub use stage::work_table;

use super::sql::define;
use super::{Connector, Dialect, Pool, Role, Session};
use crate::model::load::{Change, Load};
use crate::model::{ForeignKey, Result, Table, TableName, history, time};

#[derive(Clone)]
pub struct Target {
    pub(super) pool: Pool,
    dialect: &'static dyn Dialect,
    default_schema: String,
    /// The server's clock less this machine's.
    skew: i64,
}

impl Target {
    pub async fn open(connector: Arc<dyn Connector>, stall: Duration) -> Result<Self> {
        Self::open_as(connector, Role::Target, stall).await
    }

    pub async fn open_as(connector: Arc<dyn Connector>, role: Role, stall: Duration) -> Result<Self> {
        let pool = Pool::new(connector, role, stall);
        let mut session = pool.session().await.map_err(|error| error.context("the target"))?;
        let skew = super::clock(&mut session).await?.1 - time::now();
        Ok(Self { dialect: session.dialect(), default_schema: session.default_schema().to_owned(), pool, skew })
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.dialect
    }

    pub fn identity(&self) -> String {
        self.pool.connector().identity()
    }

    pub fn default_schema(&self) -> &str {
        &self.default_schema
    }

    /// UTC by the target's clock, which all workers share.
    pub fn now(&self) -> i64 {
        time::now() + self.skew
    }

    /// The table, if it exists, and whether it has no rows.
    pub async fn describe(&self, name: &TableName) -> Result<(Option<Table>, bool)> {
        let mut session = self.pool.session().await?;
        let Some(table) = session.table(name).await? else { return Ok((None, true)) };
        let row = session.first(format!("SELECT 1 FROM {}", self.dialect.table(&table.name)).into()).await?;
        Ok((Some(table), row.is_none()))
    }

    pub async fn foreign_keys(&self) -> Result<Vec<ForeignKey>> {
        self.pool.session().await?.foreign_keys().await
    }

    /// The greatest `dw_run_id` in a `History` table.
    pub async fn latest_version(&self, table: &Table) -> Result<i64> {
        let Some(column) = table.column(history::VERSION) else { return Ok(0) };
        let sql = format!("SELECT MAX({}) FROM {}", self.dialect.quote(&column.name), self.dialect.table(&table.name));
        Ok(self.pool.session().await?.one(&sql.into()).await?.int(0).unwrap_or(0))
    }

    /// Makes the changes that may commit before the rows do, and notes each in `applied`.
    pub async fn evolve(&self, load: &mut Load, applied: &mut Vec<String>) -> Result<()> {
        let widens = load.changes.iter().any(|change| matches!(change, Change::Widen { .. }));
        let mut statements = if recreates(load) { Vec::new() } else { define::changes(self.dialect, load) };
        if load.labeller.is_some() {
            let view = history::current_view(&load.table.name);
            let found = self.pool.session().await?.table(&view).await?;
            if let Some(found) = found.as_ref().filter(|_| widens) {
                statements.splice(..0, self.dialect.unblock_widening(&found.name));
            }
            if !statements.is_empty()
                || found.as_ref().is_none_or(|found| found.is_view && found.columns.len() < load.table.columns.len())
            {
                statements.extend(define::current_view(
                    self.dialect,
                    load,
                    found.as_ref().map_or(&view, |found| &found.name),
                ));
            }
        }
        if statements.is_empty() && !widens {
            return Ok(());
        }
        if load.changes.iter().any(|change| matches!(change, Change::Create { .. })) {
            self.ensure_schema(&load.table.name.schema).await?;
        }
        let mut session = self.pool.writer().await?;
        for statement in statements {
            session.execute(&statement.as_str().into()).await?;
            applied.push(statement);
        }
        // Not every engine can widen every column, and values must fit the column that is really there.
        if widens && let Some(table) = session.table(&load.table.name).await? {
            for write in &mut load.writes {
                write.column = table.column(&write.column.name).unwrap_or(&write.column).clone();
            }
            load.table = table;
        }
        Ok(())
    }

    pub(super) async fn ensure_schema(&self, schema: &str) -> Result<()> {
        match self.dialect.create_schema(schema).filter(|_| !schema.is_empty()) {
            Some(statement) => self.create(&statement).await,
            None => Ok(()),
        }
    }

    /// Runs a `CREATE` that another worker may have run a moment ago.
    pub(super) async fn create(&self, statement: &str) -> Result<()> {
        match self.pool.writer().await?.execute(&statement.into()).await {
            Err(error) if !error.conflict => Err(error),
            _ => Ok(()),
        }
    }
}

fn recreates(load: &Load) -> bool {
    load.changes.iter().any(|change| matches!(change, Change::Recreate { .. }))
}

async fn count(session: &mut Session, table: &TableName) -> Result<u64> {
    let sql = format!("SELECT {} FROM {}", session.dialect().count(), session.dialect().table(table));
    Ok(session.one(&sql.into()).await?.count(0))
}
