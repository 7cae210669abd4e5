//! Lookups that tell why a consumer gets no records.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use super::client::{ErrorRecorder, REQUEST_TIMEOUT, SESSION_TIMEOUT, blocking, commits, partition_list};
use super::member::CLIENT_ID_PREFIX;
use super::{Cluster, MemberDescription};
use crate::Result;
use crate::position::{Offset, Partition};

impl Cluster {
    pub(super) async fn find_readable_ends(&self, partitions: &[Partition]) -> Result<Vec<Offset>> {
        let (settings, partitions) = (self.settings.clone(), partitions.to_vec());
        blocking(move || {
            let consumer: BaseConsumer<_> =
                settings.create(&[SESSION_TIMEOUT, ("isolation.level", "read_committed")], ErrorRecorder::default())?;
            let ends = partition_list(partitions.iter().map(|partition| (partition, rdkafka::Offset::End)));
            let ends = consumer.offsets_for_times(ends, REQUEST_TIMEOUT).and_then(|ends| commits(&ends, &partitions));
            let ends = ends.map_err(|error| consumer.context().explain(&settings, error))?;
            Ok(ends.into_iter().map(|end| end.map_or(Offset(0), |end| end.offset)).collect())
        })
        .await
    }

    pub(super) async fn find_members(&self, group: &str) -> Result<Vec<MemberDescription>> {
        // Under ids that the user has chosen, other workers cannot be told from other programs.
        let (group, has_own_ids) = (group.to_owned(), !self.settings.is_set("client.id"));
        self.ask("", move |observer| {
            let list = observer.fetch_group_list(Some(&group), REQUEST_TIMEOUT)?;
            let members = list.groups().iter().flat_map(|group| group.members()).map(|member| MemberDescription {
                client_id: member.client_id().to_owned(),
                host: member.client_host().trim_start_matches('/').to_owned(),
                partitions: member.assignment().and_then(assigned_partitions).unwrap_or_default(),
                is_foreign: has_own_ids && !member.client_id().starts_with(CLIENT_ID_PREFIX),
            });
            Ok::<_, KafkaError>(members.collect())
        })
        .await
    }
}

/// Every version of the consumer protocol's assignment starts with its number, and then each topic's partitions.
fn assigned_partitions(mut bytes: &[u8]) -> Option<Vec<Partition>> {
    fn take<const LENGTH: usize>(bytes: &mut &[u8]) -> Option<[u8; LENGTH]> {
        bytes.split_off(..LENGTH)?.try_into().ok()
    }
    let (_version, mut partitions) = (take::<2>(&mut bytes)?, Vec::new());
    for _ in 0..i32::from_be_bytes(take(&mut bytes)?) {
        let length = usize::from(u16::from_be_bytes(take(&mut bytes)?));
        let topic = str::from_utf8(bytes.split_off(..length)?).ok()?;
        for _ in 0..i32::from_be_bytes(take(&mut bytes)?) {
            partitions.push(Partition::new(topic, i32::from_be_bytes(take(&mut bytes)?)));
        }
    }
    Some(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_read_whole_or_not_at_all() {
        let bytes = b"\0\x03\0\0\0\x01\0\x02in\0\0\0\x02\0\0\0\x00\0\0\0\x05";
        assert_eq!(assigned_partitions(bytes), Some(vec![Partition::new("in", 0), Partition::new("in", 5)]));
        assert!((0..bytes.len()).all(|length| assigned_partitions(&bytes[..length]).is_none()));
    }
}
