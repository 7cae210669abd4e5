//! `tidemark watch`.

use base64::Engine;
use serde_json::json;

use super::output::Output;
use crate::Result;
use crate::effect::Topic;
use crate::kafka::{Broker, ConsumerRecord, OffsetSpec};
use crate::position::TopicMetadata;
use crate::query::Queries;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OutputTopic {
    /// Corrections, retractions and too-late events
    Late,
    /// Every result record
    Results,
    /// Unusable records
    Dead,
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
        };
        let partitions =
            TopicMetadata::all_partitions(&queries.kafka.topics(&[topic.name(&queries.config.name)]).await?);
        let mut reader = queries
            .kafka
            .reader(partitions, if self.from_start { OffsetSpec::Start } else { OffsetSpec::End })
            .await?()?;
        let mut output = Output::new();
        while !(self.until_end && reader.is_at_end()) {
            reader.read(|_, record| match (self.topic, record.value) {
                (OutputTopic::Dead, _) => output.json("dead", &describe_dead(record)),
                (_, Some(json)) => output.json_text(json),
                (_, None) => Ok(()),
            })?;
            output.flush()?;
        }
        reader.close();
        Ok(())
    }
}

fn describe_dead(record: &ConsumerRecord<'_>) -> serde_json::Value {
    let headers = (record.headers)();
    let header = |name: &str| {
        let (_, value) = headers.iter().rfind(|(found, _)| found.strip_prefix("tidemark.") == Some(name))?;
        Some(String::from_utf8_lossy(value.as_deref()?))
    };
    let number = |name| header(name).and_then(|text| text.parse::<i64>().ok());
    let mut line = json!({
        "reason": header("reason"),
        "stream": header("stream"),
        "source": { "topic": header("topic"), "partition": number("partition"), "offset": number("offset") },
        "key": record.key.map(String::from_utf8_lossy),
        "value": record.value.map(String::from_utf8_lossy),
    });
    if let Some(bytes) = record.value.filter(|bytes| str::from_utf8(bytes).is_err()) {
        line["value_base64"] = base64::engine::general_purpose::STANDARD.encode(bytes).into();
    }
    if let Some(element) = number("element") {
        line["source"]["element"] = element.into();
    }
    if header("truncated").is_some() {
        line["truncated"] = true.into();
    }
    line
}
