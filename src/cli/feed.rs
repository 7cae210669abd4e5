//! `tidemark feed`.

use super::input::Source;
use crate::config::{Field, Stream};
use crate::event::{FieldExtractor, MAX_EVENT_BYTES, Slot, whole_events};
use crate::kafka::TopicPlan;
use crate::query::Queries;
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Feed {
    #[command(flatten)]
    source: Source,
    /// The field to use as each record's key, which keeps its events on one partition
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
}

impl Feed {
    /// A line that is no usable event is sent all the same, and the worker makes it a dead letter.
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let stream = queries.config.stream(self.source.stream.as_deref())?;
        let (topic, mut extractor) = (&stream.topics[0], FieldExtractor::of_stream(stream));
        let key =
            self.key.map(Field::try_from).transpose().map_err(Error::Invalid)?.map(|field| extractor.want(&field));
        let lines = self.source.open(true)?;
        queries.kafka.create_topics(&[TopicPlan::input(topic)]).await?;
        let max_bytes = queries.kafka.record_limit(topic).await?.saturating_sub(1024).min(MAX_EVENT_BYTES);
        let (sender, mut sent) = (queries.kafka.sender()?, 0_u64);
        let outcome = lines.each(|line| {
            let key = key.and_then(|slot| key_of(line.text, stream, slot, &mut extractor));
            if line.text.len() + key.as_ref().map_or(0, String::len) > max_bytes {
                return Err(Error::Refused(format!(
                    "line {} is larger than the {max_bytes} bytes that an event in {topic} can have; the lines before it were sent",
                    line.number
                )));
            }
            sent += 1;
            sender.send(topic, key.as_deref().map(str::as_bytes), line.text)
        });
        sender.drain().and(outcome)?;
        tracing::info!("sent {sent} records to {topic}");
        Ok(())
    }
}

/// A record of many events has the key of its first.
fn key_of(record: &[u8], stream: &Stream, slot: Slot, extractor: &mut FieldExtractor) -> Option<String> {
    let event = whole_events(record, stream.explode.as_ref()).ok()?.into_iter().next()?;
    Some(extractor.pick(&event, None).ok()?.get(slot)?.name().ok()?.into_owned())
}
