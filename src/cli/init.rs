//! `tidemark init`: a commented configuration, with fields and a watermark proposed from sample events.

use std::collections::HashSet;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde_json::Value;

use super::input::Source;
use super::output::Output;
use crate::config::TimeSettings;
use crate::event::read_time;
use crate::position::Offset;
use crate::stage::Advisor;
use crate::time::{Span, Time};
use crate::{Config, Error, Result};

const MOST_SAMPLE_BYTES: usize = 16 << 20;
const MOST_FIELDS: usize = 500;
const MOST_DEPTH: usize = 4;

#[derive(clap::Args)]
pub struct Init {
    /// Sample events as JSON Lines, or - for standard input
    file: Option<PathBuf>,
}

struct Proposal {
    time: Option<String>,
    needs_zone: bool,
    id: Option<String>,
    key: Option<String>,
    amount: Option<String>,
    watermark_delay: Span,
    allowed_lateness: Span,
}

/// What one field held in the sample.
#[derive(Default)]
struct Seen {
    count: usize,
    distinct: HashSet<String>,
    numbers: usize,
    texts: usize,
    times: usize,
    local_times: usize,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let (watermark_delay, allowed_lateness) = (Span::from_seconds(10), Span::from_seconds(3600));
        let [time, id, key] = ["ts", "event_id", "page"].map(|field| Some(field.to_owned()));
        let mut proposal =
            Proposal { time, needs_zone: false, id, key, amount: None, watermark_delay, allowed_lateness };
        if let Some(file) = self.file {
            let (mut sample, mut bytes) = (Vec::new(), 0);
            Source { file, stream: None }.open(true)?.each(|line| {
                bytes += line.text.len();
                sample.extend((bytes <= MOST_SAMPLE_BYTES).then(|| line.text.to_vec()));
                Ok(())
            })?;
            proposal.fit(&sample)?;
        }
        let mut output = Output::new();
        output.say(&proposal.toml())?;
        output.flush()
    }
}

fn survey(path: &str, value: &Value, depth: usize, fields: &mut IndexMap<String, Seen>) {
    match value {
        Value::Object(members) if depth < MOST_DEPTH => {
            members.iter().for_each(|(name, value)| {
                survey(&if depth == 0 { name.clone() } else { format!("{path}.{name}") }, value, depth + 1, fields)
            });
        }
        // A name that could not be written back as it is, is passed over.
        _ if path.is_empty() || path.contains("${") || path.contains(char::is_control) => {}
        Value::String(_) | Value::Number(_) if fields.len() < MOST_FIELDS || fields.contains_key(path) => {
            let (seen, text) = (
                fields.entry(path.to_owned()).or_default(),
                value.as_str().map_or_else(|| value.to_string(), Into::into),
            );
            let is_time = |zone| {
                read_time(&text, &TimeSettings { zone, ..TimeSettings::default() })
                    .is_ok_and(|time| time < Time::now() + Span::DAY)
            };
            seen.count += 1;
            seen.times += usize::from(is_time(None));
            seen.local_times += usize::from(is_time(Some(jiff::tz::TimeZone::UTC)));
            *if text.parse::<f64>().is_ok() { &mut seen.numbers } else { &mut seen.texts } += 1;
            seen.distinct.insert(text);
        }
        _ => {}
    }
}

