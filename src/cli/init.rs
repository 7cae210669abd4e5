//! `tidemark init`: a commented configuration, with fields and a watermark proposed from sample events.

use std::path::PathBuf;

use super::input::Source;
use super::output::Output;
use crate::Result;
use crate::offline::Proposal;
use crate::time::Time;

const MAX_SAMPLE_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Init {
    /// Sample events as JSON Lines, also as a .gz file, or - for standard input
    file: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let mut proposal = Proposal::default();
        if let Some(file) = self.file {
            let (mut records, mut bytes) = (Vec::new(), 0);
            Source { file, stream: None }.open(true)?.each(|line| {
                bytes += line.text.len();
                records.extend((bytes <= MAX_SAMPLE_BYTES).then(|| line.text.to_vec()));
                Ok(())
            })?;
            proposal.fit(&records, Time::now())?;
            proposal.left_open().for_each(|(key, reason)| tracing::warn!("`{key}` is left open: {reason}"));
        }
        let mut output = Output::new();
        output.say(&proposal.toml())?;
        output.flush()
    }
}
