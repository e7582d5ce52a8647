//! One session with the server.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::mpsc;

use super::dialect::{BABELFISH, SQL_SERVER};
use super::driver::Driver;
use super::errors::in_catalog;
use super::{bulk, catalog};
use crate::db::{Batches, Connection, ReadDialect, Row, Sql};
use crate::model::{Column, Error, ForeignKey, Result, Table, TableName};

const FACTS: &str = "SELECT CAST(SERVERPROPERTY('EngineEdition') AS int), SCHEMA_NAME(), \
    CAST(SERVERPROPERTY('BabelfishVersion') AS nvarchar(128)), SCHEMA_ID('DBO')";

/// A server's `user options` can change any of these. Indexed views and computed columns need them.
const OPTIONS: &str = "SET XACT_ABORT ON; SET QUOTED_IDENTIFIER ON; SET ANSI_NULLS ON; SET ANSI_PADDING ON; \
    SET ANSI_WARNINGS ON; SET ARITHABORT ON; SET CONCAT_NULL_YIELDS_NULL ON; SET NUMERIC_ROUNDABORT OFF; \
    SET IMPLICIT_TRANSACTIONS OFF; SET NOCOUNT OFF; SET TEXTSIZE 2147483647";

/// A scan of the whole catalog waits for every session's uncommitted DDL, whatever table it concerns.
const LIMIT_LOCK_WAITS: &str = "SET LOCK_TIMEOUT 60000";
const ALLOW_LOCK_WAITS: &str = "SET LOCK_TIMEOUT -1";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Plain,
    Snapshot,
}

pub struct Session {
    pub(super) driver: Driver,
    dialect: &'static dyn ReadDialect,
    default_schema: String,
    transaction: Transaction,
    /// See [`super::Settings::snapshot`].
    pub(super) reads_in_transaction: bool,
    /// The server is a Synapse dedicated pool.
    pub(super) is_pool: bool,
    /// Nothing will be written, so the catalog need not say how it could be.
    pub(super) is_source: bool,
    pub(super) is_babelfish: bool,
    pub(super) names_are_case_sensitive: bool,
    /// The database's recovery fork, if it shows one, once it has been asked.
    pub(super) recovery_fork: Option<Option<String>>,
}

fn changes_rows(statement: &str) -> bool {
    let verb = statement.split_whitespace().next().unwrap_or_default();
    ["INSERT", "UPDATE", "DELETE", "WITH"].iter().any(|known| verb.eq_ignore_ascii_case(known))
}

impl Session {
    pub async fn start(driver: Driver) -> Result<Self> {
        let mut session = Self {
            driver,
            dialect: &SQL_SERVER,
            default_schema: String::new(),
            transaction: Transaction::None,
            reads_in_transaction: true,
            is_pool: false,
            is_source: false,
            is_babelfish: false,
            names_are_case_sensitive: false,
            recovery_fork: None,
        };
        let facts = session.query(&FACTS.into()).await?;
        let facts = facts.into_iter().next().unwrap_or_default();
        session.is_babelfish = facts.text(2).is_some();
        session.names_are_case_sensitive = facts.int(3).is_none();
        session.dialect = if session.is_babelfish { &BABELFISH } else { &SQL_SERVER };
        session.default_schema = facts.text(1).unwrap_or_else(|| "dbo".to_owned());
        match facts.int(0) {
            Some(6) => session.is_pool = true,
            Some(11) => {
                return Err(Error::permanent(
                    "this is a Microsoft Fabric warehouse or a Synapse serverless pool, which Lakelift does not support",
                )
                .remedy("Use SQL Server, Azure SQL or a Synapse dedicated pool, or land the files only and read them from there."));
            }
            _ => session.run(OPTIONS).await?,
        }
        Ok(session)
    }

    /// The session as the transport of a Synapse dedicated pool.
    pub fn distributed(self, dialect: &'static dyn ReadDialect) -> Self {
        Self { dialect, is_pool: true, ..self }
    }

    /// The rows of each result set.
    pub(super) async fn results(&mut self, sql: &Sql, suffix: &str) -> Result<Vec<Vec<Row>>> {
        self.driver.results(sql, suffix).await
    }

    async fn run(&mut self, text: &str) -> Result<()> {
        self.results(&text.into(), "").await.map(drop)
    }

    /// Runs queries that scan the catalog. A session that fails is closed, so only success lifts the limit.
    async fn scan_catalog<T>(&mut self, scan: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.run(LIMIT_LOCK_WAITS).await?;
        let found = scan(self).await.map_err(in_catalog)?;
        self.run(ALLOW_LOCK_WAITS).await?;
        Ok(found)
    }

    /// Waits for DDL on these tables to end. In a transaction, Babelfish then holds further DDL back.
    async fn wait_for_ddl(&mut self, tables: &[TableName]) -> Result<()> {
        for table in tables {
            self.run(&format!("SELECT TOP (0) 1 FROM {}", self.dialect.table(table))).await?;
        }
        Ok(())
    }

