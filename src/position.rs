//! Places in Kafka's logs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

/// A position in a partition. As a record of progress, it is the next one to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub i64);

/// Where an event is in the input. It prints as the id of a row that has no other.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub partition: &'a Partition,
    pub offset: Offset,
    /// An event has an index if its record is a list.
    pub element: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicMetadata {
    pub name: String,
    /// Changes when the topic is deleted and made again.
    pub id: String,
    pub partitions: u32,
    pub replicas: usize,
}

impl TopicMetadata {
    pub fn id_of<'a>(topics: &'a [TopicMetadata], partition: &Partition) -> &'a str {
        &topics.iter().find(|topic| topic.name == partition.topic).expect("a subscribed topic").id
    }

    pub fn counts(topics: &[TopicMetadata]) -> Vec<(String, u32)> {
        topics.iter().map(|topic| (topic.name.clone(), topic.partitions)).collect()
    }

    pub fn all_partitions(topics: &[TopicMetadata]) -> Vec<Partition> {
        topics
            .iter()
            .flat_map(|topic| (0..topic.partitions as i32).map(|number| Partition::new(&topic.name, number)))
            .collect()
    }
}

/// A committed offset, with its metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub offset: Offset,
    pub metadata: String,
}

/// Tells a record from one that took its offset after the log was truncated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordId {
    pub offset: Offset,
    pub leader_epoch: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Partition {
        Partition { topic: topic.to_owned(), number }
    }
}

impl Offset {
    pub fn next(self) -> Offset {
        Offset(self.0 + 1)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.number)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.partition, self.offset)?;
        self.element.map_or(Ok(()), |element| write!(f, ":{element}"))
    }
}

/// A record's header has a name, and perhaps a value.
pub type Header = (String, Option<Vec<u8>>);

/// A record's headers. Reading them costs, so it waits until something asks.
pub trait Headers {
    /// Passes on each name and value, in order.
    fn visit<'a>(&'a self, visitor: &mut HeaderVisitor<'a, '_>);

    fn all(&self) -> Vec<Header> {
        let mut all = Vec::new();
        self.visit(&mut |name, value| all.push((String::from_utf8_lossy(name).into(), value.map(<[u8]>::to_vec))));
        all
    }

    /// Of several headers with one name, the last counts.
    fn last_value(&self, name: &str) -> Option<&[u8]> {
        let mut last = None;
        self.visit(&mut |found, value| last = if found == name.as_bytes() { value } else { last });
        last
    }
}

pub type HeaderVisitor<'a, 'b> = dyn FnMut(&'a [u8], Option<&'a [u8]>) + 'b;

impl Headers for Vec<Header> {
    fn visit<'a>(&'a self, visitor: &mut HeaderVisitor<'a, '_>) {
        self.iter().for_each(|(name, value)| visitor(name.as_bytes(), value.as_deref()));
    }
}

pub const NO_HEADERS: &Vec<Header> = &Vec::new();
