//! Runs statements on the state tables.

use super::{params, schema};
use crate::db::{Database, Param, Row, Session, Sql};
use crate::model::{Error, Result};

#[derive(Clone)]
pub struct Tables {
    pub(super) target: Database,
}

impl Tables {
    /// `{Tasks}` names a state table and `?` a parameter.
    pub(super) fn sql(&self, text: &str, params: Vec<Param>) -> Sql {
        Sql::template(self.target.dialect, &schema::expand(&self.target, text), params).ignoring_settings()
    }

    pub(super) async fn execute(&self, text: &str, params: Vec<Param>) -> Result<u64> {
        self.target.pool.writer().await?.execute(&self.sql(text, params)).await
    }

    /// Says false if a row with that key exists. Not every engine enforces keys, so unless a second
    /// row does no harm, the text must end in `WHERE NOT EXISTS`.
    pub(super) async fn insert(&self, text: &str, params: Vec<Param>) -> Result<bool> {
        if !self.target.dialect.enforces_keys() {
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
    pub(super) async fn begin_inserts(&self) -> Result<Session> {
        let mut session = self.target.pool.writer().await?;
        session.begin().await?;
        if !self.target.dialect.enforces_keys()
            && session.execute(&self.sql("UPDATE {Version} SET version = version", params![])).await? == 0
        {
            return Err(Error::permanent(format!("{} has lost its row", schema::table("Version")))
                .remedy("Start Lakelift again, which puts it back."));
        }
        Ok(session)
    }

    pub(super) async fn query(&self, text: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        self.target.pool.session().await?.query(&self.sql(text, params)).await
    }

    pub(super) fn now(&self) -> Param {
        Param::time(self.target.now())
    }
}
