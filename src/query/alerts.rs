//! Which alerts stand now, by the rules that Alertmanager is told by, and the newest records of the alerts topic.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use serde::Serialize;
use serde_json::value::RawValue;

use super::Queries;
use crate::Result;
use crate::alert::Incidents;
use crate::effect::Topic;
use crate::format::{Committed, PublishCommit};
use crate::kafka::{Broker, OffsetSpec, blocking};
use crate::position::{Partition, TopicMetadata};
use crate::time::Time;
use crate::worker::publish_group;

const MAX_LISTED: usize = 200;
const RECENT_RECORDS: usize = 20;

#[derive(Default, Serialize)]
pub struct Alerts {
    /// The count includes those that the list has no room for.
    standing_count: usize,
    standing: Vec<Box<RawValue>>,
    /// The newest comes first.
    recent: VecDeque<Box<RawValue>>,
}

impl Queries {
    pub async fn alerts(&self) -> Result<Alerts> {
        if self.config.alerts.is_empty() {
            return Ok(Alerts::default());
        }
        let (mut incidents, now) = (Incidents::new(self.config.clone()), Time::now());
        // The commits are read first, so that the topic has every alert that they cover.
        let partials = self.kafka.topics(&[Topic::Partials(0).name(&self.config.name)]).await?;
        let partials = TopicMetadata::all_partitions(&partials);
        let commits = self.kafka.committed(&publish_group(&self.config), &partials).await?;
        let commits = Committed::<PublishCommit>::decode_all(&partials, &commits)?;
        incidents.hear(&Vec::from_iter(commits.into_iter().map(|commit| Some(commit?.state))));

        let (topic, since) = (Topic::Alerts.name(&self.config.name), OffsetSpec::Time(incidents.oldest_raise(now)));
        // Each transaction's marker takes an offset too.
        let open_recent = self.kafka.tail(std::slice::from_ref(&topic), 2 * RECENT_RECORDS as i64).await?;
        let open_standing = self.kafka.reader(vec![Partition::new(&topic, 0)], since).await?;
        blocking(move || {
            let mut recent = VecDeque::new();
            open_standing()?.until_open_transaction().read_all(|_, record| {
                incidents.accept(record.value.unwrap_or_default(), now);
                ControlFlow::Continue(())
            })?;
            open_recent()?.read_all(|_, record| {
                if let Ok(json) = serde_json::from_slice(record.value.unwrap_or_default()) {
                    recent.push_front(json);
                    recent.truncate(RECENT_RECORDS);
                }
                ControlFlow::Continue(())
            })?;
            let json = |record| serde_json::value::to_raw_value(record).expect("plain data has a JSON form");
            let standing = incidents.standing().take(MAX_LISTED).map(json).collect();
            Ok(Alerts { standing_count: incidents.standing().count(), standing, recent })
        })
        .await
    }
}
