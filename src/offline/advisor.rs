//! Measures how late a sample's events arrive, and what each choice of delay and lateness would cost.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::replay::{Replay, Replayed};
use crate::config::{Config, Fraction, Function, Shape, Value};
use crate::event::{Rejection, whole_events};
use crate::time::{Span, Time};
use crate::window::RecordKind;

/// Lengths that people write.
const ROUND_MILLIS: [i64; 24] = [
    0, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 30_000, 60_000, 120_000, 300_000, 600_000,
    1_200_000, 1_800_000, 3_600_000, 7_200_000, 21_600_000, 43_200_000, 86_400_000,
];
/// A sample understates the tail, so some lateness is advised even where it shows none.
const MIN_ADVISED_LATENESS: Span = Span::from_seconds(60);

/// An event further behind has a wrong time, and no setting should wait for it.
const MAX_AWAITED: Span = Span::from_seconds(30 * 86_400);

#[derive(Default)]
pub(super) struct Distribution(BTreeMap<Span, u64>);

impl Distribution {
    pub fn add(&mut self, span: Span) {
        *self.0.entry(span).or_default() += 1;
    }

    pub fn count(&self, range: impl std::ops::RangeBounds<Span>) -> u64 {
        self.0.range(range).map(|(_, count)| count).sum()
    }

    pub fn quantile(&self, q: f64) -> Span {
        let (rank, mut seen) = (Fraction::new(q).rank(self.count(..)).unwrap_or(0), 0);
        let found = self.0.iter().find(|(_, count)| {
            seen += **count;
            seen > rank
        });
        found.map_or(Span::ZERO, |(span, _)| *span)
    }
}

#[derive(Default)]
struct Observed {
    name: String,
    events: u64,
    /// How far the clock was past the end of an event's first window, where it was.
    overdue: Distribution,
    /// How many windows start and end at each time.
    starts: BTreeMap<Time, u64>,
    ends: BTreeMap<Time, u64>,
}

pub struct Advisor {
    replay: Replay,
    behind: Distribution,
    windows: Vec<Observed>,
}

#[derive(Serialize)]
pub struct Lateness {
    pub events: u64,
    pub share_behind: f64,
    pub p50_ms: i64,
    pub p90_ms: i64,
    pub p99_ms: i64,
    pub p99_9_ms: i64,
    pub max_ms: i64,
}

#[derive(Serialize)]
pub struct Tradeoff {
    pub window: String,
    pub watermark_delay: Span,
    pub allowed_lateness: Span,
    pub on_time: f64,
    pub corrected: f64,
    pub too_late: f64,
    /// These two count from a window's end, in event time.
    pub published_after: Span,
    pub final_after: Span,
    /// The count is taken at the busiest moment, over all keys.
    pub open_windows: u64,
}

pub struct Advice {
    pub lateness: Lateness,
    /// How many events were behind by more than the bound before, and by no more than this one.
    pub histogram: Vec<(Span, u64)>,
    pub choices: Vec<Tradeoff>,
    pub watermark_delay: Span,
    pub allowed_lateness: Span,
}

pub(super) fn round_up(span: Span) -> Span {
    let round = ROUND_MILLIS.into_iter().map(Span::from_millis).find(|round| *round >= span);
    round.unwrap_or(Span::DAY.times(span.millis() / Span::DAY.millis() + 1))
}

/// Only the windows' bounds matter to lateness, and each once.
pub(super) fn only_bounds(mut config: Config) -> Config {
    for window in config.windows.values_mut() {
        (window.allowed_lateness, window.early) = (Span::ZERO, None);
        window.values = [(String::new(), Value::of(Function::Count, None))].into();
        window.alerts.clear();
        if let Shape::Grid(grid) = &mut window.shape {
            grid.fill = None;
        }
    }
    config
}

impl Advisor {
    pub fn new(config: Config, stream: &str) -> Advisor {
        let config = only_bounds(config);
        let stream = &config.streams[stream];
        let windows = config
            .windows_of(stream)
            .map(|window| Observed { name: window.name.clone(), ..Observed::default() })
            .collect();
        Advisor { replay: Replay::new(&config, stream), behind: Distribution::default(), windows }
    }

    /// Fails with the first rejection, once it has taken the events that have none.
    pub fn push(&mut self, record: &[u8], now: Time) -> Result<(), Rejection> {
        let events = whole_events(record, self.replay.ingest.stream.explode.as_ref())?;
        let outcomes = events.iter().map(|event| self.push_event(event.as_bytes(), now));
        outcomes.fold(Ok(()), Result::and)
    }

