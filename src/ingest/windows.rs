//! Pre-aggregates one window's events within a batch, so that only partials are shuffled.

use std::sync::Arc;

use super::operands::OperandReader;
use super::partials::PartialFolder;
use crate::config::{Stream, Window};
use crate::event::FieldExtractor;
use crate::format::WindowNews;
use crate::time::Time;
use crate::window::{Assigner, Extent, Partial, WindowRules};

pub struct WindowPreAggregator {
    pub assigner: Assigner,
    pub folder: PartialFolder,
    rules: Arc<WindowRules>,
    publishers: u32,
    /// The last event had this extent. A calendar's boundaries are slow to find.
    recent: Extent,
    /// The earliest end of a window that the last event belongs to, if it passed the filter. Sharing leaves it out of date.
    pub earliest_end: Option<Time>,
    /// When the publishers must hear from this worker again to send running values.
    wake: Option<Time>,
}

impl WindowPreAggregator {
    pub fn new(window: &Window, stream: &Stream, extractor: &mut FieldExtractor) -> WindowPreAggregator {
        WindowPreAggregator {
            assigner: Assigner::new(&window.shape),
            folder: PartialFolder::new(window, stream, extractor, |extractor| {
                OperandReader::all(window, stream, extractor)
            }),
            rules: WindowRules::new(window, stream).into(),
            publishers: window.publishers,
            recent: Extent { from: Time::MIN, to: Time::MIN },
            earliest_end: None,
            wake: None,
        }
    }

    pub fn rules(&self) -> &WindowRules {
        &self.rules
    }

    pub fn name(&self) -> &str {
        &self.rules.name
    }

    /// From this watermark on, an event at `time` is too late for some window.
    pub fn closes_at(&self, time: Time) -> Time {
        self.assigner.earliest_end(self.assigner.extent(time)) + self.rules.allowed_lateness
    }

    #[inline(always)]
    pub fn extent(&mut self, time: Time) -> Extent {
        if !(matches!(self.assigner, Assigner::Tumbling(_)) && (self.recent.from..self.recent.to).contains(&time)) {
            self.recent = self.assigner.extent(time);
        }
        self.recent
    }

    /// Folds in the event that was just read. Returns its partition's watermark if that made it too late for a window.
    #[inline(always)]
    pub fn add(&mut self, time: Time, watermark: Option<Time>) -> Option<Time> {
        self.earliest_end = None;
        if !self.folder.passes {
            return None;
        }
        let extent = self.extent(time);
        self.earliest_end = Some(self.assigner.earliest_end(extent));
        let closed = watermark.map(|watermark| watermark - self.rules.allowed_lateness);
        let Some(closed) = closed.filter(|closed| self.assigner.is_too_late(extent, *closed)) else {
            self.folder.fold(extent, time);
            return None;
        };
        if let Some(open) = self.assigner.still_open(extent, closed) {
            self.folder.fold(open, time);
        }
        watermark
    }

    /// Takes the last event's partial alone, if it is new and changes a window that ends by `due`.
    pub fn take_correction(&mut self, due: Time) -> Option<WindowNews> {
        self.earliest_end.filter(|end| *end <= due)?;
        let partial = self.folder.take_last_if(|partial| self.assigner.earliest_end(partial.extent) <= due)?;
        Some(self.news(vec![partial]))
    }

    fn news(&self, partials: Vec<Partial>) -> WindowNews {
        let (rules, publishers) = (self.rules.clone(), self.publishers);
        WindowNews { rules, publishers, partials, is_complete: true, debts: Vec::new() }
    }

    pub fn wants_to_send(&self, now: Time) -> bool {
        self.wake.is_some_and(|wake| wake <= now)
    }

    pub fn take(&mut self, now: Time) -> WindowNews {
        let (partials, _) = self.folder.take();
        if !partials.is_empty() {
            self.wake = self.rules.early.map(|early| now + early);
        }
        self.wake.take_if(|wake| *wake <= now);
        self.news(partials)
    }
}
