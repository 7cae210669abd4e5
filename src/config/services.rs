//! `[kafka]`, `[cassandra]`, `[redis]`, `[http]` and `[worker]`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU8;
use std::path::PathBuf;

use redis::IntoConnectionInfo;
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::source::{Form, one_or_more};

/// Text that no message or debug print shows.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Secret, D::Error> {
        Ok(Secret(match Form::<IgnoredAny>::deserialize(from)? {
            Form::Text(text) => text,
            Form::Integer(number) => number.to_string(),
            Form::Boolean(flag) => flag.to_string(),
            Form::Float(_) | Form::Long(_) => {
                return Err(D::Error::custom(
                    "expected a string; quote the value, and its key too if that holds a dot",
                ));
            }
        }))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    #[serde(deserialize_with = "one_or_more")]
    pub brokers: Vec<String>,
    #[serde(deserialize_with = "super::kafka_properties::deserialize")]
    pub properties: BTreeMap<String, Secret>,
}

impl Default for Kafka {
    fn default() -> Kafka {
        Kafka { brokers: vec!["127.0.0.1:9092".into()], properties: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cassandra {
    #[serde(deserialize_with = "one_or_more")]
    pub nodes: Vec<String>,
    pub keyspace: Option<String>,
    pub replication: Option<Replication>,
    pub consistency: Consistency,
    pub datacenter: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    #[serde(deserialize_with = "tls")]
    pub tls: Option<Tls>,
    /// A bucket goes on in further partitions before one reaches this size.
    #[serde(deserialize_with = "partition_size")]
    pub partition_size: bytesize::ByteSize,
}

fn partition_size<'de, D: Deserializer<'de>>(from: D) -> Result<bytesize::ByteSize, D::Error> {
    let size = bytesize::ByteSize::deserialize(from)?;
    let allowed = bytesize::ByteSize::kib(16)..=bytesize::ByteSize::gib(1);
    allowed.contains(&size).then_some(size).ok_or_else(|| D::Error::custom("`partition_size` goes from 16KiB to 1GiB"))
}

impl Default for Cassandra {
    fn default() -> Cassandra {
        Cassandra {
            nodes: vec!["127.0.0.1:9042".into()],
            keyspace: None,
            replication: None,
            consistency: Consistency::LocalQuorum,
            datacenter: None,
            username: None,
            password: None,
            tls: None,
            partition_size: bytesize::ByteSize::mib(100),
        }
    }
}

/// Copies of each row in a new keyspace.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a number of replicas, or one for each datacenter, such as { east = 3, west = 3 }"
)]
pub enum Replication {
    Everywhere(NonZeroU8),
    ByDatacenter(BTreeMap<String, u8>),
}

/// These are the levels at which a read sees every acknowledged write.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    #[serde(alias = "LOCAL_QUORUM")]
    LocalQuorum,
    #[serde(alias = "QUORUM")]
    Quorum,
    #[serde(alias = "ALL")]
    All,
}

/// PEM files. With no `ca_file`, the system's authorities are trusted.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

pub(super) fn tls<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Tls>, D::Error> {
    match Form::<Tls>::deserialize(from)? {
        Form::Boolean(wanted) => Ok(wanted.then(Tls::default)),
        Form::Long(tls) if tls.cert_file.is_some() == tls.key_file.is_some() => Ok(Some(tls)),
        _ => Err(D::Error::custom(
            "`tls` is true, or a table with `ca_file` and, for a client certificate, `cert_file` and `key_file`",
        )),
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Redis {
    /// Several are the nodes of a cluster. With sentinels, it gives only the master's credentials and database.
    #[serde(deserialize_with = "redis_urls")]
    pub url: Vec<Secret>,
    pub cluster: bool,
    #[serde(deserialize_with = "redis_urls")]
    pub sentinels: Vec<Secret>,
    pub master: Option<String>,
}

impl Default for Redis {
    fn default() -> Redis {
        Redis {
            url: vec![Secret("redis://127.0.0.1:6379".into())],
            cluster: false,
            sentinels: Vec::new(),
            master: None,
        }
    }
}

impl Redis {
    pub fn entry_points(&self) -> &[Secret] {
        if self.sentinels.is_empty() { &self.url } else { &self.sentinels }
    }

    /// The address has no credentials, so it may be printed.
    pub fn address(&self) -> String {
        let servers = self.entry_points().iter().filter_map(|url| url.expose().into_connection_info().ok());
        servers.map(|server| server.addr().to_string()).collect::<Vec<_>>().join(",")
    }
}

fn redis_urls<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Secret>, D::Error> {
    let urls: Vec<Secret> = one_or_more(from)?;
    if urls.iter().any(|url| url.expose().into_connection_info().is_err()) {
        return Err(D::Error::custom(
            "expected a URL such as \"redis://user:password@127.0.0.1:6379/0\", or rediss:// for TLS",
        ));
    }
    Ok(urls)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    #[serde(deserialize_with = "listen")]
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
}

fn listen<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = String::deserialize(from)?;
    // `${LISTEN:-}` gives an empty text.
    if text.is_empty() {
        return Ok(None);
    }
    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    address.map(Some).ok_or_else(|| D::Error::custom(format!("{text:?} is not an address such as \"127.0.0.1:9464\"")))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    /// The memory that one worker's open windows may take.
    pub state_budget: bytesize::ByteSize,
    /// State beyond the budget is kept in this folder.
    pub scratch: PathBuf,
    /// How many consumers each stage runs. Each keeps about two cores busy.
    pub consumers: Option<NonZeroU8>,
    /// The internal topic has at least this many partitions, and a new window is spread over this many.
    #[serde(deserialize_with = "super::publishers::count")]
    pub publishers: u32,
}

impl Default for Worker {
    fn default() -> Worker {
        Worker {
            state_budget: bytesize::ByteSize::gib(1),
            scratch: "/var/tmp/tidemark".into(),
            consumers: None,
            publishers: super::DEFAULT_PUBLISHERS,
        }
    }
}
