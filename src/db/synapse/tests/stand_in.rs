//! Stands in for a pool, below Lakelift's Synapse session. It notes each statement and fails the
//! test on a form that a pool lacks. With a server, it has that run the statement, and plays the
//! parts that only a pool has: `WITH (DISTRIBUTION ...)`, `COPY INTO`, and its own catalog views.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tokio::sync::mpsc;

use crate::db::sql::tests::assert_parses;
use crate::db::sqlserver::Settings;
use crate::db::synapse::connection::Session;
use crate::db::{Batches, Connection, Connector, Database, Param, ReadDialect, Role, Row, Sql};
use crate::lock;
use crate::model::batch::BatchReader;
use crate::model::manifest::Shape;
use crate::model::{Column, Result, Table, TableName, Value};

/// What a test's dialect puts before a path of this machine.
pub const STORAGE: &str = "https://lake.dfs.core.windows.net";
const PLACEMENT: &str = " WITH (DISTRIBUTION = ";
pub const HASHED: &str = "dbo.hashed_columns";

/// The statement without the clause that sqlparser and SQL Server lack.
fn unplaced(text: &str) -> &str {
    text.rsplit_once(PLACEMENT).map_or(text, |(start, _)| start)
}

/// sqlparser knows neither `COPY INTO`, `UPDATE STATISTICS` nor this `KILL`.
fn is_pools_own(text: &str) -> bool {
    ["COPY INTO ", "UPDATE STATISTICS ", "KILL "].iter().any(|start| text.starts_with(start))
}

pub fn assert_allowed(text: &str) {
    let lacking = ["TABLE IF EXISTS", "OR ALTER", "TRUNCATE", "PRIMARY KEY", "ROWCOUNT", " OUTPUT ", " AS t ", " xml"];
    assert!(!lacking.iter().any(|words| text.contains(words)), "a pool lacks this: {text}");
    assert!(text.split_once(" VALUES (").is_none_or(|(_, values)| !values.contains('(')), "not one plain row: {text}");
    assert!(!text.starts_with("CREATE TABLE") || text.contains(PLACEMENT), "a columnstore by default: {text}");
    assert!(!text.contains("COLUMNSTORE") || !text.contains("(max)"), "too long for a columnstore: {text}");
    if !is_pools_own(text) {
        assert_parses(unplaced(text));
    }
}

#[derive(Clone)]
pub struct StandIn {
    pub dialect: &'static dyn ReadDialect,
    pub url: Option<String>,
    /// The row for a query with these words in it. With no server, other queries find nothing.
    pub answers: Vec<(&'static str, Vec<Value<'static>>)>,
    /// `COPY INTO` turns empty text into NULL.
    pub lossy: bool,
    pub log: Arc<Mutex<Vec<Sql>>>,
}

impl StandIn {
    pub fn new(dialect: &'static dyn ReadDialect, url: Option<String>) -> Self {
        let answers = vec![("sys.databases", vec!["pool".into(), Value::Bool(true)])];
        let clock = url.is_none().then(|| ("SYSDATETIME", vec![Value::Timestamp(0); 2]));
        Self { dialect, answers: answers.into_iter().chain(clock).collect(), url, lossy: false, log: Arc::default() }
    }

    pub async fn target(&self) -> Database {
        Database::open(Arc::new(self.clone()), Duration::from_secs(300)).await.unwrap()
    }

    /// The statements since the last call.
    pub fn sent(&self) -> Vec<Sql> {
        std::mem::take(&mut lock(&self.log))
    }
}

#[async_trait]
impl Connector for StandIn {
    fn identity(&self) -> String {
        self.server()
    }

    fn server(&self) -> String {
        "pool".to_owned()
    }

    fn redirected(&self, _: Option<&str>, _: Option<&str>) -> Result<Arc<dyn Connector>> {
        Ok(Arc::new(self.clone()))
    }

    async fn connect(&self, role: Role) -> Result<Box<dyn Connection>> {
        let server: Option<Box<dyn Connection>> = match &self.url {
            Some(url) => Some(Box::new(Settings::parse(url)?.open(Role::Target).await?.distributed(self.dialect))),
            None => None,
        };
        Session::start(
            Box::new(Wire { pool: self.clone(), server, in_transaction: false, copied_text: Vec::new() }),
            role,
        )
        .await
    }
}

struct Wire {
    pool: StandIn,
    server: Option<Box<dyn Connection>>,
    in_transaction: bool,
    /// The text columns of the last temporary table.
    copied_text: Vec<String>,
}

impl Wire {
    fn note(&self, sql: &Sql) {
        assert_allowed(&sql.text);
        let defines = ["CREATE ", "DROP ", "ALTER ", "STATISTICS"].iter().any(|word| sql.text.contains(word));
        assert!(!self.in_transaction || !defines, "DDL in a transaction: {}", sql.text);
        lock(&self.pool.log).push(sql.clone());
    }
}