    async fn kill(&mut self, session_name: &str) -> Result<()> {
        let find = "SELECT session_id FROM sys.dm_exec_sessions WHERE program_name = ? AND session_id <> @@SPID AND database_id = DB_ID()";
        for row in self.query(&Sql::template(self.dialect, find, [session_name.into()])).await? {
            // One session that ended by itself must not spare the others.
            match self.run(&format!("KILL {}", row.count(0))).await {
                Err(error) if !error.is_transient() => tracing::debug!(%error, "could not end a session"),
                other => other?,
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Connection for Session {
    fn dialect(&self) -> &'static dyn ReadDialect {
        self.dialect
    }

    fn default_schema(&self) -> &str {
        &self.default_schema
    }

    async fn execute(&mut self, sql: &Sql) -> Result<u64> {
        if !changes_rows(&sql.text) {
            return self.results(sql, "").await.map(|_| 0);
        }
        if self.is_pool {
            // A pool has no ROWCOUNT_BIG(), and no triggers either.
            return self.driver.execute(sql).await;
        }
        // The protocol's own counts include those of triggers.
        let sets = self.results(sql, "\n;SELECT ROWCOUNT_BIG()").await?;
        let count = sets.last().and_then(|rows| rows.first()).map(|row| row.count(0));
        count.ok_or_else(|| Error::transient("the server did not say how many rows the statement changed"))
    }

    async fn query(&mut self, sql: &Sql) -> Result<Vec<Row>> {
        Ok(self.results(sql, "").await?.pop().unwrap_or_default())
    }

    async fn describe(&mut self, only: Option<&TableName>) -> Result<Vec<Table>> {
        let Some(name) = only else {
            return self.scan_catalog(async |session| catalog::describe(session, None).await).await;
        };
        let name = name.or_schema(&self.default_schema);
        catalog::describe(self, Some(&name)).await.map_err(in_catalog)
    }

    async fn names(&mut self) -> Result<Option<Vec<TableName>>> {
        self.scan_catalog(async |session| catalog::every_name(session).await).await.map(Some)
    }

    async fn describe_query(&mut self, derived_table: &str) -> Result<Vec<Column>> {
        super::user_sql::describe(self, derived_table).await
    }

    async fn run_script(&mut self, text: &str) -> Result<()> {
        super::user_sql::run(self, text).await
    }

    async fn sizes(&mut self) -> Result<Vec<(TableName, u64)>> {
        self.scan_catalog(async |session| catalog::sizes(session).await).await
    }

    async fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        self.scan_catalog(async |session| catalog::foreign_keys(session).await).await
    }

    async fn read(&mut self, sql: &Sql, columns: &[Column], out: mpsc::Sender<RecordBatch>) -> Result<()> {
        self.driver.read(sql, columns, out).await
    }

    async fn bulk_load(&mut self, table: &TableName, columns: &[Column], batches: Batches) -> Result<u64> {
        let table = table.or_schema(&self.default_schema);
        bulk::load(self, &table, columns, batches).await
    }

    async fn begin(&mut self) -> Result<()> {
        self.transaction = Transaction::Plain;
        self.run("BEGIN TRANSACTION").await
    }

    /// SQL Server fails a snapshot's read of a table that was truncated, switched or altered after the
    /// snapshot began (error 3961, which is retried). Babelfish would show that table as empty.
    async fn begin_snapshot(&mut self, tables: &[TableName]) -> Result<bool> {
        if !self.reads_in_transaction {
            return Ok(false);
        }
        // By name: on Azure SQL, DB_ID() need not be the id in this view.
        let allowed = "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()";
        if !self.query(&allowed.into()).await?.iter().any(|row| row.int(0) == Some(1)) {
            return self.begin().await.map(|()| false);
        }
        let guarded = if self.is_babelfish { tables } else { &[] };
        self.wait_for_ddl(guarded).await?;
        self.run("SET TRANSACTION ISOLATION LEVEL SNAPSHOT").await?;
        self.begin().await?;
        self.transaction = Transaction::Snapshot;
        self.wait_for_ddl(guarded).await?;
        Ok(true)
    }

    async fn commit(&mut self) -> Result<()> {
        let transaction = std::mem::replace(&mut self.transaction, Transaction::None);
        if transaction != Transaction::None {
            self.run("COMMIT TRANSACTION").await?;
        }
        if transaction == Transaction::Snapshot {
            self.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        }
        Ok(())
    }

    async fn evict(&mut self, session_name: &str) -> Result<()> {
        match self.kill(session_name).await {
            Err(error) if !error.is_transient() => {
                tracing::debug!(%error, "could not list sessions");
                Ok(())
            }
            other => other,
        }
    }
}