    fn push_event(&mut self, event: &[u8], now: Time) -> Result<(), Rejection> {
        let offset = self.replay.ingest.sources[0].position;
        let checkpoint = &self.replay.ingest.sources[0].checkpoint;
        let filtered = checkpoint.ledger.filtered;
        let (clock, newest) = (checkpoint.clock, checkpoint.clock.max(checkpoint.previous));
        let mut rejected = self.replay.push(offset, event, now, &mut |replayed| count(&mut self.windows, replayed));
        rejected.pop().map_or(Ok(()), |rejected| Err(rejected.rejection))?;
        let ingest = &self.replay.ingest;
        if ingest.sources[0].checkpoint.ledger.filtered > filtered {
            return Ok(());
        }
        // The clock waits for a second event to confirm a leap; that event is still behind the first if it is near it.
        let newest = newest.filter(|newest| *newest - ingest.event_time <= ingest.stream.max_future).or(clock);
        self.behind.add(newest.map_or(Span::ZERO, |newest| (newest - ingest.event_time).max(Span::ZERO)));
        for (window, observed) in ingest.windows.iter().zip(&mut self.windows) {
            observed.events += u64::from(window.earliest_end.is_some());
            if let Some((clock, end)) = clock.zip(window.earliest_end).filter(|(clock, end)| clock >= end) {
                observed.overdue.add(clock - end);
            }
        }
        Ok(())
    }

    /// `None` if no event was usable.
    pub fn finish(self) -> Option<Advice> {
        let Advisor { replay, behind, mut windows } = self;
        replay.finish(&mut |replayed| count(&mut windows, replayed));
        let events = Some(behind.count(..)).filter(|events| *events > 0)?;
        let [p50, p90, p99, p99_9, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(|q| behind.quantile(q));
        let worst = behind.0.range(..=MAX_AWAITED).next_back().map_or(Span::ZERO, |(span, _)| *span);
        let (watermark_delay, allowed_lateness) =
            (round_up(p99.min(worst)), round_up(worst.times(2)).max(MIN_ADVISED_LATENESS));
        let distinct = |spans: &[Span]| spans.iter().map(|span| round_up(worst.min(*span))).collect::<BTreeSet<_>>();
        let (delays, mut allowances) = (distinct(&[Span::ZERO, p90, p99, p99_9, max]), distinct(&[Span::ZERO, p99_9]));
        allowances.insert(allowed_lateness);
        let mut choices = Vec::new();
        for window in &windows {
            choices.extend(
                delays.iter().flat_map(|delay| allowances.iter().map(|lateness| window.choice(*delay, *lateness))),
            );
        }
        let mut histogram = BTreeMap::new();
        behind.0.iter().for_each(|(span, count)| *histogram.entry(round_up(*span)).or_default() += count);
        let [p50_ms, p90_ms, p99_ms, p99_9_ms, max_ms] = [p50, p90, p99, p99_9, max].map(Span::millis);
        let share_behind = behind.count(Span::MILLISECOND..) as f64 / events as f64;
        Some(Advice {
            lateness: Lateness { events, share_behind, p50_ms, p90_ms, p99_ms, p99_9_ms, max_ms },
            histogram: histogram.into_iter().collect(),
            choices,
            watermark_delay,
            allowed_lateness,
        })
    }
}

fn count(windows: &mut [Observed], replayed: Replayed<'_>) {
    if let Replayed::Result(output) = replayed
        && output.kind == RecordKind::Final
        && let Some(observed) = windows.iter_mut().find(|observed| observed.name == output.rules.name)
    {
        // A sliding window exists from its last event on. Rounding keeps the maps small where any time can be a bound.
        let is_sliding = matches!(output.rules.shape, crate::config::Shape::Sliding(_));
        let opened = if is_sliding { output.end - Span::MILLISECOND } else { output.start };
        let step = Span::from_millis(100);
        *observed.starts.entry(opened.floor(step)).or_default() += 1;
        *observed.ends.entry(output.end.ceil(step)).or_default() += 1;
    }
}

impl Observed {
    fn choice(&self, watermark_delay: Span, allowed_lateness: Span) -> Tradeoff {
        let final_after = Span::from_millis(watermark_delay.millis() + allowed_lateness.millis());
        let (late, too_late) = (self.overdue.count(watermark_delay..), self.overdue.count(final_after..));
        let share = |count: u64| count as f64 / self.events.max(1) as f64;
        let (mut ends, mut open, mut open_windows) = (self.ends.iter().peekable(), 0, 0);
        for (start, opened) in &self.starts {
            while let Some((_, closed)) = ends.next_if(|(end, _)| **end + final_after <= *start) {
                open -= closed;
            }
            open += opened;
            open_windows = open_windows.max(open);
        }
        Tradeoff {
            window: self.name.clone(),
            watermark_delay,
            allowed_lateness,
            on_time: share(self.events - late),
            corrected: share(late - too_late),
            too_late: share(too_late),
            published_after: watermark_delay,
            final_after,
            open_windows,
        }
    }
}
