//! Turns results into the records and the rows of a batch.

use std::collections::BTreeMap;

use super::partition::NewResults;
use crate::config::Config;
use crate::effect::{Layout, Outbox, RecordWriter, Row, Rows};
use crate::time::Span;
use crate::window::{RecordKind, ResultRecord, WindowRules};

/// The results since the last flush.
#[derive(Default)]
pub struct ResultBatch {
    writer: RecordWriter,
    pub outbox: Outbox,
    /// The rows are by their window's name and identity.
    pub rows: BTreeMap<(String, u64), (Layout, Rows)>,
    /// For each window of the configuration, how many records of each kind the batch has.
    pub sent: Vec<[u64; RecordKind::ALL.len()]>,
}

impl ResultBatch {
    pub fn new(config: &Config) -> ResultBatch {
        ResultBatch { sent: vec![Default::default(); config.windows.len()], ..ResultBatch::default() }
    }

    pub fn for_window(&mut self, rules: &WindowRules, config: &Config) -> impl NewResults {
        let layout = Layout::of_results(&rules.shape);
        let ResultBatch { writer, outbox, rows, sent } = self;
        let (_, rows) = rows.entry((rules.name.clone(), rules.identity)).or_insert_with(|| (layout, Rows::default()));
        let mut sent = config.windows.get_index_of(&rules.name).map(|window| &mut sent[window]);
        let ttl_seconds = rules.ttl.map_or(0, Span::ttl_seconds);
        move |output: ResultRecord<'_>, written_micros: i64| {
            sent.iter_mut().for_each(|counts| counts[output.kind as usize] += 1);
            let record = writer.send(&output, outbox);
            if output.rules.store && output.kind != RecordKind::TooLatePartial {
                let item = (output.kind != RecordKind::Retraction).then_some(record);
                let address = layout.address("", output.start, output.key);
                rows.push(Row { address, item, written_micros, ttl_seconds });
            }
        }
    }
}
