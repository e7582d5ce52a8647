//! Reuses connections, and gives up on those that stall.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use futures::future::{FusedFuture, FutureExt};
use tokio::sync::{OwnedMutexGuard, mpsc};

use super::kept_catalog::KeptCatalog;
use super::{Batches, Connection, Connector, ReadDialect, Role, Row, Sql};
use crate::lock;
use crate::model::{Column, Error, ForeignKey, Result, Table, TableName, batch};

/// Gateways close connections that stay idle for a few minutes, without a word.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const CONNECT_LIMIT: Duration = Duration::from_secs(120);
/// A paused Azure SQL database refuses logins for about a minute while it resumes.
const RESUME_LIMIT: Duration = Duration::from_secs(90);

struct Shared {
    connector: Arc<dyn Connector>,
    role: Role,
    stall: Duration,
    idle: Mutex<Vec<(Box<dyn Connection>, Instant)>>,
    /// Writers hold it in turn on an engine that allows only one.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// A connection has been made, so the address is right.
    reached: AtomicBool,
    /// See [`Pool::keep_catalog`].
    catalog: OnceLock<KeptCatalog>,
}

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

impl Pool {
    /// `stall` is how long a statement may run, or a stream stay silent.
    pub fn new(connector: Arc<dyn Connector>, role: Role, stall: Duration) -> Self {
        let (idle, turn, reached, catalog) = Default::default();
        Self(Arc::new(Shared { connector, role, stall, idle, turn, reached, catalog }))
    }

    pub fn connector(&self) -> &Arc<dyn Connector> {
        &self.0.connector
    }

    /// Reads the whole catalog once, and describes tables from it from now on. This is for a command
    /// that only looks. A load must see each table as it is at that moment.
    pub async fn keep_catalog(&self) -> Result<()> {
        if self.0.catalog.get().is_none() && !self.0.connector.is_embedded() {
            let mut session = self.session().await?;
            let (tables, names) = (session.tables().await?, session.names().await?);
            self.0.catalog.get_or_init(|| KeptCatalog::new(tables, names));
        }
        Ok(())
    }

    pub async fn session(&self) -> Result<Session> {
        let reused = {
            let mut idle = lock(&self.0.idle);
            idle.retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
            idle.pop()
        };
        let connection = match reused {
            Some((connection, _)) => connection,
            None => self.connect().await?,
        };
        let dialect = connection.dialect();
        Ok(Session {
            connection: Some(connection),
            dialect,
            pool: self.clone(),
            in_transaction: false,
            is_spent: false,
            _turn: None,
        })
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let (limit, resume_limit) = (CONNECT_LIMIT.min(self.0.stall), RESUME_LIMIT.min(self.0.stall));
        let start = Instant::now();
        loop {
            let connecting = tokio::time::timeout(limit, self.0.connector.connect(self.0.role));
            match connecting.await.map_err(|_| self.stalled(limit))? {
                Err(error) if error.resting && start.elapsed() < resume_limit => {
                    tracing::info!("waiting for the database: {error}")
                }
                // A server that has answered before is restarting or failing over, which takes a while.
                Err(error) if error.is_transient() && self.0.reached.load(Ordering::Relaxed) => {
                    return Err(Error { resting: true, ..error });
                }
                connected => return connected.inspect(|_| self.0.reached.store(true, Ordering::Relaxed)),
            }
            // This is five seconds, unless a short stall limit has shortened the whole wait.
            tokio::time::sleep(resume_limit / 18).await;
        }
    }

    /// A session that may write. On a single-writer engine it waits for its turn, so never hold two.
    pub async fn writer(&self) -> Result<Session> {
        let turn = if self.0.connector.single_writer() { Some(self.0.turn.clone().lock_owned().await) } else { None };
        let mut session = self.session().await?;
        session._turn = turn;
        Ok(session)
    }

    fn stalled(&self, limit: Duration) -> Error {
        Error::transient(format!("{} gave no answer for {} s", self.0.connector.identity(), limit.as_secs())).remedy(
            "Check the network and what blocks the statement; if it is only slow, raise LAKELIFT_STALL_SECONDS.",
        )
    }
}

/// A connection from the pool. It goes back only if every call ended well and no transaction is open;
/// otherwise it is closed, which rolls back.
pub struct Session {
    connection: Option<Box<dyn Connection>>,
    dialect: &'static dyn ReadDialect,
    pool: Pool,
    in_transaction: bool,
    /// The connection is not used again. The user's SQL may have changed its settings, or a large
    /// row has swollen its buffers.
    is_spent: bool,
    _turn: Option<OwnedMutexGuard<()>>,
}

