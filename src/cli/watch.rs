//! `tidemark watch`.

use std::collections::HashMap;

use base64::Engine;
use serde_json::json;

use super::output::Output;
use crate::Result;
use crate::config::Stream;
use crate::effect::Topic;
use crate::event::{LONE_ELEMENT_HEADER, whole_events};
use crate::kafka::{Broker, ConsumerRecord, OffsetSpec};
use crate::position::{Headers, TopicMetadata};
use crate::query::Queries;
use crate::registry::RecordReader;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OutputTopic {
    /// Corrections, retractions and too-late events
    Late,
    /// Every result record
    Results,
    /// Unusable records
    Dead,
    /// Alerts that are raised and withdrawn
    Alerts,
}

#[derive(clap::Args)]
pub struct Watch {
    topic: OutputTopic,
    /// Begin with the oldest record, not with the next one
    #[arg(long)]
    from_start: bool,
    /// Stop where the topic ends now
    #[arg(long)]
    until_end: bool,
}

impl Watch {
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let topic = match self.topic {
            OutputTopic::Late => Topic::Late,
            OutputTopic::Results => Topic::Results,
            OutputTopic::Dead => Topic::Dead,
            OutputTopic::Alerts => Topic::Alerts,
        };
        let partitions =
            TopicMetadata::all_partitions(&queries.kafka.topics(&[topic.name(&queries.config.name)]).await?);
        let mut reader = queries
            .kafka
            .reader(partitions, if self.from_start { OffsetSpec::Start } else { OffsetSpec::End })
            .await?()?;
        let config = &queries.config;
        let readers = config
            .streams
            .iter()
            .map(|(name, stream)| Ok((name.as_str(), (stream, RecordReader::new(config, stream)?))));
        let (mut readers, mut output) = (readers.collect::<Result<_>>()?, Output::new());
        while !(self.until_end && reader.is_at_end()) {
            reader.read(|_, record| match (self.topic, record.value) {
                (OutputTopic::Dead, _) => output.json("dead", &describe_dead(record, &mut readers)?),
                (_, Some(json)) => output.json_text(json),
                (_, None) => Ok(()),
            })?;
            output.flush()?;
        }
        reader.close();
        Ok(())
    }
}

/// A record that has a schema and fits it is shown as JSON, so that it can be mended and fed like any other.
fn describe_dead(
    record: &ConsumerRecord<'_>,
    readers: &mut HashMap<&str, (&Stream, RecordReader)>,
) -> Result<serde_json::Value> {
    let headers = record.headers.all();
    let header = |name: &str| {
        let (_, value) = headers.iter().rfind(|(found, _)| found.strip_prefix("tidemark.") == Some(name))?;
        Some(String::from_utf8_lossy(value.as_deref()?))
    };
    let number = |name| header(name).and_then(|text| text.parse::<i64>().ok());
    let (mut key, mut value) = (record.key.map(<[u8]>::to_vec), record.value.map(<[u8]>::to_vec));
    if let Some((stream, reader)) = header("stream").and_then(|stream| readers.get_mut(&*stream)) {
        key = key.map(|key| reader.key(&key, &headers)).transpose()?;
        if let Some(value) = value.as_mut().filter(|_| header("element").is_none())
            && let Ok(json) = reader.value(value, &headers)?
        {
            // An element that was mended once goes back as it came, with no list.
            let explode = stream.explode.as_ref().filter(|_| headers.last_value(LONE_ELEMENT_HEADER).is_some());
            let lone = explode.and_then(|path| whole_events(&json, Some(path)).ok()?.pop());
            *value = lone.map_or(json, String::into_bytes);
        }
    }
    let mut line = json!({
        "reason": header("reason"),
        "stream": header("stream"),
        "source": { "topic": header("topic"), "partition": number("partition"), "offset": number("offset") },
        "key": key.as_deref().map(String::from_utf8_lossy),
        "value": value.as_deref().map(String::from_utf8_lossy),
    });
    if let Some(bytes) = record.value.filter(|bytes| str::from_utf8(bytes).is_err() || Some(*bytes) != value.as_deref())
    {
        line["value_base64"] = base64::engine::general_purpose::STANDARD.encode(bytes).into();
    }
    if let Some(element) = number("element") {
        line["source"]["element"] = element.into();
    }
    if header("truncated").is_some() {
        line["truncated"] = true.into();
    }
    Ok(line)
}
