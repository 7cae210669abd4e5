//! `tidemark init`: a commented configuration, with fields and a watermark proposed from sample events.

use std::path::PathBuf;

use super::input::Source;
use super::output::Output;
use crate::kafka::Cluster;
use crate::offline::Proposal;
use crate::time::Time;
use crate::{Config, Error, Result};

const MAX_SAMPLE_BYTES: usize = 16 << 20;
const MAX_SAMPLE_RECORDS: usize = 5000;

#[derive(clap::Args)]
pub struct Init {
    /// Sample events as JSON Lines, also as a .gz file, or - for standard input
    file: Option<PathBuf>,
    /// Take the sample from this topic's newest records
    #[arg(long, value_name = "T", conflicts_with = "file")]
    topic: Option<String>,
    /// The brokers that have the topic [default: 127.0.0.1:9092]
    #[arg(long, value_name = "B", requires = "topic")]
    brokers: Option<String>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let mut proposal = Proposal::default();
        proposal.brokers = self.brokers.unwrap_or(proposal.brokers);
        let records = match (self.file, self.topic) {
            (Some(file), _) => Some(read_file(file)?),
            (None, Some(topic)) => {
                proposal.topic = topic;
                Some(read_topic(&Config::parse(&proposal.toml())?)?)
            }
            (None, None) => None,
        };
        if let Some(records) = records {
            proposal.fit(&records, Time::now())?;
            proposal.left_open().for_each(|(key, reason)| tracing::warn!("`{key}` is left open: {reason}"));
        }
        let mut output = Output::new();
        output.say(&proposal.toml())?;
        output.flush()
    }
}

fn read_file(file: PathBuf) -> Result<Vec<Vec<u8>>> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    Source { file, stream: None }.open(true)?.each(|line| {
        bytes += line.text.len();
        records.extend((bytes <= MAX_SAMPLE_BYTES).then(|| line.text.to_vec()));
        Ok(())
    })?;
    Ok(records)
}

fn read_topic(config: &Config) -> Result<Vec<Vec<u8>>> {
    let (kafka, topics) = (Cluster::new(config), &config.stream(None)?.topics);
    let records = super::runtime()?.block_on(kafka.newest(topics, MAX_SAMPLE_RECORDS, MAX_SAMPLE_BYTES))?;
    if records.is_empty() {
        return Err(Error::Refused(format!(
            "the topic {} has no records; send some, or give `init` a file",
            topics[0]
        )));
    }
    Ok(records.into_iter().map(|record| record.value).collect())
}
