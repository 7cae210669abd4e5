//! How late a stream's newest records came, and the newest of what was left out. Both are read from Kafka on request,
//! so ingest pays nothing for them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Queries;
use crate::Result;
use crate::effect::Topic;
use crate::ingest::Record;
use crate::kafka::{ConsumerRecord, blocking};
use crate::offline::{ArrivalReport, Arrivals};
use crate::registry::RecordReader;
use crate::time::Time;

const SAMPLE_OFFSETS: i64 = 10_000;
const MAX_READ_BYTES: usize = 16 << 20;
/// The late topic has corrections too, among which the too-late events must be found.
const LATE_OFFSETS: i64 = 5000;
const DEAD_OFFSETS: i64 = 500;
const EXAMPLES_OF_A_REASON: usize = 3;
const EXAMPLE_BYTES: usize = 500;

#[derive(Serialize)]
pub struct LeftOut {
    too_late: Vec<Example>,
    dead: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    /// The subject is a window, or a dead letter's reason.
    subject: String,
    /// A dead letter says what is wrong with it.
    message: Option<String>,
    /// This is when the record was written.
    at: Option<Time>,
    /// The source is the record's topic, partition and offset in the input.
    source: String,
    /// Only a too-late event has a time, and the watermark that it met.
    time: Option<Time>,
    watermark: Option<Time>,
    text: String,
    is_cut: bool,
}

#[derive(Deserialize)]
struct TooLateRecord<'a> {
    window: String,
    time: Time,
    watermark: Time,
    source: Value,
    #[serde(borrow)]
    event: &'a RawValue,
}

impl Example {
    fn new(subject: String, source: String, record: &ConsumerRecord<'_>, bytes: &[u8]) -> Example {
        let (text, is_cut) = (&bytes[..bytes.len().min(EXAMPLE_BYTES)], bytes.len() > EXAMPLE_BYTES);
        let text = String::from_utf8_lossy(text).into_owned();
        Example { subject, message: None, at: record.timestamp, source, time: None, watermark: None, text, is_cut }
    }

    fn of_too_late(record: &ConsumerRecord<'_>) -> Option<Example> {
        let json = record.value.filter(|json| json.starts_with(br#"{"kind":"too_late","#))?;
        let TooLateRecord { window, time, watermark, source, event } = serde_json::from_slice(json).ok()?;
        let source = format!("{}:{}:{}", source["topic"].as_str()?, source["partition"], source["offset"]);
        let example = Example::new(window, source, record, event.get().as_bytes());
        Some(Example { time: Some(time), watermark: Some(watermark), ..example })
    }

    fn of_dead(record: &ConsumerRecord<'_>, stream: &str) -> Option<Example> {
        let header =
            |name| Some(String::from_utf8_lossy(&record.headers.last_value(&format!("tidemark.{name}"))?).into_owned());
        header("stream").filter(|own| own == stream)?;
        let source = [header("topic")?, header("partition")?, header("offset")?].join(":");
        let example = Example::new(header("code")?, source, record, record.value.unwrap_or_default());
        Some(Example { message: header("reason"), ..example })
    }
}

fn while_within(bytes: &mut usize, record: &ConsumerRecord<'_>) -> ControlFlow<()> {
    *bytes += record.value.map_or(0, <[u8]>::len);
    if *bytes < MAX_READ_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

impl Queries {
    pub async fn lateness(&self, stream: &str) -> Result<ArrivalReport> {
        let (config, stream) = (self.config.clone(), self.config.stream(Some(stream))?.clone());
        let open = self.kafka.tail(&stream.topics, SAMPLE_OFFSETS).await?;
        blocking(move || {
            let (mut arrivals, mut decoder) = (Arrivals::new(&config, &stream), RecordReader::new(&config, &stream)?);
            let (mut bytes, mut outcome, now) = (0, Ok(()), Time::now());
            open()?.read_all(|partition, record| {
                let ConsumerRecord { offset, timestamp, key, value, headers, .. } = *record;
                outcome = decoder.value(value.unwrap_or_default(), headers).map(|json| {
                    let record = Record { offset, timestamp, key, value: json.as_deref().ok(), headers };
                    arrivals.push(partition, &record, now);
                });
                if outcome.is_ok() { while_within(&mut bytes, record) } else { ControlFlow::Break(()) }
            })?;
            outcome.map(|()| arrivals.finish())
        })
        .await
    }

    pub async fn left_out(&self, stream: &str) -> Result<LeftOut> {
        let stream = self.config.stream(Some(stream))?;
        let windows = Vec::from_iter(self.config.windows_of(stream).map(|window| window.name.clone()));
        let (name, is_own) = (stream.name.clone(), move |example: &Example| windows.contains(&example.subject));
        let (too_late, dead) = tokio::try_join!(
            self.examples(Topic::Late, LATE_OFFSETS, move |record| Example::of_too_late(record).filter(&is_own)),
            self.examples(Topic::Dead, DEAD_OFFSETS, move |record| Example::of_dead(record, &name)),
        )?;
        Ok(LeftOut { too_late, dead })
    }

    /// Returns the newest few of each subject, newest first.
    async fn examples(
        &self,
        topic: Topic,
        offsets: i64,
        example: impl Fn(&ConsumerRecord<'_>) -> Option<Example> + Send + 'static,
    ) -> Result<Vec<Example>> {
        let open = self.kafka.tail(&[topic.name(&self.config.name)], offsets).await?;
        blocking(move || {
            let (mut groups, mut bytes) = (BTreeMap::<String, Vec<Example>>::new(), 0);
            open()?.read_all(|_, record| {
                if let Some(example) = example(record) {
                    let group = groups.entry(example.subject.clone()).or_default();
                    group.insert(group.partition_point(|known| known.at > example.at), example);
                    group.truncate(EXAMPLES_OF_A_REASON);
                }
                while_within(&mut bytes, record)
            })?;
            Ok(groups.into_values().flatten().collect())
        })
        .await
    }
}