async fn copy(server: &mut dyn Connection, text: &str, lossy: bool) -> Result<u64> {
    let table = text.split(' ').nth(2).unwrap();
    for path in text.split('\'').filter_map(|url| url.strip_prefix(STORAGE)) {
        let file = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap();
        let shape: Shape = serde_json::from_str(&file.schema().metadata()["lakelift"]).unwrap();
        assert!(file.schema().fields().iter().all(|field| !field.data_type().is_temporal()), "{path} has times");
        for batch in file.build().unwrap() {
            let batch = BatchReader::new(&shape.columns, &batch?)?;
            for row in 0..batch.rows() {
                let mut sql = Sql::default();
                let values = crate::db::sql::list(batch.row(row).zip(&shape.columns), |(value, column)| {
                    let value = if lossy && value == "".into() { Value::Null } else { value.into_owned() };
                    sql.bind(server.dialect(), Param { value, data_type: column.data_type })
                });
                server.execute(&Sql { text: format!("INSERT INTO {table} SELECT {values}"), ..sql }).await?;
            }
        }
    }
    Ok(0)
}

#[async_trait]
impl Connection for Wire {
    fn dialect(&self) -> &'static dyn ReadDialect {
        self.pool.dialect
    }

    fn default_schema(&self) -> &str {
        "dbo"
    }

    async fn execute(&mut self, sql: &Sql) -> Result<u64> {
        self.note(sql);
        let Some(server) = &mut self.server else { return Ok(1) };
        if sql.text.starts_with("CREATE TABLE #") {
            let words: Vec<&str> = sql.text.split([' ', '(']).collect();
            self.copied_text =
                words.windows(2).filter(|pair| pair[1] == "nvarchar").map(|pair| pair[0].into()).collect();
        }
        if sql.text.starts_with("COPY INTO") {
            return copy(server.as_mut(), &sql.text, self.pool.lossy).await;
        } else if is_pools_own(&sql.text) {
            return Ok(0);
        }
        let changed = server.execute(&Sql { text: unplaced(&sql.text).to_owned(), ..sql.clone() }).await?;
        if let Some((_, rest)) = sql.text.split_once("HASH(\"") {
            let (table, column) = (sql.text.split(' ').nth(2).unwrap(), rest.split('"').next().unwrap());
            let found = format!("FROM sys.columns WHERE object_id = OBJECT_ID('{table}') AND name = '{column}'");
            server.execute(&format!("INSERT INTO {HASHED} SELECT object_id, column_id, 1 {found}").into()).await?;
        }
        Ok(changed)
    }

    async fn query(&mut self, sql: &Sql) -> Result<Vec<Row>> {
        self.note(sql);
        let answer = self.pool.answers.iter().find(|(words, _)| sql.text.contains(words));
        match (answer, &mut self.server) {
            // Babelfish has neither policies nor masks.
            (None, _) if sql.text.contains("sys.security_") || sql.text.contains("sys.masked_") => Ok(Vec::new()),
            (None, _) if sql.text.contains("'VIEW DEFINITION'") => Ok(vec![Row(vec!["dbo".into(), Value::Int(1)])]),
            (None, Some(server)) => {
                let mut text = sql.text.replace("sys.pdw_column_distribution_properties", HASHED);
                // Babelfish would count the bytes of UTF-8.
                for name in &self.copied_text {
                    text =
                        text.replace(&format!("CAST(DATALENGTH({name})"), &format!("CAST(2 * LEN({name} + N'.') - 2"));
                }
                server.query(&Sql { text, ..sql.clone() }).await
            }
            _ => Ok(Vec::from_iter(answer.map(|(_, row)| Row(row.clone())))),
        }
    }

    async fn describe(&mut self, _: Option<&TableName>) -> Result<Vec<Table>> {
        panic!("SQL Server's catalog queries use views that a pool lacks")
    }

    async fn read(&mut self, sql: &Sql, columns: &[Column], out: mpsc::Sender<RecordBatch>) -> Result<()> {
        self.note(sql);
        self.server.as_mut().unwrap().read(sql, columns, out).await
    }

    async fn bulk_load(&mut self, table: &TableName, columns: &[Column], batches: Batches) -> Result<u64> {
        lock(&self.pool.log).push(format!("INSERT BULK {table}").into());
        self.server.as_mut().unwrap().bulk_load(table, columns, batches).await
    }

    async fn begin(&mut self) -> Result<()> {
        assert!(!std::mem::replace(&mut self.in_transaction, true), "a pool has no nested transactions");
        self.execute(&"BEGIN TRANSACTION".into()).await.map(drop)
    }

    async fn begin_snapshot(&mut self, _tables: &[TableName]) -> Result<bool> {
        panic!("a pool has no SNAPSHOT isolation")
    }

    async fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.execute(&"COMMIT TRANSACTION".into()).await.map(drop)
    }
}
