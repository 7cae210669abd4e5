//! `tidemark sample`.

use super::output::Output;
use crate::Result;
use crate::event::{FieldExtractor, Rejection, explain_by_headers, whole_events};
use crate::query::Queries;
use crate::registry::RecordReader;

const MAX_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Sample {
    /// The stream, if the configuration has several
    #[arg(long, value_name = "S")]
    stream: Option<String>,
    /// How many records to read
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
}

impl Sample {
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let stream = queries.config.stream(self.stream.as_deref())?;
        let mut reader = RecordReader::new(&queries.config, stream)?;
        let records = queries.kafka.newest(&stream.topics, self.limit as usize, MAX_BYTES).await?;
        if records.len() < self.limit as usize {
            tracing::info!("there are only {} records to show", records.len());
        }
        let (mut output, mut extractor) = (Output::new(), FieldExtractor::default());
        let has_registry = queries.config.registry.is_some();
        for record in records {
            let complain = |rejection: Rejection| {
                let rejection = explain_by_headers(rejection, &record.headers, has_registry);
                tracing::warn!("offset {} of {} cannot be read: {rejection}", record.offset, record.partition);
            };
            let events = reader.value(&record.value, &record.headers)?.and_then(|json| whole_events(&json, None));
            for event in events.map_err(complain).unwrap_or_default() {
                match extractor.pick(&event, None) {
                    // In valid JSON, a line can only break between two tokens.
                    Ok(event) => output.json_text(event.text().replace(['\n', '\r'], " ").as_bytes())?,
                    Err(rejection) => complain(rejection),
                }
            }
        }
        output.flush()
    }
}
