//! Trimming the internal topic. It only frees disk, so a broker that cannot do it holds nothing up.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaError;

use super::Cluster;
use super::client::{REQUEST_TIMEOUT, partition_list};
use crate::Result;
use crate::failure::Failure;
use crate::position::{Offset, Partition};

/// A try can cost a timeout and a warning, and a later trim covers all that was left.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct TrimFailure(Mutex<Option<Instant>>);

impl TrimFailure {
    fn is_recent(&self) -> bool {
        self.0.lock().expect("no holder panics").is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILURE)
    }

    fn note(&self) {
        *self.0.lock().expect("no holder panics") = Some(Instant::now());
    }
}

impl Cluster {
    pub(super) async fn trim_if_possible(&self, partition: &Partition, offset: Offset) -> Result<()> {
        if self.trim_failure.is_recent() {
            return Ok(());
        }
        let (admin, options) = self.admin()?;
        let options = options.request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT));
        let trimmed = admin.delete_records(&partition_list([(partition, rdkafka::Offset::Offset(offset.0))]), &options);
        if let Err(error) = trimmed.await.and_then(|list| list.elements().iter().try_for_each(|entry| entry.error())) {
            self.trim_failure.note();
            tracing::warn!("the topic {} is not being trimmed, so it grows: {}", partition.topic, explain(error));
        }
        Ok(())
    }
}

fn explain(error: KafkaError) -> String {
    match error.into() {
        Failure::Lasting(_) => "the broker does not offer DeleteRecords, or denies it to this user; \
                                grant Delete on the topic, or bound it with retention.bytes"
            .into(),
        Failure::Passing(cause) | Failure::Stale(cause) | Failure::Ambiguous(cause) => {
            format!("when asking Kafka to delete records, {cause}")
        }
    }
}
