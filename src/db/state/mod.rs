//! The state store: run log, watermarks, epochs and leases, in the target, for every engine.
//!
//! Apart from recording a run and applying a load, each change is one statement that commits by
//! itself, so that a worker that freezes holds no lock that others need.

mod checks;
mod dispatch;
mod leases;
mod overview;
mod overview_changes;
mod parts;
mod prune;
mod runs;
mod schema;
mod streams;
mod targets;
mod tasks;

pub use dispatch::OtherTarget;
pub use leases::Lease;
pub use overview::{CheckEntry, LoadEntry, Moment, RunEntry, Runs};
pub use overview_changes::{Activity, StreamEntry};
pub use parts::Part;
pub use runs::{NewTask, Run};
pub use streams::{Commit, Output, Pass, Stream, Tally};
pub use targets::{Completion, Epoch, Loaded};
pub use tasks::Task;

use super::{Param, Row, Session, Sql, Target};
use crate::model::{Error, Result};

/// A list of [`Param`]s from values of mixed types.
macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::db::Param::from($value)),*] };
}
use params;

#[derive(Clone)]
pub struct State {
    target: Target,
}

impl State {
    /// Creates the state tables if they are missing.
    pub async fn open(target: &Target) -> Result<Self> {
        schema::prepare(target).await.map_err(|error| error.context("the state tables in the schema meta"))?;
        Ok(Self { target: target.clone() })
    }

    /// For commands that change nothing.
    pub async fn open_existing(target: &Target) -> Result<Option<Self>> {
        Ok(schema::version(target).await?.map(|_| Self { target: target.clone() }))
    }

    /// `{Tasks}` names a state table and `?` a parameter.
    fn sql(&self, text: &str, params: Vec<Param>) -> Sql {
        Sql::template(self.target.dialect(), &schema::expand(&self.target, text), params)
    }

    async fn execute(&self, text: &str, params: Vec<Param>) -> Result<u64> {
        self.target.pool.writer().await?.execute(&self.sql(text, params)).await
    }

    /// Says false if a row with that key exists. Not every engine enforces keys, so unless a second
    /// row does no harm, the text must end in `WHERE NOT EXISTS`.
    async fn insert(&self, text: &str, params: Vec<Param>) -> Result<bool> {
        if !self.target.dialect().enforces_keys() {
            let mut session = self.begin_inserts().await?;
            let inserted = session.execute(&self.sql(text, params)).await? > 0;
            return session.commit().await.map(|()| inserted);
        }
        match self.execute(text, params).await {
            Err(error) if error.conflict => Ok(false),
            done => done.map(|rows| rows > 0),
        }
    }

    /// Begins a transaction in which two workers cannot both add the same key. Where no primary
    /// key sees to that, they take turns by locking the version's row.
    async fn begin_inserts(&self) -> Result<Session> {
        let mut session = self.target.pool.writer().await?;
        session.begin().await?;
        if !self.target.dialect().enforces_keys()
            && session.execute(&self.sql("UPDATE {Version} SET version = version", params![])).await? == 0
        {
            return Err(Error::permanent(format!("{} has lost its row", schema::table("Version")))
                .remedy("Start Lakelift again, which puts it back."));
        }
        Ok(session)
    }

    async fn query(&self, text: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        self.target.pool.session().await?.query(&self.sql(text, params)).await
    }

    fn now(&self) -> Param {
        Param::time(self.target.now())
    }
}
