//! The `properties` of `[kafka]`, which go to librdkafka.

use std::collections::BTreeMap;

use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::services::{Kafka, Secret};

/// The promises rest on these.
const RESERVED: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "group.protocol.type",
    "isolation.level",
    "partition.assignment.strategy",
    "partitioner",
    "test.mock.num.brokers",
    "transactional.id",
];

/// Each of librdkafka's second names, with the one that Tidemark uses.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

/// The client takes its settings in no fixed order, so under two names either value could win.
fn usual_name(name: &str) -> &str {
    // The client also takes a topic's properties with this prefix. A few others begin with it by themselves.
    let is_global = ["topic.metadata.refresh.", "topic.metadata.propagation.", "topic.blacklist"];
    let is_global = is_global.iter().any(|start| name.starts_with(start));
    let name = name.strip_prefix("topic.").filter(|_| !is_global).unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

impl Kafka {
    /// The user's properties that a complaint of the client mentions, under any of their names.
    pub(crate) fn properties_named_in(&self, complaint: &str) -> Vec<&str> {
        let words = complaint.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.');
        let named: Vec<_> = words.map(|word| usual_name(word.trim_end_matches('.'))).collect();
        self.properties.keys().map(String::as_str).filter(|name| named.contains(name)).collect()
    }
}

fn check(name: &str, value: &Secret) -> Result<(), String> {
    if RESERVED.contains(&usual_name(name)) {
        return Err(format!("Tidemark sets {name:?} itself, to keep its guarantees; remove it"));
    }
    let cause = match rdkafka::ClientConfig::new().set(name, value.expose()).create_native_config() {
        Ok(_) => return Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => "it has no such property",
        Err(_) => "it does not take this value, or this build lacks the feature",
    };
    Err(format!("the Kafka client refuses {name:?}: {cause}; librdkafka's CONFIGURATION.md lists what it takes"))
}

/// Gives each property under its usual name.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Secret>, D::Error> {
    let mut properties = BTreeMap::new();
    for (name, value) in BTreeMap::<String, Secret>::deserialize(from)? {
        check(&name, &value).map_err(D::Error::custom)?;
        let usual = usual_name(&name);
        if properties.insert(usual.to_owned(), value).is_some() {
            return Err(D::Error::custom(format!("the property {usual:?} is set under two of its names; keep one")));
        }
    }
    Ok(properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let table: toml::Table = text.parse().unwrap();
        deserialize(table).map(|found| found.into_keys().collect()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_reserved_property_is_refused_under_every_name() {
        for name in ["acks", "request.required.acks", "metadata.broker.list", "auto.commit.enable", "auto.offset.reset"]
        {
            for prefix in ["", "topic."] {
                assert!(
                    read(&format!("'{prefix}{name}' = 1")).unwrap_err().contains("to keep its guarantees"),
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn any_other_goes_by_one_name_so_that_it_replaces_the_default() {
        let names = read("'topic.compression.codec' = 'none'\n'topic.metadata.refresh.interval.ms' = 5");
        assert_eq!(names.unwrap(), ["compression.type", "topic.metadata.refresh.interval.ms"]);
        assert!(read("'linger.ms' = 1\n'queue.buffering.max.ms' = 2").unwrap_err().contains("two of its names"));
    }
}
