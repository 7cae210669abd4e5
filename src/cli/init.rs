//! `tidemark init`: a commented configuration, with fields and a watermark proposed from sample events.

use std::path::PathBuf;

use super::input::Source;
use super::output::Output;
use crate::event::{FieldExtractor, explain_by_headers, whole_events};
use crate::kafka::{Cluster, SampledRecord};
use crate::offline::Proposal;
use crate::registry::RecordReader;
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
    /// The schema registry, for a topic of Avro, Protobuf or JSON Schema
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let mut proposal = Proposal::default();
        proposal.brokers = self.brokers.unwrap_or(proposal.brokers);
        proposal.registry = self.registry;
        let unfitted = |proposal: &Proposal| Config::parse(&proposal.toml());
        unfitted(&proposal)?;
        let records = match (self.file, self.topic) {
            (Some(file), _) => Some(read_file(file)?),
            (None, Some(topic)) => {
                proposal.topic = topic;
                Some(read_topic(&unfitted(&proposal)?)?)
            }
            (None, None) => None,
        };
        proposal.hide_login();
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
    let (kafka, stream) = (Cluster::new(config), config.stream(None)?);
    let (topics, mut reader) = (&stream.topics, RecordReader::new(config, stream)?);
    let records = super::runtime()?.block_on(kafka.newest(topics, MAX_SAMPLE_RECORDS, MAX_SAMPLE_BYTES))?;
    if records.is_empty() {
        return Err(Error::Refused(format!(
            "the topic {} has no records; send some, or give `init` a file",
            topics[0]
        )));
    }
    let (mut readable, mut last_rejection) = (Vec::new(), None);
    for SampledRecord { value, headers, .. } in records {
        let is_json = |json: &Vec<u8>| {
            whole_events(json, None)?.iter().try_for_each(|event| FieldExtractor::default().pick(event, None).map(drop))
        };
        match reader.value(&value, &headers)?.and_then(|json| is_json(&json).map(|()| json)) {
            Ok(json) => readable.push(json),
            Err(rejection) => last_rejection = Some(explain_by_headers(rejection, &headers, config.registry.is_some())),
        }
    }
    if let Some(rejection) = last_rejection {
        let flag = if config.registry.is_none() && rejection.message.contains("[registry]") {
            ", as --registry URL does"
        } else {
            ""
        };
        if readable.is_empty() {
            return Err(Error::Refused(format!("no record of {} can be read: {rejection}{flag}", topics[0])));
        }
        tracing::warn!("some records cannot be read: {rejection}{flag}");
    }
    Ok(readable)
}
