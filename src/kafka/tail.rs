//! Reads the last stretch of each partition of some topics, outside any group.

use super::reader::Reader;
use super::{Broker, Cluster, OffsetSpec};
use crate::Result;
use crate::position::{Offset, TopicMetadata};

/// A quiet partition beside busy ones still shows this many offsets.
const MIN_STRETCH: i64 = 50;

impl Cluster {
    /// Shares about so many offsets among the partitions by their lengths, so that a busy one weighs as it should.
    /// The reader does not wait for open transactions.
    pub async fn tail(
        &self,
        topics: &[String],
        offsets: i64,
    ) -> Result<impl FnOnce() -> Result<Reader> + Send + use<>> {
        let partitions = TopicMetadata::all_partitions(&self.topics(topics).await?);
        let starts = self.offsets(&partitions, OffsetSpec::Start).await?;
        let ends = self.offsets(&partitions, OffsetSpec::End).await?;
        let total: i64 = starts.iter().zip(&ends).map(|(start, end)| end.0 - start.0).sum();
        let first = |(start, end): (&Offset, &Offset)| {
            let share = (end.0 - start.0) as f64 / total.max(1) as f64;
            Offset(end.0 - ((offsets as f64 * share).ceil() as i64).max(MIN_STRETCH)).max(*start)
        };
        let (from, settings) = (Vec::from_iter(starts.iter().zip(&ends).map(first)), self.settings.clone());
        Ok(move || Reader::new(&settings, partitions, &from, &ends).map(Reader::until_open_transaction))
    }
}
