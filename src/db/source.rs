//! A database as a source: describe and read.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use tokio::sync::mpsc;

use super::sql::read::{self, Rows};
use super::{Connector, Pool, ReadDialect, Role, Session};
use crate::model::batch::{self, BatchReader};
use crate::model::proofs::Digests;
use crate::model::selection::Selection;
use crate::model::{Column, DataType, Error, Result, Table, TableName, Value, did_you_mean, time};

/// The most values in one lookup. Oracle's `IN` takes 1,000, and SQL Server 2,100 parameters.
const LOOKUP_VALUES: usize = 900;

/// How many keys of these columns one query of [`Reader::lookup`] asks for.
pub fn keys_per_lookup(by: &[Column]) -> usize {
    (LOOKUP_VALUES / by.len().max(1)).max(1)
}

/// An error about a value that cannot be read quotes it, which it must not do for a masked column.
fn without_masked_values(mut error: Error, selection: &Selection) -> Error {
    if let Some(name) = selection.masked.iter().find(|name| error.message.contains(&format!("column {name}"))) {
        error.message = format!("the masked column {name} has a value that cannot be read");
    }
    error
}

#[derive(Clone)]
pub struct Source {
    pool: Pool,
}

impl Source {
    pub fn new(connector: Arc<dyn Connector>, stall: Duration) -> Self {
        Self { pool: Pool::new(connector, Role::Source, stall) }
    }

    /// The server and database, with no secret.
    pub fn identity(&self) -> String {
        self.pool.connector().identity()
    }

    pub async fn blocked(&self) -> Result<Vec<super::Blocked>> {
        self.pool.blocked().await
    }

    /// See [`Pool::keep_catalog`].
    pub async fn keep_catalog(&self) -> Result<()> {
        self.pool.keep_catalog().await
    }

    pub async fn open(&self) -> Result<Reader> {
        Ok(Reader {
            session: self.pool.session().await.map_err(|error| error.context("the source"))?,
            source: self.clone(),
        })
    }
}

/// One connection to a source.
pub struct Reader {
    pub(in crate::db) session: Session,
    source: Source,
}

