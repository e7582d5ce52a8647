//! One PostgreSQL session.
//!
//! A pooler such as PgBouncer may give each transaction another server process. So settings are
//! made in every transaction, and no prepared statement outlives one.

use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::dialect::{Postgres, check_names};
use super::socket::Socket;
use super::wire::{Raw, Wire, typed};
use super::{catalog, copy, names, snapshot, tables, widen};
use crate::db::{Batches, Connection, ReadDialect, Row, Sql, session_name};
use crate::model::{Column, Error, ForeignKey, Result, Table, TableName, Value};

/// Fixes the spelling of what travels as text. Compiling one-off statements costs more than it saves.
pub const SETTINGS: &str = "SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO; \
    SET LOCAL IntervalStyle = postgres; SET LOCAL bytea_output = hex; SET LOCAL array_nulls = on; \
    SET LOCAL xmloption = content; SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off";
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    ReadCommitted,
    Snapshot,
}

pub struct Session {
    client: Client,
    socket: Socket,
    tls: MakeRustlsConnect,
    default_schema: String,
    /// At a stricter level, the statements of two workers would make each other fail.
    defaults_to_read_committed: bool,
    transaction: Transaction,
    /// A call has started and not succeeded, so the server may still be at work.
    busy: bool,
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.busy {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return self.socket.abort() };
        // The server does not notice a closed socket until its statement ends. The request to
        // cancel goes first, because a pooler passes it on only for a client that it still has.
        let (token, tls, socket) = (self.client.cancel_token(), self.tls.clone(), self.socket.clone());
        runtime.spawn(async move {
            let _ = tokio::time::timeout(CANCEL_TIMEOUT, token.cancel_query(tls)).await;
            socket.abort();
        });
    }
}

impl Session {
    pub async fn open(config: &Config, tls: MakeRustlsConnect) -> Result<Self, tokio_postgres::Error> {
        let (client, socket) = config.connect(tls.clone()).await?;
        let socket = Socket::serve(socket);
        let mut session = Self {
            client,
            socket,
            tls,
            default_schema: "public".to_owned(),
            defaults_to_read_committed: false,
            transaction: Transaction::None,
            busy: true,
        };
        let defaults = "SELECT current_schema(), current_setting('default_transaction_isolation')";
        for message in session.client.simple_query(defaults).await? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            if let Some(schema) = row.try_get(0)? {
                schema.clone_into(&mut session.default_schema);
            }
            session.defaults_to_read_committed = row.try_get(1)? == Some("read committed");
        }
        session.busy = false;
        Ok(session)
    }

    /// The client, for a call that ends with [`Self::settle`].
    fn start(&mut self) -> &Client {
        self.busy = true;
        &self.client
    }

    fn settle<T>(&mut self, result: Result<T, impl Into<Error>>) -> Result<T> {
        self.busy = result.is_err();
        result.map_err(Into::into)
    }

    async fn script(&mut self, text: &str) -> Result<()> {
        let done = self.start().batch_execute(text).await;
        self.settle(done)
    }

    /// Whether the statement must bring [`SETTINGS`] along, in a transaction of its own.
    fn lacks_settings(&self, sql: &Sql) -> bool {
        self.transaction == Transaction::None && !(sql.ignores_settings && self.defaults_to_read_committed)
    }

    pub(super) async fn rows(&mut self, sql: &Sql) -> Result<Vec<tokio_postgres::Row>> {
        let (alone, client) = (self.lacks_settings(sql), self.start());
        let params = typed(sql);
        let query = client.query_typed(&sql.text, &params);
        let rows = if alone { in_own_transaction(client, query).await } else { query.await };
        self.settle(rows)
    }
}

fn begin_read_committed() -> String {
    format!("BEGIN ISOLATION LEVEL READ COMMITTED; {SETTINGS}")
}

