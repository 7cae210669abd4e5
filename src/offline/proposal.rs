//! The configuration that `init` prints.

use super::advisor::Advisor;
use super::choose::Choice;
use super::sample::EventSample;
use crate::config::{Config, Field};
use crate::time::{Span, Time};
use crate::{Error, Result};

pub struct Proposal {
    pub brokers: String,
    pub topic: String,
    pub registry: Option<String>,
    needs_login: bool,
    explode: Option<Field>,
    time: Choice,
    needs_zone: bool,
    id: Choice,
    key: Choice,
    amount: Choice,
    watermark_delay: Span,
    allowed_lateness: Span,
}

impl Default for Proposal {
    fn default() -> Proposal {
        let [time, id, key] = ["ts", "event_id", "page"].map(|field| Ok(field.to_owned()));
        Proposal {
            brokers: "127.0.0.1:${KAFKA_PORT:-9092}".into(),
            topic: "events".into(),
            registry: None,
            needs_login: false,
            explode: None,
            time,
            needs_zone: false,
            id,
            key,
            amount: Err("there was no sample".into()),
            watermark_delay: Span::from_seconds(10),
            allowed_lateness: Span::from_seconds(3600),
        }
    }
}

/// A likely name, such as `page`, would pass for a field that the events have.
const BLANK_FIELD: &str = "<field>";
const NO_ZONE: &str = "the sample's times have no offset, so events are dead letters until this names their zone";
const NO_LOGIN: &str = "a login is never printed, so set the registry's `username` and `password`";

impl Proposal {
    pub fn fit(&mut self, records: &[Vec<u8>], now: Time) -> Result<()> {
        let mut sample = EventSample::of(records, None, now);
        if sample.events == 0 {
            return Err(Error::Invalid("the sample has no events; give it JSON Lines, one object a line".into()));
        }
        if let Some((path, exploded)) = sample.of_batches(records, now) {
            (self.explode, sample) = (Some(path), exploded);
        }
        (self.time, self.id, self.key, self.amount) = (sample.time(), sample.id(), sample.key(), sample.amount());
        let Ok(time) = &self.time else { return Ok(()) };
        self.needs_zone = sample.fields[time].needs_zone;

        // How far events are out of order is the same in any zone.
        let in_utc = self.toml().replace("# time_zone = ", "time_zone = ");
        let mut advisor = Advisor::new(Config::parse(&in_utc)?, "events");
        records.iter().for_each(|record| drop(advisor.push(record, now)));
        // A sample may have been sorted, so it can only show that the defaults are too short.
        if let Some(advice) = advisor.finish() {
            self.watermark_delay = self.watermark_delay.max(advice.watermark_delay);
            self.allowed_lateness = self.allowed_lateness.max(advice.allowed_lateness);
        }
        Ok(())
    }

    /// Takes the login out of the registry's URL, so that it is not printed.
    pub fn hide_login(&mut self) {
        if let Some(mut url) =
            self.registry.as_ref().and_then(|url| url::Url::parse(url).ok()).filter(|url| url.password().is_some())
        {
            self.needs_login = url.set_username("").and(url.set_password(None)).is_ok();
            self.registry = Some(url.into());
        }
    }

    pub fn left_open(&self) -> impl Iterator<Item = (&str, &str)> {
        let choices = [("time", &self.time), ("id", &self.id), ("key", &self.key), ("sum", &self.amount)];
        let open = choices.into_iter().filter_map(|(key, choice)| Some((key, choice.as_ref().err()?.as_str())));
        open.chain(self.needs_zone.then_some(("time_zone", NO_ZONE)))
            .chain(self.needs_login.then_some(("password", NO_LOGIN)))
    }

    pub fn toml(&self) -> String {
        let Proposal { watermark_delay, allowed_lateness, .. } = self;
        let quoted = |field: &str| toml::Value::from(field).to_string();
        let left_open = |key: &str, reason: &str, blank: &str| format!("# Left open: {reason}.\n# {key} = \"{blank}\"");
        let setting = |key: &str, choice: &Choice| match choice {
            Ok(field) => format!("{key} = {}", quoted(field)),
            Err(reason) => left_open(key, reason, BLANK_FIELD),
        };
        let (time, id) = (setting("time", &self.time), setting("id", &self.id));
        let (key, sum) = (setting("key", &self.key), setting("total.sum", &self.amount));
        let index = quoted(self.key.as_deref().unwrap_or(BLANK_FIELD));
        let zone = self.needs_zone.then(|| format!("\n{}", left_open("time_zone", NO_ZONE, "UTC")));
        let (zone, brokers, topic) = (zone.unwrap_or_default(), quoted(&self.brokers), quoted(&self.topic));
        let explode = self.explode.as_ref().map_or(String::new(), |path| {
            format!(
                "\n# Each record is a batch, and each element of this list is an event.\nexplode = {}",
                quoted(path.path())
            )
        });
        let login = if self.needs_login { format!("# Left open: {NO_LOGIN}.\n") } else { String::new() };
        let registry = self.registry.as_ref().map(|url| format!("[registry]\nurl = {}\n{login}\n", quoted(url)));
        let registry = registry.unwrap_or_default();
        format!(
            r#"# It names the consumer groups, the output topics, the keyspace and the Redis prefix.
name = "analytics"

[kafka]
brokers = {brokers}

[cassandra]
nodes = ["127.0.0.1:${{CASSANDRA_PORT:-9042}}"]

[redis]
url = "redis://127.0.0.1:${{REDIS_PORT:-6379}}"

{registry}[stream.events]
topics = [{topic}]{explode}
# When each event happened. Without it, the record's timestamp is used.
{time}{zone}
# Names the event's row in a series. Without it, topic, partition and offset do.
{id}
# How long a window waits for stragglers before it is published. `tidemark advise` shows what each choice costs.
watermark_delay = "{watermark_delay}"

# Results go to the topic <name>.results and to Cassandra. Read them with `tidemark query window per_minute`.
[window.per_minute]
tumbling = "1m"
{key}
# For this long after it is published, a late event corrects it. Later ones go to the topic <name>.late.
allowed_lateness = "{allowed_lateness}"

# There are also min, max, mean, distinct, top and quantile.
[window.per_minute.values]
count = "count"
{sum}

# Every event, in Cassandra, in order of time. Read them with `tidemark query series items`.
[series.items]
# Under load, packed items cost Cassandra a tenth of what rows do. Only Tidemark can read them; write "rows" if CQL must.
layout = "packed"
# index = {index}

# A rolling count in Redis. Read it with `tidemark query analyzer recent --at latest`.
[analyzer.recent]
kind = "counter"
{key}
window = "5m""#
        )
    }
}
