//! The target database: it holds the control table, the state tables and the loaded tables.

use std::sync::Arc;
use std::time::Duration;

use super::{Connector, Pool, Role, Sql, WriteDialect, source_only};
use crate::model::{Error, ForeignKey, Result, Table, TableName, time};

#[derive(Clone)]
pub struct Database {
    pub pool: Pool,
    pub dialect: &'static dyn WriteDialect,
    default_schema: String,
    /// The server's clock less this machine's.
    skew: i64,
}

impl Database {
    pub async fn open(connector: Arc<dyn Connector>, stall: Duration) -> Result<Self> {
        Self::open_as(connector, Role::Target, stall).await
    }

    pub async fn open_as(connector: Arc<dyn Connector>, role: Role, stall: Duration) -> Result<Self> {
        let pool = Pool::new(connector, role, stall);
        let mut session = pool.session().await.map_err(|error| error.context("the target"))?;
        let skew = super::clock(&mut session).await?.1 - time::now();
        let dialect = session.dialect().writer().ok_or_else(|| source_only(session.dialect().engine()))?;
        Ok(Self { dialect, default_schema: session.default_schema().to_owned(), pool, skew })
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
        let any_row = Sql::from(format!("SELECT 1 FROM {}", self.dialect.table(&table.name)));
        let row = session.first(Sql { ignores_settings: !table.is_view, ..any_row }).await?;
        Ok((Some(table), row.is_none()))
    }

    pub async fn foreign_keys(&self) -> Result<Vec<ForeignKey>> {
        self.pool.session().await?.foreign_keys().await
    }

    pub async fn ensure_schema(&self, schema: &str) -> Result<()> {
        match self.dialect.create_schema(schema) {
            Some(statement) if !schema.is_empty() => self.create(&statement).await,
            _ => Ok(()),
        }
    }

    /// Runs a `CREATE` that another worker may have run a moment ago.
    pub async fn create(&self, statement: &str) -> Result<()> {
        match self.pool.writer().await?.execute(&statement.into()).await {
            Err(error) if !error.conflict => Err(error),
            _ => Ok(()),
        }
    }

    /// Every table and view.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        self.pool.session().await?.tables().await
    }

    /// Fails if the engine cannot give a table this name.
    pub fn check_name(&self, table: &TableName) -> Result<()> {
        if self.dialect.name_fits(&table.schema) && self.dialect.name_fits(&table.name) {
            return Ok(());
        }
        let most = self.dialect.max_name_bytes();
        Err(Error::permanent(format!("the name {table} is too long for the target, whose names end at {most}"))
            .remedy("Give the table a control row with a shorter TargetSchema or TargetTable."))
    }
}

pub fn control_table() -> TableName {
    TableName::new("meta", "ADLS_Metadata")
}