impl Proposal {
    fn fit(&mut self, sample: &[Vec<u8>]) -> Result<()> {
        let (mut fields, mut events) = (IndexMap::new(), 0);
        for event in
            sample.iter().filter_map(|line| serde_json::from_slice::<Value>(line).ok()).filter(Value::is_object)
        {
            survey("", &event, 0, &mut fields);
            events += 1;
        }
        if events == 0 {
            return Err(Error::Invalid("the sample has no events; give it JSON Lines, one object a line".into()));
        }
        let mostly = |count: usize| count * 10 >= events * 9;
        // The first field that fits and has a telling name, or else the first that fits.
        let choose = |hints: &[&str], fits: &dyn Fn(&Seen) -> bool| {
            let fitting = || fields.iter().filter(|(_, seen)| fits(seen)).map(|(name, _)| name);
            hints
                .iter()
                .find_map(|hint| fitting().find(|name| name.to_lowercase().contains(hint)))
                .or(fitting().next())
                .cloned()
        };
        self.time = choose(&["event", "time", "ts", "_at", "date"], &|seen| mostly(seen.local_times));
        self.needs_zone = self.time.as_ref().is_some_and(|time| fields[time].times < fields[time].local_times);
        self.id = choose(&["id"], &|seen| seen.distinct.len() == events && !mostly(seen.local_times))
            .filter(|name| name.to_lowercase().contains("id"));
        let is_group = |seen: &Seen| {
            mostly(seen.texts) && seen.local_times == 0 && (2..=events.div_ceil(2)).contains(&seen.distinct.len())
        };
        self.key = choose(&["page", "path", "endpoint", "url", "device", "type"], &is_group);
        let is_amount = |seen: &Seen| {
            seen.numbers == seen.count && mostly(seen.numbers) && seen.local_times == 0 && seen.distinct.len() < events
        };
        self.amount = choose(&["amount", "bytes", "price", "size", "total"], &is_amount);

        if self.time.is_some() {
            let mut advisor = Advisor::new(Config::parse(&self.toml())?, "events");
            (0..).zip(sample).for_each(|(offset, event)| drop(advisor.push(Offset(offset), event, Time::now())));
            if let Some(advice) = advisor.finish() {
                (self.watermark_delay, self.allowed_lateness) = (advice.watermark_delay, advice.allowed_lateness);
            }
        }
        Ok(())
    }

    fn toml(&self) -> String {
        let Proposal { watermark_delay, allowed_lateness, .. } = self;
        let setting = |key: &str, field: &Option<String>, example: &str| match field {
            Some(field) => format!("{key} = {}", toml::Value::from(field.as_str())),
            None => format!("# {key} = \"{example}\""),
        };
        let (time, id, key, index) = (
            setting("time", &self.time, "ts"),
            setting("id", &self.id, "event_id"),
            setting("key", &self.key, "page"),
            setting("index", &self.key, "page"),
        );
        let sum = setting("total.sum", &self.amount, "bytes");
        let zone = if self.needs_zone {
            "\n# The sample's times have no offset. Set this to the zone that they are in.\ntime_zone = \"UTC\""
        } else {
            ""
        };
        format!(
            r#"# It names the consumer groups, the output topics, the keyspace and the Redis prefix.
name = "analytics"

[kafka]
brokers = "127.0.0.1:${{KAFKA_PORT:-9092}}"

[cassandra]
nodes = ["127.0.0.1:${{CASSANDRA_PORT:-9042}}"]

[redis]
url = "redis://127.0.0.1:${{REDIS_PORT:-6379}}"

[stream.events]
topics = ["events"]
# When each event happened. Without it, the record's timestamp is used.
{time}{zone}
# Names the event's row in a series. Without it, topic, partition and offset do.
{id}
# How long a window waits for stragglers before it is published. `tidemark advise` shows what each choice costs.
watermark_delay = "{watermark_delay}"

# Results go to the topic analytics.results and to Cassandra. Read them with `tidemark query window per_minute`.
[window.per_minute]
tumbling = "1m"
{key}
# For this long after it is published, a late event corrects it. Later ones go to the topic analytics.late.
allowed_lateness = "{allowed_lateness}"

# There are also min, max, mean, distinct, top and quantile.
[window.per_minute.values]
count = "count"
{sum}

# Every event, in Cassandra, in order of time. Read them with `tidemark query series items`.
[series.items]
# One bucket of one index value should stay under 100 MiB.
bucket = "1h"
# {index}

# A rolling count in Redis. Read it with `tidemark query analyzer recent --at latest`.
[analyzer.recent]
kind = "counter"
{key}
window = "5m""#,
            index = index.trim_start_matches("# ")
        )
    }
}
