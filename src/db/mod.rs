//! All SQL and all drivers.

pub mod changes;
#[cfg(test)]
mod contract;
mod dialect;
mod driver;
mod engines;
mod pool;
mod probe;
pub mod sample;
mod source;
pub mod sql;
pub mod state;
mod target;
mod tls;

pub use dialect::{Dialect, NewTable, Purpose, Right};
pub use driver::{Batches, Connection, Connector, Role, reader_gone, session_name, source_only};
pub use engines::connector;
use pool::{Pool, Session};
pub use source::{Reader, Source, keys_per_lookup};
pub use sql::{Param, Row, Sql};
pub use target::{Copier, Feed, Folding, Input, Job, Shelf, Shipment, Target, control_table, work_table};

use crate::model::{Error, Result};

/// The server's local time and UTC, in ticks.
async fn clock(session: &mut Session) -> Result<(i64, i64)> {
    let row = session.one(&session.dialect().clock().into()).await?;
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
