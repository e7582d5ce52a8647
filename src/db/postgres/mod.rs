//! PostgreSQL 12 and later, with binary `COPY` both ways.

mod address;
mod catalog;
mod checkup;
mod connection;
mod copy;
mod dialect;
mod digest;
mod errors;
pub(super) mod facts;
mod names;
mod numeric;
mod options;
mod rights;
pub(super) mod snapshot;
mod socket;
mod tables;
#[cfg(test)]
mod tests;
mod types;
mod widen;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::address::{Address, Settings};
#[cfg(feature = "odbc")]
pub(super) use self::connection::SETTINGS;
use self::connection::Session;
use super::{Connection, Connector, Role, tls};
use crate::model::{Error, Result};

struct Server {
    address: Address,
    settings: Settings,
    tls: MakeRustlsConnect,
    /// TLS has failed where plain text is allowed, so later connections skip the handshake.
    plain: AtomicBool,
}

pub fn connector(text: &str) -> Result<Arc<dyn Connector>> {
    Server::at(Address::parse(text)?)
}

impl Server {
    fn at(address: Address) -> Result<Arc<dyn Connector>> {
        let settings = address.settings()?;
        let config = tls::client_config(settings.check, settings.roots.as_deref());
        let mut config = config.map_err(|error| error.context("sslrootcert"))?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Arc::new(Self { address, settings, tls: MakeRustlsConnect::new(config), plain: AtomicBool::new(false) }))
    }

    async fn open(&self) -> Result<Session, tokio_postgres::Error> {
        let mut config = self.settings.config.clone();
        if !self.plain.load(Ordering::Relaxed) {
            match Session::open(&config, self.tls.clone()).await {
                Err(error) if config.get_ssl_mode() == SslMode::Prefer && errors::is_tls(&error) => {}
                other => return other,
            }
        }
        let session = Session::open(config.ssl_mode(SslMode::Disable), self.tls.clone()).await;
        self.plain.store(session.is_ok(), Ordering::Relaxed);
        session
    }
}

#[async_trait]
impl Connector for Server {
    fn identity(&self) -> String {
        let (host, port) = self.settings.endpoint();
        let config = &self.settings.config;
        format!("postgres://{host}:{port}/{}", config.get_dbname().or(config.get_user()).unwrap_or_default())
    }

    fn server(&self) -> String {
        match self.settings.endpoint() {
            (host, address::DEFAULT_PORT) => host,
            (host, port) => format!("{host},{port}"),
        }
    }

    fn redirected(&self, server: Option<&str>, database: Option<&str>) -> Result<Arc<dyn Connector>> {
        let server = server.filter(|server| !server.eq_ignore_ascii_case(&self.server()));
        Self::at(self.address.redirected(server, database)?)
    }

    async fn connect(&self, _role: Role) -> Result<Box<dyn Connection>> {
        // The driver's own timeout covers the socket, but not a server that accepts and stays silent.
        let session = match tokio::time::timeout(self.settings.sign_in_timeout(), self.open()).await {
            Ok(session) => session.map_err(Error::from),
            Err(_) => Err(Error::transient("the server did not answer in time").remedy(errors::CHECK_ADDRESS)),
        };
        Ok(Box::new(session.map_err(|error| error.context(self.identity()))?))
    }
}