impl Reader {
    pub fn dialect(&self) -> &'static dyn ReadDialect {
        self.session.dialect()
    }

    pub fn identity(&self) -> String {
        self.source.identity()
    }

    pub async fn describe(&mut self, name: &TableName) -> Result<Table> {
        if let Some(mut table) = self.session.table(name).await? {
            table.columns.iter_mut().for_each(|column| column.folding = self.dialect().folding(column));
            return Ok(table);
        }
        let known: Vec<String> =
            self.sizes().await.unwrap_or_default().iter().map(|(name, _)| name.to_string()).collect();
        let hint = did_you_mean(&name.to_string(), known.iter().map(String::as_str));
        Err(Error::permanent(format!("the source {} has no table or view {name}", self.source.identity()))
            .remedy(format!("{hint}Correct SourceSchema and SourceTable, or grant SELECT on it.")))
    }

    /// The user's query, as a view with this name.
    pub async fn describe_query(&mut self, name: &TableName, query: &str) -> Result<Table> {
        let described = self.session.describe_query(&read::derived_table(query)).await;
        let mut columns = described.map_err(|error| error.context("the option query"))?;
        columns.iter_mut().for_each(|column| column.folding = self.dialect().folding(column));
        Ok(Table { name: name.clone(), columns, is_view: true, ..Table::default() })
    }

    pub async fn tables(&mut self) -> Result<Vec<Table>> {
        self.session.tables().await
    }

    pub async fn sizes(&mut self) -> Result<Vec<(TableName, u64)>> {
        self.session.sizes().await
    }

    /// The server's local time and UTC, in ticks.
    pub async fn clock(&mut self) -> Result<(i64, i64)> {
        super::clock(&mut self.session).await
    }

    /// The greatest rowversion below every open transaction's, if the engine can tell.
    pub async fn settled_rowversion(&mut self) -> Result<Option<u64>> {
        let Some(sql) = self.dialect().active_rowversion() else { return Ok(None) };
        let active = match self.session.server_status(sql).await?.first().and_then(|row| row.0.first()) {
            Some(Value::Bytes(bytes)) => bytes.as_ref().try_into().ok().map(u64::from_be_bytes),
            Some(Value::Int(version)) => Some(version.cast_unsigned()),
            _ => None,
        };
        let active = active.ok_or_else(|| Error::transient("the source gave no active rowversion"))?;
        Ok(Some(active.saturating_sub(1)))
    }

    /// For how many ticks the oldest transaction that this login can see has been open.
    pub async fn oldest_transaction(&mut self) -> Result<i64> {
        let Some(sql) = self.dialect().oldest_transaction() else { return Ok(0) };
        let seconds = self.session.server_status(sql).await?.pop().and_then(|row| row.int(0));
        Ok(seconds.unwrap_or(0).max(0) * time::SECOND)
    }

    /// The greatest value of a column, which is NULL if it has none.
    pub async fn greatest(&mut self, table: &Selection, column: &Column) -> Result<Value<'static>> {
        self.aggregate("MAX", table, column).await
    }

    pub async fn least(&mut self, table: &Selection, column: &Column) -> Result<Value<'static>> {
        self.aggregate("MIN", table, column).await
    }

    async fn aggregate(&mut self, function: &str, table: &Selection, column: &Column) -> Result<Value<'static>> {
        let (sql, columns) = (read::aggregate(self.dialect(), function, table, column), std::slice::from_ref(column));
        // Only a transaction keeps the user's query from writing.
        let is_guarded = table.query.is_some() && !self.session.is_in_transaction();
        if is_guarded {
            self.begin(&[]).await?;
        }
        let batch = self.session.collect(&sql, columns).await?.pop();
        if is_guarded {
            self.end().await?;
        }
        let Some(batch) = batch else { return Ok(Value::Null) };
        Ok(BatchReader::new(columns, &batch)?.value(0, 0).into_owned())
    }

    pub async fn count(&mut self, selection: &Selection) -> Result<u64> {
        Ok(self.session.one(&read::count(self.dialect(), selection)).await?.count(0))
    }

    /// The digests of the selection's buckets. Only for an engine that has [`ReadDialect::hashing`].
    pub async fn digests(&mut self, selection: &Selection) -> Result<Digests> {
        self.session.digests(&read::digests(self.dialect(), selection, None)).await
    }

    /// Says whether the reads of these tables until [`Self::end`] see one snapshot.
    pub async fn begin(&mut self, tables: &[TableName]) -> Result<bool> {
        self.session.begin_snapshot(tables).await
    }

    pub async fn end(&mut self) -> Result<()> {
        self.session.commit().await
    }

    pub async fn read(&mut self, selection: &Selection, out: mpsc::Sender<RecordBatch>) -> Result<()> {
        let done = self.session.read_rows(Rows::all(selection), out).await;
        done.map_err(|error| without_masked_values(error, selection).context(format!("reading {}", selection.table)))
    }

    /// How many zero dates land as NULL, for each column that has any.
    pub async fn zero_dates(&mut self, selection: &Selection) -> Result<Vec<(String, u64)>> {
        let Some((columns, sql)) = read::count_zero_dates(self.dialect(), selection) else { return Ok(Vec::new()) };
        let counts = self.session.one(&sql).await?;
        let named = columns.iter().enumerate().map(|(at, column)| (column.name.clone(), counts.count(at)));
        Ok(named.filter(|(_, count)| *count > 0).collect())
    }

    /// Values of the selection's columns that cut its rows into `parts` ranges of equal size,
    /// however the keys are spread.
    pub async fn boundaries(&mut self, selection: &Selection, parts: u64) -> Result<Vec<Vec<Value<'static>>>> {
        let rows = self.count(selection).await?;
        let mut places: Vec<u64> =
            (1..parts).map(|part| rows.saturating_mul(part) / parts + 1).filter(|place| *place > 1).collect();
        places.dedup();
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        for batch in
            self.session.collect(&read::at_places(self.dialect(), selection, &places), &selection.columns).await?
        {
            let rows = BatchReader::new(&selection.columns, &batch)?;
            found.extend((0..rows.rows()).map(|row| rows.row(row).map(Value::into_owned).collect::<Vec<_>>()));
        }
        found.dedup();
        Ok(found)
    }

    /// All batches of [`Self::read_by_key`].
    pub async fn lookup(
        &mut self,
        selection: &Selection,
        by: &[Column],
        keys: &[Vec<Value<'static>>],
    ) -> Result<Vec<RecordBatch>> {
        batch::collect(|out| self.read_by_key(selection, by, keys, out)).await
    }

    /// Streams the selection's rows whose columns `by` equal one of `keys`.
    pub async fn read_by_key(
        &mut self,
        selection: &Selection,
        by: &[Column],
        keys: &[Vec<Value<'static>>],
        out: mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        let mut by = by.to_vec();
        for column in &mut by {
            // A key that only the target has may be longer than the source's column.
            if let DataType::Text { length, fixed, .. } = &mut column.data_type
                && *fixed
            {
                (*length, *fixed) = (None, false);
            }
        }
        for keys in keys.chunks(keys_per_lookup(&by)) {
            let done =
                self.session.read_rows(Rows { keys: Some((&by, keys)), ..Rows::all(selection) }, out.clone()).await;
            done.map_err(|error| without_masked_values(error, selection))?;
        }
        Ok(())
    }
}
