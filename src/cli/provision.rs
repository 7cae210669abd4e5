//! `tidemark provision`: what an administrator must create and grant, where the worker may not create anything.

use super::output::Output;
use crate::cassandra::TablePlan;
use crate::config::DEFAULT_PUBLISHERS;
use crate::effect::Topic;
use crate::kafka::TopicPlan;
use crate::{Config, Result};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Service {
    Kafka,
    Cassandra,
    Redis,
}

#[derive(clap::Args)]
pub struct Provision {
    /// Only this one, so that the output can be piped to a shell, cqlsh or redis-cli
    service: Option<Service>,
    /// The worker's user name in each service
    #[arg(long, default_value = "tidemark")]
    user: String,
    /// Copies of each topic and of the keyspace
    #[arg(long, default_value_t = 3)]
    replicas: u8,
}

fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Provision {
    pub fn run(self, config: &Config) -> Result<()> {
        let mut output = Output::new();
        for (service, title, lines) in [
            (Service::Kafka, "# Kafka, in a shell", self.kafka(config)),
            (Service::Cassandra, "-- Cassandra, in cqlsh", self.cassandra(config)),
            (Service::Redis, "# Redis, in redis-cli", self.redis(config)),
        ] {
            if self.service.is_none() && !lines.is_empty() {
                output.say(&format!("{title}\n{}\n", lines.join("\n")))?;
            } else if self.service == Some(service) {
                output.say(&lines.join("\n"))?;
            }
        }
        output.flush()
    }

    fn kafka(&self, config: &Config) -> Vec<String> {
        let server = format!("--bootstrap-server {}", shell_quoted(&config.kafka.brokers.join(",")));
        let create = |TopicPlan { name, partitions, settings }| {
            let (replicas, in_sync) = (self.replicas, self.replicas.saturating_sub(1).max(1));
            let settings: String = settings.iter().map(|(name, value)| format!(" --config {name}={value}")).collect();
            format!(
                "kafka-topics.sh {server} --create --if-not-exists --topic {name} --partitions {} --replication-factor {replicas} \
                 --config min.insync.replicas={in_sync}{settings}",
                partitions.unwrap_or(1)
            )
        };
        let grant = |operations: &[&str], resource: String| {
            let operations: String = operations.iter().map(|operation| format!(" --operation {operation}")).collect();
            format!(
                "kafka-acls.sh {server} --add --allow-principal {}{operations} {resource}",
                shell_quoted(&format!("User:{}", self.user))
            )
        };
        let own = |kind: &str| format!("--resource-pattern-type prefixed --{kind} {}.", config.name);
        let inputs = config
            .streams
            .values()
            .flat_map(|stream| &stream.topics)
            .map(|topic| grant(&["Read", "DescribeConfigs"], format!("--topic {topic}")));
        let grants = [
            grant(&["Read", "Write", "DescribeConfigs"], own("topic")),
            grant(&["Delete"], format!("--topic {}", Topic::Partials(0).name(&config.name))),
            grant(&["Read"], own("group")),
            grant(&["Write"], own("transactional-id")),
        ];
        let claims = config.streams.values().filter(|stream| stream.dedupe.is_some()).map(|stream| {
            grant(&["Delete"], format!("--topic {}", Topic::Claims(0).of_stream(&config.name, &stream.name)))
        });
        let has_ttl = config.windows.values().any(|window| window.ttl.is_some());
        let ttl = has_ttl.then(|| grant(&["AlterConfigs"], format!("--topic {}", Topic::Results.name(&config.name))));
        // A topic that exists keeps its partitions, so the worker adds those that it lacks.
        let raise = (config.worker.publishers > DEFAULT_PUBLISHERS)
            .then(|| grant(&["Alter"], format!("--topic {}", Topic::Partials(0).name(&config.name))));
        let topics = TopicPlan::own(config).into_iter().map(create);
        topics.chain(inputs).chain(grants).chain(claims).chain(ttl).chain(raise).collect()
    }

    fn cassandra(&self, config: &Config) -> Vec<String> {
        if !config.uses_cassandra() {
            return Vec::new();
        }
        let (keyspace, replicas, user) = (config.keyspace(), self.replicas, self.user.replace('\'', "''"));
        let create = format!(
            "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" WITH replication = {{'class': 'NetworkTopologyStrategy', 'replication_factor': {replicas}}};"
        );
        let tables = TablePlan::all(config).into_iter().map(|table| table.cql(&keyspace) + ";");
        let grants = ["SELECT", "MODIFY"].map(|right| format!("GRANT {right} ON KEYSPACE \"{keyspace}\" TO '{user}';"));
        [create].into_iter().chain(tables).chain(grants).collect()
    }

    fn redis(&self, config: &Config) -> Vec<String> {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let pattern = |prefix: &str| {
            prefix
                .chars()
                .flat_map(|letter| "*?[]\\".contains(letter).then_some('\\').into_iter().chain([letter]))
                .collect::<String>()
        };
        let keys: Vec<_> =
            config.analyzers.values().map(|analyzer| quoted(&format!("~{}:*", pattern(&analyzer.prefix)))).collect();
        let rights = "+@read +@write +@scripting +@connection -@dangerous +info +time";
        config
            .uses_redis()
            .then(|| format!("ACL SETUSER {} on {} {rights}", quoted(&self.user), keys.join(" ")))
            .into_iter()
            .collect()
    }
}
