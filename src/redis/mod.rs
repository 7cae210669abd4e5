//! One analyzer's connection to the Redis server that holds its keys, found anew after any failure.
//!
//! All of an analyzer's keys are in one slot, so a cluster's redirection or a sentinel's answer is all the routing
//! that it needs.

mod failure;
mod script;
mod server;

pub use script::Script;

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, InfoDict, IntoConnectionInfo,
    Pipeline, RedisError,
};
use tokio::sync::Mutex;

use crate::failure::{Failure, Service, UNRESOLVED};
use crate::{Error, Result, config};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Redis {
    settings: config::Redis,
    prefix: String,
    service: Service,
    connection: Mutex<Option<(MultiplexedConnection, Arc<str>)>>,
}

async fn connect(server: ConnectionInfo) -> Result<MultiplexedConnection, Failure> {
    // A failed look-up has no error kind of its own, so it is told apart by being made first.
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = server.addr() {
        let found = tokio::time::timeout(TIMEOUT, tokio::net::lookup_host((host.as_str(), *port))).await;
        if !matches!(found, Ok(Ok(_))) {
            return Err(UNRESOLVED.into());
        }
    }
    let settings =
        AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
    let client = Client::open(server.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    Ok(client.get_multiplexed_async_connection_with_config(&settings).await?)
}

/// The same credentials and encryption, at another address.
fn elsewhere(server: ConnectionInfo, new_host: String, new_port: u16) -> ConnectionInfo {
    let mut address = server.addr().clone();
    match &mut address {
        ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host, new_port),
        _ => address = ConnectionAddr::Tcp(new_host, new_port),
    }
    server.set_addr(address)
}

impl Redis {
    pub fn new(settings: &config::Redis, prefix: &str) -> Redis {
        let service = Service::new("Redis", settings.address());
        // A wrong password has a code of its own here, so an ambiguous refusal is worth waiting out from the start.
        service.trust_settings();
        Redis { settings: settings.clone(), prefix: prefix.to_owned(), service, connection: Mutex::default() }
    }

    /// Also returns the server's run id, which cannot change while the connection lasts.
    async fn connection(&self) -> Result<(MultiplexedConnection, Arc<str>)> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let attempts = self.settings.entry_points().iter().map(|url| Box::pin(self.locate(url.expose())));
        let (mut connection, _) = futures::future::select_ok(attempts).await.map_err(|error| self.failed(error))?;
        let info: InfoDict =
            redis::cmd("INFO").arg("server").query_async(&mut connection).await.map_err(|error| self.failed(error))?;
        Ok(slot.insert((connection, info.get::<String>("run_id").unwrap_or_default().into())).clone())
    }

    async fn locate(&self, url: &str) -> Result<MultiplexedConnection, Failure> {
        let entry = url.into_connection_info()?;
        let mut connection = connect(entry.clone()).await?;
        if let Some(master) = &self.settings.master {
            let found: Option<(String, u16)> =
                redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(&mut connection).await?;
            let (host, port) = found.ok_or_else(|| {
                Failure::Ambiguous(format!("the sentinel knows no master named {master:?}; check `master` in [redis]"))
            })?;
            return connect(elsewhere(self.settings.url[0].expose().into_connection_info()?, host, port)).await;
        }
        // On a cluster, keys with and without this ending are in one slot only if the prefix has a hash tag.
        match Cmd::exists(&[format!("{}:", self.prefix), format!("{}:.", self.prefix)])
            .exec_async(&mut connection)
            .await
        {
            Err(error) => match error.redirect_node().and_then(|(address, _)| address.rsplit_once(':')) {
                Some((host, port)) if error.code() == Some("MOVED") => {
                    connect(elsewhere(entry, host.into(), port.parse().unwrap_or(0))).await
                }
                _ => Err(error.into()),
            },
            Ok(()) => Ok(connection),
        }
    }

    fn failed(&self, failure: impl Into<Failure>) -> Error {
        self.service.error(failure.into())
    }

    /// The next request finds the server anew.
    pub async fn disconnect(&self) {
        self.connection.lock().await.take();
    }

    /// Neither a timeout nor a demoted master closes a connection by itself.
    async fn checked<T>(&self, outcome: Result<T, RedisError>) -> Result<T> {
        if outcome.is_err() {
            self.disconnect().await;
        }
        outcome.map_err(|error| self.failed(error))
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.checked(command.query_async(&mut self.connection().await?.0).await).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<Vec<T>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        self.checked(commands.query_async(&mut self.connection().await?.0).await).await
    }

    /// `call` must come from [`Script::call`].
    pub(super) async fn run<T: FromRedisValue>(&self, script: &Script, mut call: Cmd) -> Result<T> {
        let (mut connection, server) = self.connection().await?;
        let mut outcome = call.arg(&*server).query_async(&mut connection).await;
        if outcome.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
            self.checked(redis::cmd("SCRIPT").arg("LOAD").arg(&script.source).exec_async(&mut connection).await)
                .await?;
            outcome = call.query_async(&mut connection).await;
        }
        self.checked(outcome).await
    }

    pub async fn check(&self) -> Result<String> {
        let info: InfoDict = self.command(&redis::cmd("INFO")).await?;
        server::judge(&info)
            .map_err(|rejection| Error::Refused(format!("Redis at {} {rejection}", self.settings.address())))?;
        Ok(server::version(&info))
    }
}
