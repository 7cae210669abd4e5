//! How long a raised alert stands. A window that raises nothing sends nothing, so the publishers' progress must tell.

use crate::config::{Stream, Window};
use crate::format::Judged;
use crate::time::{Span, Time};
use crate::window::Assigner;

/// A tick comes a little after its stream has turned idle.
const TICK_SLACK: Span = Span::from_seconds(5);

/// This is for all the alerts of one window.
pub struct Standing {
    assigner: Assigner,
    /// An idle stream's windows are published within this long of being due.
    pub idle_wait: Span,
    /// A window of a stream that is up to date is judged within this long of its end.
    usual_wait: Span,
    max_skew: Span,
    /// Each internal partition has come this far.
    judged: Vec<Judged>,
}

impl Standing {
    pub fn new(window: &Window, stream: &Stream) -> Standing {
        let idle_wait = stream.idle_after + TICK_SLACK;
        let (assigner, usual_wait) = (Assigner::new(&window.shape), stream.watermark_delay + idle_wait);
        Standing { assigner, idle_wait, usual_wait, max_skew: stream.max_skew, judged: Vec::new() }
    }

    pub fn hear(&mut self, partition: usize, judged: Judged) {
        self.judged.resize(self.judged.len().max(partition + 1), Judged::default());
        self.judged[partition] = self.judged[partition].and(judged);
    }

    /// Returns the event time at which the window that ends at `end` is no longer news.
    pub fn until(&self, end: Time) -> Time {
        match self.assigner {
            Assigner::Tumbling(_) | Assigner::Hopping(_) => self.assigner.end_after(end),
            Assigner::Sliding(length) | Assigner::Session(length) => end + length,
        }
    }

    /// Returns the event time that a stream has passed if it is up to date.
    pub fn expected(&self, now: Time) -> Time {
        now - self.usual_wait
    }

    /// Returns the event time up to which nothing stands any more.
    pub fn passed(&self, now: Time) -> Time {
        let reached = |judged: &Judged| judged.until.max((judged.ticked > judged.until).then(|| self.expected(now)));
        let oldest = self.expected(now) - self.max_skew;
        self.judged.iter().map(reached).min().flatten().map_or(oldest, |reached| reached.max(oldest))
    }

    /// No alert that was raised before the time that this returns can still stand.
    pub fn oldest_raise(&self, now: Time) -> Time {
        let passed = self.passed(now);
        self.assigner.start_of(self.assigner.end_after(passed))
    }
}
