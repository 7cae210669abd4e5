//! `[kafka]`, `[cassandra]`, `[redis]`, `[http]` and `[worker]`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::source::{Form, one_or_more};

/// Properties that the promises rest on, with their aliases.
const RESERVED_PROPERTIES: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "transactional.id",
];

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
    #[serde(deserialize_with = "properties")]
    pub properties: BTreeMap<String, Secret>,
}

impl Default for Kafka {
    fn default() -> Kafka {
        Kafka { brokers: vec!["127.0.0.1:9092".into()], properties: BTreeMap::new() }
    }
}

fn properties<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Secret>, D::Error> {
    let properties = BTreeMap::<String, Secret>::deserialize(from)?;
    for (name, value) in &properties {
        if RESERVED_PROPERTIES.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
            return Err(D::Error::custom(format!("Tidemark sets {name:?} itself, to keep its guarantees; remove it")));
        }
        if let Err(rdkafka::error::KafkaError::ClientConfig(_, cause, ..)) =
            rdkafka::ClientConfig::new().set(name, value.expose()).create_native_config()
        {
            return Err(D::Error::custom(format!("the Kafka client refuses {name:?}: {cause}")));
        }
    }
    Ok(properties)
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
    Everywhere(std::num::NonZeroU8),
    ByDatacenter(BTreeMap<String, u8>),
}

/// Only levels at which a read sees every acknowledged write.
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

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Redis {
    #[serde(deserialize_with = "redis_url")]
    pub url: Secret,
}

impl Default for Redis {
    fn default() -> Redis {
        Redis { url: Secret("redis://127.0.0.1:6379".into()) }
    }
}

fn redis_url<'de, D: Deserializer<'de>>(from: D) -> Result<Secret, D::Error> {
    let url = Secret::deserialize(from)?;
    match redis::Client::open(url.expose()) {
        Ok(_) => Ok(url),
        Err(_) => Err(D::Error::custom("expected a URL such as \"redis://user:password@127.0.0.1:6379/0\"")),
    }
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
    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    address.map(Some).ok_or_else(|| D::Error::custom(format!("{text:?} is not an address such as \"127.0.0.1:9464\"")))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    /// The memory that one worker's open windows may take.
    pub state_budget: bytesize::ByteSize,
}

impl Default for Worker {
    fn default() -> Worker {
        Worker { state_budget: bytesize::ByteSize::gib(1) }
    }
}
