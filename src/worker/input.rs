//! What the three stages that read a stream's input have in common: lookups, schemas and verdicts, all beside the reading.

use std::sync::{Arc, Mutex};

use tokio_util::task::AbortOnDropHandle;

use super::background::take_if_finished;
use super::backoff::Backoff;
use super::health::Activity;
use super::lookup::{LookupReply, LookupRequest, Reader};
use super::schemas::SchemaFetch;
use super::services::{Services, TargetTable};
use super::verdicts::VerdictFeed;
use crate::cassandra::TableName;
use crate::config::Config;
use crate::effect::{Layout, RejectedEvent};
use crate::ingest::{FlowControl, Ingest, Record};
use crate::kafka::ConsumerRecord;
use crate::position::Offset;
use crate::time::Time;
use crate::{Error, Result};

/// A fetch has room for a usual batch from each of eight partitions.
pub const FETCH_BYTES: usize = (8 << 20) + (64 << 10);

pub struct Input {
    pub services: Arc<Services>,
    pub ingest: Ingest,
    pub flow: FlowControl,
    pub request: LookupRequest,
    pub verdicts: Option<VerdictFeed>,
    lookup: Option<AbortOnDropHandle<Result<LookupReply>>>,
    schemas: SchemaFetch,
    /// This is for the lookups. It outlasts a task, so that an outage which ends one is still logged as over.
    backoff: Arc<Mutex<Backoff>>,
}

impl Input {
    pub fn new(
        services: &Arc<Services>,
        mut ingest: Ingest,
        request: LookupRequest,
        backoff: &Arc<Mutex<Backoff>>,
    ) -> Input {
        ingest.limit_late_records(services.limits.late_bytes);
        let known = services.registry.iter().flat_map(|registry| registry.known());
        ingest.learn_schemas(known.map(|(id, schema)| (id, Ok(schema))), services.now());
        Input {
            services: services.clone(),
            flow: FlowControl::new(request.partitions.len()),
            ingest,
            request,
            verdicts: None,
            lookup: None,
            schemas: SchemaFetch::default(),
            backoff: backoff.clone(),
        }
    }

    /// Takes in what has arrived. Returns the lookup that has ended, and starts the next if it is due.
    pub fn tend(&mut self, now: Time) -> Result<Option<LookupReply>> {
        if self.schemas.tend(&mut self.ingest, &self.services)? {
            self.flow.rewind();
        }
        if let Some(verdicts) = &mut self.verdicts {
            verdicts.pass_on(&mut self.ingest)?;
        }
        match take_if_finished(&mut self.lookup) {
            Some(Ok(reply)) => {
                self.request.journal_end = Some(reply.journal_end);
                self.backoff.lock().expect("no holder panics").succeeded();
                self.services.metrics.succeeded("Kafka");
                return Ok(Some(reply));
            }
            Some(Err(error @ Error::Unavailable { .. })) => {
                self.backoff.lock().expect("no holder panics").failed(&error, &self.services.metrics);
                self.ingest.note_ends(None, now);
            }
            Some(Err(error)) => return Err(error),
            None => {}
        }
        if self.lookup.is_none() && self.flow.start_lookup(&self.request.stream, now) {
            self.request.needs_others = self.ingest.needs_other_checkpoints();
            self.request.needs_publisher_lag = self.flow.has_backlog();
            let (services, request) = (self.services.clone(), self.request.clone());
            self.lookup = Some(AbortOnDropHandle::new(tokio::spawn(async move { request.send(&services).await })));
        }
        Ok(None)
    }

    pub fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        let offsets = self.flow.take_seek(&self.ingest)?;
        tracing::debug!("holding back {} partitions", offsets.iter().filter(|offset| offset.is_none()).count());
        Some(offsets)
    }

    /// Whether the record at this offset has all the verdicts that it will get.
    #[inline]
    pub fn may_take(&mut self, index: usize, offset: Offset) -> bool {
        let Some((feed, verdicts)) = self.verdicts.as_mut().zip(self.ingest.sources[index].verdicts.as_ref()) else {
            return true;
        };
        let is_settled = verdicts.is_settled(offset);
        feed.is_awaited |= !is_settled;
        is_settled
    }

    #[inline]
    pub fn has_lost_verdict(&self, index: usize, offset: Offset) -> bool {
        self.ingest.sources[index].verdicts.as_ref().is_some_and(|verdicts| verdicts.is_lost(offset))
    }

    #[inline(always)]
    pub fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, now: Time) -> Vec<RejectedEvent> {
        let ConsumerRecord { offset, timestamp, key, value, headers, .. } = *record;
        self.ingest.accept(index, &Record { offset, timestamp, key, value, headers }, now)
    }

    pub fn waits_for(&self) -> Option<Activity> {
        let downstream = (!self.flow.wants_records()).then_some(Activity::WaitingForPublishers);
        downstream.or(self.schemas.is_waiting().then_some(Activity::WaitingForRegistry))
    }

    /// Ends once Cassandra has acknowledged the rows so far. `config` is the one that the ingest was made with.
    pub fn store_rows(&mut self, config: &Config) -> impl Future<Output = Result<()>> + use<> {
        let series = config.series_of(&self.request.stream).map(|series| TargetTable {
            table: TableName::series(&series.name),
            layout: Layout::of_series(series),
            identity: None,
            is_backfill: matches!(self.request.reader, Reader::Backfill),
        });
        self.services.clone().store_rows(series.zip(self.ingest.take_rows()).collect())
    }
}
