//! Shows a stream's events as its windows, series and analyzers see them.

use crate::config::Stream;
use crate::event::{FieldExtractor, Predicate, RecordParts, Rejection, whole_events};
use crate::time::Time;

pub struct EventViewer<'a> {
    stream: &'a Stream,
    extractor: FieldExtractor,
    predicate: Predicate,
}

impl EventViewer<'_> {
    pub fn new(stream: &Stream) -> EventViewer<'_> {
        let mut extractor = FieldExtractor::of_stream(stream);
        EventViewer {
            stream,
            predicate: Predicate::new(&stream.filter, &stream.time_settings(), &mut extractor),
            extractor,
        }
    }

    /// Returns each event that can be read and passes the stream's `where`, with its computed fields as members.
    pub fn events_of(&mut self, record: &[u8], stamp: Time) -> Result<Vec<String>, Rejection> {
        let parts = RecordParts { topic: &self.stream.topics[0], ..RecordParts::NONE };
        let shown = whole_events(record, self.stream.explode.as_ref())?.into_iter().filter_map(|text| {
            let event = self.extractor.pick_from(&text, Some(stamp), &parts).ok()?;
            self.predicate.passes(&event).then(|| event.with_computed_fields())
        });
        Ok(shown.collect())
    }
}
