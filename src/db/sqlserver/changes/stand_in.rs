//! For tests: a server without Change Tracking, whose built-in names are answered from tables.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::mpsc;

pub use crate::db::contract::{Engine, Scratch};
use crate::db::{Batches, Connection, Connector, ReadDialect, Role, Row, Sql};
use crate::model::{Column, Result, Table, TableName};

/// Makes `dbo.t`, and tracks it. Each statement on it is a version.
pub const TRACKED_TABLE: [&str; 4] = [
    "CREATE TABLE dbo.t (id int NOT NULL PRIMARY KEY, v int, twice AS v * 2)",
    "CREATE TABLE dbo.versions (latest bigint, oldest bigint); INSERT INTO dbo.versions VALUES (0, 0)",
    "CREATE TABLE dbo.touched (id int, version bigint)",
    "CREATE TRIGGER track ON dbo.t AFTER INSERT, UPDATE, DELETE AS UPDATE dbo.versions SET latest = latest + 1; \
     INSERT INTO dbo.touched SELECT k.id, v.latest FROM (SELECT id FROM inserted UNION SELECT id FROM deleted) k, dbo.versions v",
];

const ANSWERS: [(&str, &str); 4] = [
    ("sys.partitions", "dbo.partitions"),
    ("CHANGE_TRACKING_CURRENT_VERSION()", "(SELECT latest FROM dbo.versions)"),
    ("CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID(@P1))", "(SELECT oldest FROM dbo.versions WHERE OBJECT_ID(@P1) > 0)"),
    (
        r#"CHANGETABLE(CHANGES "dbo"."t", @P1)"#,
        "(SELECT id, MAX(version) AS SYS_CHANGE_VERSION FROM dbo.touched WHERE version > @P1 GROUP BY id)",
    ),
];

fn answered(sql: &Sql) -> Sql {
    let text = ANSWERS.iter().fold(sql.text.clone(), |text, (name, answer)| text.replace(name, answer));
    Sql { text, ..sql.clone() }
}

pub struct StandIn<T>(pub T);

#[async_trait]
impl Connector for StandIn<Arc<dyn Connector>> {
    fn identity(&self) -> String {
        self.0.identity()
    }

    fn server(&self) -> String {
        self.0.server()
    }

    fn redirected(&self, server: Option<&str>, database: Option<&str>) -> Result<Arc<dyn Connector>> {
        self.0.redirected(server, database)
    }

    async fn connect(&self, role: Role) -> Result<Box<dyn Connection>> {
        Ok(Box::new(StandIn(self.0.connect(role).await?)))
    }
}

#[async_trait]
impl Connection for StandIn<Box<dyn Connection>> {
    fn dialect(&self) -> &'static dyn ReadDialect {
        self.0.dialect()
    }

    fn default_schema(&self) -> &str {
        self.0.default_schema()
    }

    async fn execute(&mut self, sql: &Sql) -> Result<u64> {
        self.0.execute(sql).await
    }

    async fn query(&mut self, sql: &Sql) -> Result<Vec<Row>> {
        self.0.query(&answered(sql)).await
    }

    async fn describe(&mut self, only: Option<&TableName>) -> Result<Vec<Table>> {
        self.0.describe(only).await
    }

    async fn read(&mut self, sql: &Sql, columns: &[Column], out: mpsc::Sender<RecordBatch>) -> Result<()> {
        self.0.read(&answered(sql), columns, out).await
    }

    async fn bulk_load(&mut self, table: &TableName, columns: &[Column], batches: Batches) -> Result<u64> {
        self.0.bulk_load(table, columns, batches).await
    }

    async fn begin(&mut self) -> Result<()> {
        self.0.begin().await
    }

    async fn begin_snapshot(&mut self, _tables: &[TableName]) -> Result<bool> {
        self.0.begin_snapshot(&[]).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.0.commit().await
    }
}
