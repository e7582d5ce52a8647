//! What an engine provides: a way to connect, and a connection. It knows no load type.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::mpsc;

use super::{ReadDialect, Row, Sql};
use crate::model::{Column, ForeignKey, Result, Table, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only read. A missing SQLite file is an error.
    Source,
    /// Read and written. A missing SQLite file is made.
    Target,
    /// A target as it is found: a SQLite file is neither made nor set up for loading.
    Existing,
}

/// A parsed connection string. Nothing here may show a secret.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Names the database in logs and fingerprints, such as `sqlserver://host:1433/db`.
    fn identity(&self) -> String;

    /// The host as a caller would name it, with `\instance` and `,port` where they are not the default.
    fn server(&self) -> String;

    /// The same settings and credentials on another server or database.
    fn redirected(&self, server: Option<&str>, database: Option<&str>) -> Result<Arc<dyn Connector>>;

    /// Whether only one connection can write at a time, so that writers had better take turns.
    fn single_writer(&self) -> bool {
        false
    }

    /// Whether the engine runs inside this process, so that a question costs no round trip.
    fn is_embedded(&self) -> bool {
        false
    }

    /// On a single-writer engine: another database beside this one, for what must be written while a
    /// load has the writer.
    fn side_database(&self, _purpose: &str) -> Option<Arc<dyn Connector>> {
        None
    }

    /// Whether a connection of this process is waiting for a lock on the whole database.
    fn is_waiting_for_lock(&self) -> bool {
        false
    }

    async fn connect(&self, role: Role) -> Result<Box<dyn Connection>>;
}

/// One session.
///
/// A call that is dropped half-way, or fails, is followed by dropping the connection. Dropping it
/// must stop the running statement and roll back. Unique-key and "already exists" errors carry
/// `conflict`.
#[async_trait]
pub trait Connection: Send {
    fn dialect(&self) -> &'static dyn ReadDialect;

    /// The schema that an empty one in the control table means.
    fn default_schema(&self) -> &str;

    /// Runs one statement, and returns the rows that it changed, not counting those of triggers.
    /// Without parameters it runs in the session's own scope, so that a `SET` lasts.
    async fn execute(&mut self, sql: &Sql) -> Result<u64>;

    /// Runs a query with a small result. Values come as the server types them.
    async fn query(&mut self, sql: &Sql) -> Result<Vec<Row>>;

    /// The tables and views whose name equals `only` in any letter case, of which an exact match may
    /// come alone. Without `only`, all but the system's. Takes a fixed number of queries.
    async fn describe(&mut self, only: Option<&TableName>) -> Result<Vec<Table>>;

    /// Every name of which [`Self::describe`] has something to say, if the engine can list them.
    async fn names(&mut self) -> Result<Option<Vec<TableName>>> {
        Ok(None)
    }

    /// The columns of a query in brackets, which has an alias.
    async fn describe_query(&mut self, _derived_table: &str) -> Result<Vec<Column>> {
        Err(crate::model::Error::permanent("this kind of source cannot tell the exact types of a query's columns")
            .remedy("Create a view with the query, and load that."))
    }

    /// Runs the user's statements inside the open transaction, and fails if they would end it.
    async fn run_script(&mut self, text: &str) -> Result<()> {
        self.execute(&text.into()).await.map(drop)
    }

    /// Row counts from statistics, where the engine keeps any.
    async fn sizes(&mut self) -> Result<Vec<(TableName, u64)>> {
        Ok(Vec::new())
    }

    /// The foreign keys that the server enforces.
    async fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(Vec::new())
    }

    /// Streams a query whose items are `ReadDialect::readable` of `columns`. Sends no empty batch, and
    /// fails with [`reader_gone`] if the receiver is dropped.
    async fn read(&mut self, sql: &Sql, columns: &[Column], out: mpsc::Sender<RecordBatch>) -> Result<()>;

    /// Writes batches, laid out for `columns` and already fitted to their types, and returns the
    /// rows written. `table` is a work table of `ReadDialect::staged` columns, or a target that
    /// `ReadDialect::loads_directly` allows, or a target's twin. The caller has a transaction open. What the engine cannot
    /// store although the type allows it (NaN, infinity, NUL in text) is refused by column name.
    async fn bulk_load(&mut self, table: &TableName, columns: &[Column], batches: Batches) -> Result<u64>;

    /// Starts a transaction that writes.
    async fn begin(&mut self) -> Result<()>;

    /// Starts a transaction that reads these tables, and says whether it sees one snapshot.
    async fn begin_snapshot(&mut self, tables: &[TableName]) -> Result<bool>;

    /// Ends either kind of transaction, and restores the session's isolation level.
    async fn commit(&mut self) -> Result<()>;

    /// Ends the sessions of the process with this [`session_name`], whose lease has run out, so
    /// that a frozen worker's locks do not hold up its successor. Best effort.
    async fn evict(&mut self, _session_name: &str) -> Result<()> {
        Ok(())
    }
}

pub type Batches = mpsc::Receiver<Result<RecordBatch>>;

pub fn reader_gone() -> crate::model::Error {
    crate::model::Error::superseded("the rows are no longer wanted")
}

/// The answer of an engine that is only read to whatever would write.
pub fn source_only(engine: &str) -> crate::model::Error {
    crate::model::Error::permanent(format!("{engine} is a source only, and cannot be a target"))
        .remedy("Give --target a SQL Server, PostgreSQL or SQLite database.")
}

/// The application name under which this process connects.
pub fn session_name() -> &'static str {
    static NAME: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| format!("lakelift-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]));
    &NAME
}

pub fn script_ends_transaction() -> crate::model::Error {
    crate::model::Error::permanent("the SQL begins or ends a transaction, and so would break Lakelift's")
        .remedy("Remove BEGIN, COMMIT and ROLLBACK from it. It runs in a transaction in any case.")
}