/// Runs one call under the stall limit, with the connection taken out until the call has succeeded.
macro_rules! timed {
    ($session:ident, $($call:tt)+) => {{
        let mut connection = $session.take()?;
        let limit = $session.pool.0.stall;
        let result = tokio::time::timeout(limit, connection.$($call)+).await;
        let result = result.unwrap_or_else(|_| Err($session.pool.stalled(limit)));
        $session.keep_if_sound(connection, result)
    }};
}

impl Session {
    fn take(&mut self) -> Result<Box<dyn Connection>> {
        self.connection.take().ok_or_else(|| Error::transient("the connection was closed after an error"))
    }

    fn keep_if_sound<T>(&mut self, connection: Box<dyn Connection>, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.connection = Some(connection),
            // Whatever broke this connection has probably broken the idle ones too.
            Err(error) if error.is_transient() => lock(&self.pool.0.idle).clear(),
            Err(_) => {}
        }
        result
    }

    pub fn dialect(&self) -> &'static dyn ReadDialect {
        self.dialect
    }

    pub fn default_schema(&self) -> &str {
        self.connection.as_ref().map_or("", |connection| connection.default_schema())
    }

    pub async fn execute(&mut self, sql: &Sql) -> Result<u64> {
        tracing::trace!(sql = sql.text);
        timed!(self, execute(sql)).map_err(|error| error.in_statement(&sql.text))
    }

    pub async fn query(&mut self, sql: &Sql) -> Result<Vec<Row>> {
        tracing::trace!(sql = sql.text);
        timed!(self, query(sql)).map_err(|error| error.in_statement(&sql.text))
    }

    /// The first row of a query that starts with `SELECT `.
    pub async fn first(&mut self, sql: Sql) -> Result<Option<Row>> {
        let limited = Sql { text: self.dialect.limit(&sql.text, 1), ..sql };
        Ok(self.query(&limited).await?.pop())
    }

    /// The row of a query that always has one.
    pub async fn one(&mut self, sql: &Sql) -> Result<Row> {
        self.query(sql).await?.pop().ok_or_else(|| Error::transient("the server sent no row where it must send one"))
    }

    /// The table that `name` means: the exact spelling, or else the only one in another letter case.
    pub async fn table(&mut self, name: &TableName) -> Result<Option<Table>> {
        let name = name.or_schema(self.default_schema());
        let mut found = match self.pool.0.catalog.get().and_then(|catalog| catalog.describe(&name)) {
            Some(found) => found,
            None => timed!(self, describe(Some(&name)))?,
        };
        match found.iter().position(|table| table.name == name) {
            Some(exact) => Ok(Some(found.swap_remove(exact))),
            None if found.len() > 1 => {
                let names: Vec<String> = found.iter().map(|table| table.name.to_string()).collect();
                Err(Error::permanent(format!("{name} could be {}", names.join(" or ")))
                    .remedy("Type the name in its exact letter case."))
            }
            None => Ok(found.pop()),
        }
    }

    pub async fn tables(&mut self) -> Result<Vec<Table>> {
        if let Some(catalog) = self.pool.0.catalog.get() {
            return Ok(catalog.tables());
        }
        timed!(self, describe(None))
    }

    async fn names(&mut self) -> Result<Option<Vec<TableName>>> {
        timed!(self, names())
    }

    /// Asks how things stand on the server as a whole, such as its time. Where the catalog is kept,
    /// so is the answer.
    pub(super) async fn server_status(&mut self, query: &'static str) -> Result<Vec<Row>> {
        if let Some(rows) = self.pool.0.catalog.get().and_then(|catalog| catalog.status(query)) {
            return Ok(rows);
        }
        let rows = self.query(&Sql::from(query).ignoring_settings()).await?;
        if let Some(catalog) = self.pool.0.catalog.get() {
            catalog.keep_status(query, &rows);
        }
        Ok(rows)
    }

    pub async fn describe_query(&mut self, derived_table: &str) -> Result<Vec<Column>> {
        timed!(self, describe_query(derived_table))
    }

    pub async fn run_script(&mut self, text: &str) -> Result<()> {
        self.is_spent = true;
        // A unique key that refuses the user's own statement is no race between workers.
        timed!(self, run_script(text)).map_err(|error| Error { conflict: false, ..error })
    }

    pub fn is_in_transaction(&self) -> bool {
        self.in_transaction
    }

    pub async fn sizes(&mut self) -> Result<Vec<(TableName, u64)>> {
        timed!(self, sizes())
    }

    pub async fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        timed!(self, foreign_keys())
    }

    pub async fn evict(&mut self, session_name: &str) -> Result<()> {
        timed!(self, evict(session_name))
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        timed!(self, begin())
    }

    pub async fn begin_snapshot(&mut self, tables: &[TableName]) -> Result<bool> {
        self.in_transaction = true;
        timed!(self, begin_snapshot(tables))
    }

    pub async fn commit(&mut self) -> Result<()> {
        timed!(self, commit())?;
        self.in_transaction = false;
        Ok(())
    }

    /// Streams a query. The stall limit applies to the wait for each batch.
    pub async fn read(&mut self, sql: &Sql, columns: &[Column], out: mpsc::Sender<RecordBatch>) -> Result<()> {
        self.read_through(sql, columns, Ok, out).await
    }

    /// As [`Self::read`], and each batch passes through `admit`.
    pub(super) async fn read_through(
        &mut self,
        sql: &Sql,
        columns: &[Column],
        admit: impl Fn(RecordBatch) -> Result<RecordBatch>,
        out: mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        tracing::trace!(sql = sql.text);
        let mut connection = self.take()?;
        let (limit, (sender, mut receiver)) = (self.pool.0.stall, mpsc::channel(1));
        let relay = async {
            let mut reading = pin!(connection.read(sql, columns, sender).fuse());
            // The driver stands still while a batch is handed on, so that it reads no large row ahead.
            loop {
                tokio::select! {
                    biased;
                    read = &mut reading => read?,
                    next = tokio::time::timeout(limit, receiver.recv()) => {
                        let Some(batch) = next.map_err(|_| self.pool.stalled(limit))? else { break };
                        self.is_spent |= batch::is_large(&batch);
                        batch::send(&out, admit(batch)?).await?;
                    }
                }
            }
            if reading.is_terminated() { Ok(()) } else { reading.await }
        };
        let result = relay.await;
        self.keep_if_sound(connection, result).map_err(|error| error.in_statement(&sql.text))
    }

    /// Writes batches. The stall limit applies to the server's taking of each.
    pub async fn bulk_load(&mut self, table: &TableName, columns: &[Column], mut batches: Batches) -> Result<u64> {
        let mut connection = self.take()?;
        let (sender, receiver) = mpsc::channel(1);
        let watch = async {
            let limit = self.pool.0.stall;
            loop {
                let Ok(room) = tokio::time::timeout(limit, sender.reserve()).await else {
                    return self.pool.stalled(limit);
                };
                let (Ok(room), Some(batch)) = (room, batches.recv().await) else { break };
                self.is_spent |= batch.as_ref().is_ok_and(batch::is_large);
                room.send(batch);
            }
            drop(sender);
            tokio::time::sleep(limit).await;
            self.pool.stalled(limit)
        };
        let result = tokio::select! {
            loaded = connection.bulk_load(table, columns, receiver) => loaded,
            stalled = watch => Err(stalled),
        };
        self.keep_if_sound(connection, result)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.in_transaction
            && !self.is_spent
            && let Some(connection) = self.connection.take()
        {
            lock(&self.pool.0.idle).push((connection, Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    /// Refuses so many logins as a resuming database does, and then fails in another way.
    struct Paused(AtomicU32);

    #[async_trait::async_trait]
    impl Connector for Paused {
        fn identity(&self) -> String {
            "paused".to_owned()
        }

        fn server(&self) -> String {
            self.identity()
        }

        fn redirected(&self, _: Option<&str>, _: Option<&str>) -> Result<Arc<dyn Connector>> {
            Err(Error::permanent("nowhere"))
        }

        async fn connect(&self, _: Role) -> Result<Box<dyn Connection>> {
            let resting = self.0.fetch_sub(1, Ordering::Relaxed) > 0;
            Err(if resting { Error { resting, ..Error::transient("40613") } } else { Error::permanent("awake") })
        }
    }

    #[tokio::test]
    async fn a_resuming_database_is_waited_for_but_not_for_ever() {
        for (refusals, stall, last) in [(1, 20_000, "awake"), (1000, 50, "40613")] {
            let pool = Pool::new(Arc::new(Paused(refusals.into())), Role::Source, Duration::from_millis(stall));
            assert_eq!(pool.session().await.err().unwrap().message, last);
        }
    }
}
