//! Keeps a fetch under way at each leader, for as long as there is room for what it brings.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use kafka_protocol::messages::fetch_request::FetchTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::access::{Access, Address};
use super::client::{Client, Leaders};
use super::connection::text;
use super::cursor::Cursor;
use super::fault::{Fault, Outcome, code_of};
use super::records::FetchedRecords;
use crate::failure::SEE_DEBUG_LOG;
use crate::kafka::client::{REQUEST_TIMEOUT, Settings};
use crate::kafka::fetch::RECORDS_A_READ;
use crate::kafka::{ConsumerSpec, RecordHandler, failure};
use crate::position::{Offset, Partition};
use crate::{Error, Result};

/// A broker holds a fetch for this long while it has nothing to send.
const MAX_WAIT_MILLIS: i32 = 200;
/// It holds it for this long where every partition is known to be read to its end, so that an idle worker seldom wakes.
/// A partition that moves to that broker waits for as long.
const MAX_WAIT_AT_END_MILLIS: i32 = 500;
const READ_COMMITTED: i8 = 1;
const LOOK_FOR_MISSING_LEADERS_EVERY: Duration = Duration::from_millis(100);
/// A leader that is cut off from the other brokers does not learn that it has been replaced.
const LOOK_FOR_NEW_LEADERS_EVERY: Duration = Duration::from_secs(15);
const MAX_THROTTLE: Duration = Duration::from_secs(30);
const WARN_AFTER: Duration = Duration::from_secs(30);

enum Reply {
    Leaders(Vec<(String, Outcome<Leaders>)>),
    /// The numbers are those of the cursors that were asked for, in rising order.
    Fetch(Address, Vec<usize>, Outcome<FetchResponse>),
}

pub struct Fetcher {
    client: Arc<Client>,
    settings: Settings,
    spec: ConsumerSpec,
    /// The cursors are in the order of their partitions.
    cursors: Vec<Cursor>,
    records: FetchedRecords,
    requests: JoinSet<Reply>,
    busy_leaders: HashSet<Address>,
    is_looking_up: bool,
    looked_up_at: Option<Instant>,
    warned_at: Instant,
}

impl Fetcher {
    pub fn new(settings: &Settings, access: Arc<Access>, spec: ConsumerSpec) -> Fetcher {
        Fetcher {
            client: Client::new(access, &spec.client_id()),
            settings: settings.clone(),
            spec,
            cursors: Vec::new(),
            records: FetchedRecords::default(),
            requests: JoinSet::new(),
            busy_leaders: HashSet::new(),
            is_looking_up: false,
            looked_up_at: None,
            warned_at: Instant::now(),
        }
    }

    /// Forgets all that was fetched, and reads each of the sorted partitions from its offset, or not at all.
    pub fn seek(&mut self, partitions: &[Partition], offsets: &[Option<Offset>]) {
        let cursors = partitions.iter().zip(offsets).enumerate().filter_map(|(index, (partition, offset))| {
            let leader = self.find(&partition.topic, partition.number).and_then(|old| self.cursors[old].leader.clone());
            Some(Cursor::new(partition.clone(), index, (*offset)?, leader))
        });
        (self.cursors, self.records) = (cursors.collect(), FetchedRecords::default());
        // The requests run to their end, so that their connections can be used again.
        self.requests.detach_all();
        self.busy_leaders.clear();
        (self.is_looking_up, self.looked_up_at) = (false, None);
    }

    fn find(&self, topic: &str, number: i32) -> Option<usize> {
        self.cursors.binary_search_by_key(&(topic, number), |one| (&one.partition.topic, one.partition.number)).ok()
    }

    pub async fn read(&mut self, wait: Duration, most: usize, receiver: &mut RecordHandler<'_>) -> Result<()> {
        let delivered = self.fetch(wait).await.and_then(|()| self.records.deliver(most.min(RECORDS_A_READ), receiver));
        delivered.map_err(|fault| self.error(fault))?
    }

    fn error(&self, fault: Fault) -> Error {
        match fault {
            Fault::Refused(error, _) => failure::of_fetch(code_of(error)),
            other => other.into_error(&self.settings, &self.client.access),
        }
    }

