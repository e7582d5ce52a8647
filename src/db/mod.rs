//! All SQL and all drivers.

mod blockers;
mod checkup;
#[cfg(test)]
pub mod contract;
mod copy;
mod database;
mod dialect;
mod digests;
mod driver;
mod engines;
mod hashing;
mod kept_catalog;
mod keywords;
mod large_rows;
mod pool;
mod probe;
pub mod sample;
mod source;
pub mod sql;
mod switch;
mod tls;
mod trial;

pub use blockers::Blocked;
pub use checkup::{Checkup, Question};
pub use copy::{Copier, CopySource, Shipment};
pub use database::{Database, control_table};
pub use dialect::{NewTable, Purpose, ReadDialect, Right, WriteDialect};
pub use driver::{
    Batches, Connection, Connector, Role, reader_gone, script_ends_transaction, session_name, source_only,
};
pub use engines::connector;
pub use hashing::HashDialect;
pub use pool::{Pool, Session};
pub use source::{Reader, Source, keys_per_lookup};
pub use sql::{Param, Row, Sql};
pub use sqlserver::changes;
pub use switch::SwitchDialect;
pub use trial::Trial;

use crate::model::{Error, Result};

/// The server's local time and UTC, in ticks.
async fn clock(session: &mut Session) -> Result<(i64, i64)> {
    let row = session.server_status(session.dialect().clock()).await?.pop().unwrap_or_default();
    row.time(0).zip(row.time(1)).ok_or_else(|| Error::permanent("the server's clock gave no time"))
}

mod mysql;
#[cfg_attr(not(feature = "odbc"), path = "odbc/absent.rs")]
mod odbc;
mod postgres;
#[cfg(test)]
mod source_checks;
mod sqlite;
mod sqlserver;
mod synapse;
