//! Shows a stream's events as its windows, series and analyzers see them.

use crate::config::Stream;
use crate::event::{FieldExtractor, Predicate, RecordParts, contents};
use crate::time::Time;

pub struct EventViewer {
    extractor: FieldExtractor,
    predicate: Predicate,
    topic: String,
}

impl EventViewer {
    pub fn new(stream: &Stream) -> EventViewer {
        let mut extractor = FieldExtractor::of_stream(stream);
        let predicate = Predicate::new(&stream.filter, &stream.time_settings(), &mut extractor);
        EventViewer { extractor, predicate, topic: stream.topics[0].clone() }
    }

    /// Returns each event that can be read and passes the stream's `where`, with its computed fields as members.
    pub fn events_of(&mut self, record: &[u8], stamp: Time) -> Vec<String> {
        let (Ok(contents), parts) = (contents(record), RecordParts { topic: &self.topic, ..RecordParts::NONE }) else {
            return Vec::new();
        };
        let shown = contents.events().filter_map(|(_, text)| {
            let event = self.extractor.pick_from(&text, Some(stamp), &parts).ok()?;
            self.predicate.passes(&event).then(|| event.with_computed_fields())
        });
        shown.collect()
    }
}