/// Runs one statement under [`SETTINGS`]. The driver sends a request when it is first polled, so
/// all three leave together and in this order.
async fn in_own_transaction<T>(
    client: &Client,
    statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, tokio_postgres::Error> {
    let begin = begin_read_committed();
    let (begun, result, committed) =
        tokio::join!(biased; client.batch_execute(&begin), statement, client.batch_execute("COMMIT"));
    begun?;
    let value = result?;
    committed?;
    Ok(value)
}

/// Other statements need no settings, and some of them cannot run in a transaction.
fn handles_rows(statement: &str) -> bool {
    let verb = statement.split_whitespace().next().unwrap_or_default();
    ["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH"].iter().any(|known| verb.eq_ignore_ascii_case(known))
}

fn values(row: &tokio_postgres::Row) -> Result<Row> {
    let mut scratch = String::new();
    let values = row.columns().iter().enumerate().map(|(index, column)| {
        let Some(Raw(bytes)) = row.try_get(index)? else { return Ok(Value::Null) };
        let value = Wire::of(column.type_()).unwrap_or(Wire::Bytes).decode(bytes, &mut scratch).map(Value::into_owned);
        value.ok_or_else(|| Error::permanent(format!("{} has a value that cannot be read", column.name())))
    });
    values.collect::<Result<_>>().map(Row)
}

#[async_trait]
impl Connection for Session {
    fn dialect(&self) -> &'static dyn ReadDialect {
        &Postgres
    }

    fn default_schema(&self) -> &str {
        &self.default_schema
    }

    async fn execute(&mut self, sql: &Sql) -> Result<u64> {
        check_names(&sql.text)?;
        if let Some(block) = widen::keeping_views(&sql.text) {
            return self.script(&block).await.map(|()| 0);
        }
        let (alone, client) = (self.lacks_settings(sql), self.start());
        let params = typed(sql);
        let statement = client.execute_typed(&sql.text, &params);
        let changed = if alone && handles_rows(&sql.text) {
            in_own_transaction(client, statement).await
        } else {
            statement.await
        };
        self.settle(changed)
    }

    async fn query(&mut self, sql: &Sql) -> Result<Vec<Row>> {
        self.rows(sql).await?.iter().map(values).collect()
    }

    async fn describe(&mut self, only: Option<&TableName>) -> Result<Vec<Table>> {
        match only.map(|name| name.or_schema(&self.default_schema)) {
            Some(name) => tables::named(self, &name).await,
            None => tables::all(self).await,
        }
    }

    async fn names(&mut self) -> Result<Option<Vec<TableName>>> {
        self.rows(&names::ALL.into()).await?.iter().map(|row| catalog::name(row, 0)).collect::<Result<_>>().map(Some)
    }

    async fn describe_query(&mut self, derived_table: &str) -> Result<Vec<Column>> {
        // Behind a pooler, a prepared statement lasts only as long as its transaction.
        self.begin().await?;
        let prepared = self.start().prepare(&format!("SELECT * FROM {derived_table}")).await;
        let statement = self.settle(prepared)?;
        let types = self.query(&catalog::type_names(statement.columns()).into()).await?;
        let columns = statement
            .columns()
            .iter()
            .zip(&types)
            .map(|(column, row)| catalog::result_column(column.name(), row))
            .collect();
        drop(statement);
        self.commit().await.map(|()| columns)
    }

    async fn run_script(&mut self, text: &str) -> Result<()> {
        // The server refuses a COMMIT inside such a block.
        let literal = super::dialect::literal;
        self.script(&format!("DO {}", literal(&format!("BEGIN EXECUTE {}; END", literal(text))))).await
    }

    async fn sizes(&mut self) -> Result<Vec<(TableName, u64)>> {
        self.rows(&catalog::sizes().into()).await?.iter().map(catalog::size).collect()
    }

    async fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        self.rows(&catalog::foreign_keys().into()).await?.iter().map(catalog::foreign_key).collect()
    }

    async fn read(&mut self, sql: &Sql, columns: &[Column], out: mpsc::Sender<RecordBatch>) -> Result<()> {
        let alone = self.transaction == Transaction::None;
        if alone {
            self.begin().await?;
        }
        // COPY takes its snapshot before it locks a table's partitions. Planning the query locks them now.
        if self.transaction == Transaction::ReadCommitted && sql.params.is_empty() {
            self.script(&format!("EXPLAIN {}", sql.text)).await?;
        }
        let socket = self.socket.clone();
        let done = copy::read(self.start(), sql, columns, (&socket, &out)).await;
        self.settle(done)?;
        if alone { self.commit().await } else { Ok(()) }
    }

    async fn bulk_load(&mut self, table: &TableName, columns: &[Column], batches: Batches) -> Result<u64> {
        let written = copy::write(self.start(), table, columns, batches).await;
        self.settle(written)
    }

    async fn begin(&mut self) -> Result<()> {
        self.transaction = Transaction::ReadCommitted;
        // The default cost is that of a spinning disk, and has a merge of a few rows scan its whole target.
        self.script(&format!("{}; SET LOCAL random_page_cost = 1.1", begin_read_committed())).await
    }

    async fn begin_snapshot(&mut self, tables: &[TableName]) -> Result<bool> {
        let mut lockable = self.query(&Sql::from(snapshot::lockable_tables(tables)).ignoring_settings()).await?;
        if lockable.len() < tables.len() {
            lockable = self.query(&snapshot::lockable(tables).into()).await?;
        }
        let lock = snapshot::lock(&lockable).unwrap_or_default();
        self.transaction = Transaction::Snapshot;
        // The snapshot starts with the first query.
        self.script(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {SETTINGS}; {lock}; SELECT")).await?;
        Ok(true)
    }

    async fn commit(&mut self) -> Result<()> {
        if self.transaction == Transaction::Snapshot {
            snapshot::check(&self.query(&snapshot::REPLACED.into()).await?)?;
        }
        self.transaction = Transaction::None;
        // In a failed transaction, COMMIT alone rolls back and reports success.
        self.script("SELECT; COMMIT").await
    }

    async fn evict(&mut self, name: &str) -> Result<()> {
        if name == session_name() {
            return Ok(());
        }
        let text = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE application_name = ? AND datname = current_database() AND usename = session_user";
        self.rows(&Sql::template(&Postgres, text, [name.into()])).await.map(drop)
    }
}
