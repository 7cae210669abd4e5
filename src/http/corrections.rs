//! Follows the late topic for `/v1/live`. In a flood it skips ahead, so that watching never costs the worker much.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::value::RawValue;
use tokio::sync::broadcast::Sender;

use super::live::{GAP, frame};
use crate::Result;
use crate::effect::Topic;
use crate::kafka::{Broker, OffsetSpec, Reader, blocking};
use crate::position::TopicMetadata;
use crate::query::Queries;

const GATHER_FOR: Duration = Duration::from_millis(100);
const PAUSE_AFTER_GAP: Duration = Duration::from_secs(2);
/// More than this in a second is a flood. It is about 3,000 corrections.
const MAX_BYTES_A_SECOND: usize = 512 << 10;

pub async fn follow(queries: Arc<Queries>, to: Sender<Bytes>) {
    loop {
        // The status tells the listeners of a Kafka that is down.
        if let Err(error) = follow_until_gap(&queries, to.clone()).await {
            tracing::debug!("cannot follow the corrections: {error}");
        }
        tokio::time::sleep(PAUSE_AFTER_GAP).await;
    }
}

async fn follow_until_gap(queries: &Queries, to: Sender<Bytes>) -> Result<()> {
    let topics = queries.kafka.topics(&[Topic::Late.name(&queries.config.name)]).await?;
    let open = queries.kafka.reader(TopicMetadata::all_partitions(&topics), OffsetSpec::End).await?;
    // Results are stored before they are sent, so a query from now on finds all that this reader starts after.
    to.send(GAP).ok();
    blocking(move || pass_on(open()?, &to)).await
}

fn pass_on(mut reader: Reader, to: &Sender<Bytes>) -> Result<()> {
    let (mut second_began, mut bytes) = (Instant::now(), 0);
    while to.receiver_count() > 0 && bytes <= MAX_BYTES_A_SECOND {
        if second_began.elapsed() >= Duration::from_secs(1) {
            (second_began, bytes) = (Instant::now(), 0);
        }
        let (began, mut records) = (Instant::now(), Vec::new());
        while began.elapsed() < GATHER_FOR && bytes <= MAX_BYTES_A_SECOND {
            reader.read(|_, record| {
                bytes += record.value.map_or(0, <[u8]>::len);
                records.extend(record.value.filter(|_| bytes <= MAX_BYTES_A_SECOND).and_then(as_correction));
                Ok(())
            })?;
        }
        if !records.is_empty() {
            to.send(frame("corrections", format_args!("[{}]", records.join(",")))).ok();
        }
    }
    Ok(())
}

/// Another program can write to the topic too, and a line break would end the event.
fn as_correction(value: &[u8]) -> Option<String> {
    let is_one = [br#"{"kind":"correction""#, br#"{"kind":"retraction""#].iter().any(|start| value.starts_with(*start));
    let json = serde_json::from_slice::<&RawValue>(is_one.then_some(value)?).ok()?;
    Some(json.get().replace(['\n', '\r'], " "))
}