    async fn fetch(&mut self, wait: Duration) -> Outcome<()> {
        self.send_requests();
        let mut reply = self.requests.try_join_next();
        if reply.is_none() && self.records.is_empty() && !wait.is_zero() {
            match timeout(wait, self.requests.join_next()).await {
                Ok(None) => sleep(wait).await,
                joined => reply = joined.unwrap_or_default(),
            }
        }
        while let Some(joined) = reply {
            match joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic())) {
                Reply::Leaders(topics) => self.take_leaders(topics)?,
                Reply::Fetch(leader, asked, response) => self.take_response(&leader, &asked, response)?,
            }
            self.send_requests();
            reply = self.requests.try_join_next();
        }
        Ok(())
    }

    fn send_requests(&mut self) {
        if self.records.packed_bytes() >= self.spec.fetch_bytes / 2 {
            return;
        }
        let mut look_every = LOOK_FOR_NEW_LEADERS_EVERY;
        for number in 0..self.cursors.len() {
            match &self.cursors[number] {
                Cursor { is_asked: true, .. } => {}
                Cursor { leader: None, .. } => look_every = LOOK_FOR_MISSING_LEADERS_EVERY,
                Cursor { leader: Some(leader), .. } if self.busy_leaders.contains(&leader.address) => {}
                Cursor { leader: Some(leader), .. } => self.send_fetch(leader.address.clone()),
            }
        }
        if !self.is_looking_up && self.looked_up_at.is_none_or(|at| at.elapsed() >= look_every) {
            self.warn_of_outage();
            self.look_up();
        }
    }

    fn warn_of_outage(&mut self) {
        let now = Instant::now();
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.leader.is_none()) {
            if now - self.warned_at.max(*cursor.failing_since.get_or_insert(now)) > WARN_AFTER {
                tracing::warn!("{} has no leader that answers; trying again, and {SEE_DEBUG_LOG}", cursor.partition);
                self.warned_at = now;
            }
        }
    }

    fn look_up(&mut self) {
        let topics: Vec<_> = self.cursors.iter().map(|cursor| &cursor.partition.topic).dedup().cloned().collect();
        let client = self.client.clone();
        self.is_looking_up = true;
        self.requests.spawn(async move {
            let mut found = Vec::new();
            for topic in topics {
                found.push((topic.clone(), client.leaders(&topic).await));
            }
            Reply::Leaders(found)
        });
    }

    fn take_leaders(&mut self, topics: Vec<(String, Outcome<Leaders>)>) -> Outcome<()> {
        (self.is_looking_up, self.looked_up_at) = (false, Some(Instant::now()));
        for (topic, leaders) in topics {
            for (number, leader) in (0..).zip(unless_passing(leaders)?.unwrap_or_default()) {
                let Some((cursor, leader)) = self.find(&topic, number).zip(leader) else { continue };
                let known = &mut self.cursors[cursor].leader;
                if known.as_ref().is_none_or(|known| known.epoch < leader.epoch) {
                    *known = Some(leader);
                }
            }
        }
        Ok(())
    }

    fn send_fetch(&mut self, address: Address) {
        let is_due =
            |cursor: &Cursor| !cursor.is_asked && cursor.leader.as_ref().is_some_and(|one| one.address == address);
        let asked: Vec<_> = self.cursors.iter().positions(is_due).collect();
        let (mut topics, mut bytes) = (Vec::<FetchTopic>::new(), 0);
        for &number in asked.iter().sorted_by_key(|number| self.cursors[**number].served_at) {
            let cursor = &mut self.cursors[number];
            cursor.is_asked = true;
            if topics.last().is_none_or(|last| last.topic.as_str() != cursor.partition.topic) {
                topics.push(FetchTopic::default().with_topic(text(&cursor.partition.topic)));
            }
            let partition = cursor.request(self.spec.partition_fetch_bytes());
            bytes += partition.partition_max_bytes as usize;
            topics.last_mut().expect("it was just added").partitions.push(partition);
        }
        let is_at_end = self.cursors.iter().all(Cursor::is_at_end);
        let request = FetchRequest::default()
            .with_max_wait_ms(if is_at_end { MAX_WAIT_AT_END_MILLIS } else { MAX_WAIT_MILLIS })
            .with_min_bytes(1)
            .with_max_bytes(bytes.min(self.spec.fetch_bytes) as i32)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(topics);
        self.busy_leaders.insert(address.clone());
        let client = self.client.clone();
        self.requests.spawn(async move {
            let response = client.ask(&address, &request, 2 * REQUEST_TIMEOUT).await;
            // A client that is over its quota gets no records, and is not heard for so long.
            if let Ok(FetchResponse { throttle_time_ms: millis @ 1.., .. }) = response {
                sleep(Duration::from_millis(millis as u64).min(MAX_THROTTLE)).await;
            }
            Reply::Fetch(address, asked, response)
        });
    }

    fn take_response(&mut self, leader: &Address, asked: &[usize], response: Outcome<FetchResponse>) -> Outcome<()> {
        self.busy_leaders.remove(leader);
        let now = Instant::now();
        let response = response.and_then(|response| Fault::unless_zero(response.error_code, None).map(|()| response));
        let is_throttled = response.as_ref().is_ok_and(|one| one.throttle_time_ms > 0 && one.responses.is_empty());
        for topic in unless_passing(response)?.unwrap_or_default().responses {
            for data in topic.partitions {
                let found =
                    self.find(&topic.topic, data.partition_index).filter(|one| asked.binary_search(one).is_ok());
                if let Some(number) = found
                    && unless_passing(Fault::unless_zero(data.error_code, None))?.is_some()
                {
                    self.cursors[number].is_asked = false;
                    self.cursors[number].advance(data, now)?.into_iter().for_each(|stretch| self.records.push(stretch));
                }
            }
        }
        for &number in asked {
            let cursor = &mut self.cursors[number];
            if std::mem::take(&mut cursor.is_asked) && !is_throttled {
                cursor.leader = None;
            }
        }
        Ok(())
    }
}

/// A fetch changes nothing, so it is repeated for as long as an outage lasts.
fn unless_passing<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(fault) if fault.may_pass() || matches!(fault, Fault::Unanswered(_)) => {
            tracing::debug!("fetching is tried again after {fault:?}");
            Ok(None)
        }
        other => other.map(Some),
    }
}
