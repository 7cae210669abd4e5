//! One shared connection to Redis, made anew after any failure.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, InfoDict, IntoConnectionInfo, Pipeline, RedisError,
};
use tokio::sync::Mutex;

use super::kind::Script;
use crate::config::Config;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Redis {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Redis {
    pub fn new(config: &Config) -> Result<Redis> {
        let info = config.redis.url.expose().into_connection_info();
        let client =
            info.and_then(|info| Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))));
        let client = client.map_err(|_| Error::Invalid("the `url` of [redis] is not a Redis URL".into()))?;
        Ok(Redis { client, connection: Mutex::default() })
    }

    pub fn address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let settings =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let connection = self.client.get_multiplexed_async_connection_with_config(&settings).await;
        Ok(slot.insert(connection.map_err(|error| self.explain(&error))?).clone())
    }

    fn explain(&self, error: &RedisError) -> Error {
        if error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
        {
            return Error::Refused(format!(
                "Redis at {} refused the user or the password; check the `url` of [redis]: {error}",
                self.address()
            ));
        }
        Error::unavailable("Redis", &self.address(), error)
    }

    /// Neither a timeout nor a demoted master closes a connection by itself.
    async fn checked<T>(&self, outcome: Result<T, RedisError>) -> Result<T> {
        if outcome.is_err() {
            self.connection.lock().await.take();
        }
        outcome.map_err(|error| self.explain(&error))
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.checked(command.query_async(&mut self.connection().await?).await).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<Vec<T>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        self.checked(commands.query_async(&mut self.connection().await?).await).await
    }

    /// `call` must come from [`Script::call`].
    pub(super) async fn run<T: FromRedisValue>(&self, script: &Script, call: &Cmd) -> Result<T> {
        let mut connection = self.connection().await?;
        match call.query_async(&mut connection).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                self.command::<()>(redis::cmd("SCRIPT").arg("LOAD").arg(&script.source)).await?;
                self.command(call).await
            }
            outcome => self.checked(outcome).await,
        }
    }

    /// Refuses a server that could not keep the promises, and returns its version.
    pub async fn check(&self) -> Result<String> {
        let info: InfoDict = self.command(&redis::cmd("INFO")).await?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let (version, policy, address) = (field("redis_version"), field("maxmemory_policy"), self.address());
        if version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 7) {
            return Err(Error::Refused(format!("Redis at {address} is version {version}; upgrade it to 7.0 or later")));
        }
        if info.get::<u64>("maxmemory").is_some_and(|limit| limit > 0) && !["", "noeviction"].contains(&policy.as_str())
        {
            return Err(Error::Refused(format!(
                "Redis at {address} evicts keys ({policy}), which would lower counts in silence; set maxmemory-policy to noeviction"
            )));
        }
        Ok(version)
    }
}
