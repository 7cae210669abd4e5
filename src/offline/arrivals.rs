//! How late the records of a live stream's partitions arrive. Each partition is judged by its own clock, as in a worker.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::advisor::{Distribution, only_bounds, round_up};
use super::replay::Replay;
use crate::config::{Config, Stream};
use crate::event::whole_events;
use crate::ingest::Record;
use crate::position::Partition;
use crate::time::{Span, Time};

const BIN_EDGES_SECONDS: [i64; 14] = [0, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21_600, 86_400];
const OTHER_DELAYS_SECONDS: [i64; 9] = [0, 1, 2, 5, 10, 30, 60, 300, 1800];
const OTHER_ALLOWANCES_SECONDS: [i64; 8] = [0, 60, 300, 1800, 3600, 21_600, 86_400, 604_800];

pub struct Arrivals {
    config: Config,
    stream: Stream,
    partitions: HashMap<Partition, Replay>,
    behind: Distribution,
    /// Each window has its count of events, and how far the clock was past the end of each one's first window.
    windows: Vec<(u64, Distribution)>,
}

#[derive(Serialize)]
pub struct ArrivalReport {
    events: u64,
    p50_ms: i64,
    p99_ms: i64,
    max_ms: i64,
    histogram: Vec<Bin>,
    windows: Vec<WindowChoices>,
}

/// These events were further behind their partition's clock than the bin before, and no further than this.
#[derive(Serialize)]
struct Bin {
    up_to_ms: i64,
    events: u64,
}

#[derive(Serialize)]
struct WindowChoices {
    window: String,
    events: u64,
    choices: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    watermark_delay_ms: i64,
    allowed_lateness_ms: i64,
    on_time: u64,
    corrected: u64,
    too_late: u64,
}

impl Arrivals {
    pub fn new(config: &Config, stream: &Stream) -> Arrivals {
        let windows = config.windows_of(stream).map(|_| Default::default()).collect();
        let (config, stream) = (config.clone(), stream.clone());
        Arrivals { config, stream, partitions: HashMap::new(), behind: Distribution::default(), windows }
    }

    /// Takes the partition's next record, whose value is JSON. What a worker would not accept is passed over.
    pub fn push(&mut self, partition: &Partition, record: &Record<'_>, now: Time) {
        let Replay { ingest, .. } = self
            .partitions
            .entry(partition.clone())
            .or_insert_with(|| Replay::of_topic(&only_bounds(self.config.clone()), &self.stream, &partition.topic));
        for event in whole_events(record.value.unwrap_or_default(), self.stream.explode.as_ref()).unwrap_or_default() {
            let source = &ingest.sources[0];
            let (clock, accepted) = (source.checkpoint.clock, source.checkpoint.ledger.accepted);
            let record = Record { offset: source.position, value: Some(event.as_bytes()), ..*record };
            let is_usable = ingest.accept(0, &record, now).is_empty();
            ingest.outbox().clear();
            if !is_usable || ingest.sources[0].checkpoint.ledger.accepted == accepted {
                continue;
            }
            self.behind.add(clock.map_or(Span::ZERO, |clock| (clock - ingest.event_time).max(Span::ZERO)));
            for (window, (events, overdue)) in ingest.windows.iter().zip(&mut self.windows) {
                *events += u64::from(window.earliest_end.is_some());
                if let Some((clock, end)) = clock.zip(window.earliest_end).filter(|(clock, end)| clock >= end) {
                    overdue.add(clock - end);
                }
            }
        }
    }

    /// The settings are edges too, so that no bin lies on both sides of one.
    fn histogram(&self) -> Vec<Bin> {
        let (delay, furthest) = (self.stream.watermark_delay, self.behind.quantile(1.0));
        let limits = self.config.windows_of(&self.stream).map(|window| delay + window.allowed_lateness);
        let mut edges: BTreeSet<Span> = limits.chain([delay]).collect();
        let needed = edges.last().map_or(furthest, |limit| furthest.max(*limit + Span::MILLISECOND));
        let round = BIN_EDGES_SECONDS.map(Span::from_seconds);
        edges.insert(round.into_iter().find(|edge| *edge >= needed).unwrap_or(round_up(needed)));
        edges.extend(round.into_iter().filter(|edge| *edge < needed));
        let mut counted = 0;
        let bin = |edge: Span| {
            let within = self.behind.count(..=edge);
            Bin { up_to_ms: edge.millis(), events: within - std::mem::replace(&mut counted, within) }
        };
        edges.into_iter().map(bin).collect()
    }

    pub fn finish(self) -> ArrivalReport {
        let [p50_ms, p99_ms, max_ms] = [0.5, 0.99, 1.0].map(|q| self.behind.quantile(q).millis());
        let beside = |own: Span, others: &[i64]| {
            others.iter().copied().map(Span::from_seconds).chain([own]).collect::<BTreeSet<_>>()
        };
        let delays = beside(self.stream.watermark_delay, &OTHER_DELAYS_SECONDS);
        let windows = self.config.windows_of(&self.stream).zip(&self.windows).map(|(window, (events, overdue))| {
            let outcome = |delay: Span, allowance: Span| {
                let (late, too_late) = (overdue.count(delay..), overdue.count(delay + allowance..));
                Outcome {
                    watermark_delay_ms: delay.millis(),
                    allowed_lateness_ms: allowance.millis(),
                    on_time: events - late,
                    corrected: late - too_late,
                    too_late,
                }
            };
            let allowances = beside(window.allowed_lateness, &OTHER_ALLOWANCES_SECONDS);
            let choices =
                delays.iter().flat_map(|delay| allowances.iter().map(|allowance| outcome(*delay, *allowance)));
            WindowChoices { window: window.name.clone(), events: *events, choices: choices.collect() }
        });
        ArrivalReport {
            events: self.behind.count(..),
            p50_ms,
            p99_ms,
            max_ms,
            histogram: self.histogram(),
            windows: windows.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::position::{NO_HEADERS, Offset};

    #[test]
    fn each_partition_is_judged_by_its_own_clock_under_each_choice() {
        let text = "name = 'n'\n[stream.s]\ntopics = 't'\ntime = 'ts'\ntime_unit = 's'\nwatermark_delay = '10s'
            [window.w]\ntumbling = '1m'\nallowed_lateness = '2m'";
        let config = Config::parse(text).unwrap();
        let (mut arrivals, start) = (Arrivals::new(&config, &config.streams["s"]), 1_800_000_000);
        let now = Time::from_millis((start + 3600) * 1000);
        // The second partition is ten minutes behind the first, and in order.
        for (partition, second) in [(0, 600), (0, 605), (1, 1), (0, 599), (1, 2), (0, 530), (0, 10), (1, 3)] {
            let json = format!(r#"{{"ts":{}}}"#, start + second);
            let value = Some(json.as_bytes());
            let record = Record { offset: Offset(0), timestamp: Some(now), key: None, value, headers: NO_HEADERS };
            arrivals.push(&Partition::new("t", partition), &record, now);
        }
        let report = arrivals.finish();
        assert_eq!((report.events, report.max_ms), (8, 595_000));
        let bins = report.histogram.iter().filter(|bin| bin.events > 0).map(|bin| (bin.up_to_ms / 1000, bin.events));
        assert_eq!(Vec::from_iter(bins), [(0, 5), (10, 1), (120, 1), (600, 1)]);
        let under = |settings| {
            let is_it = |one: &&Outcome| (one.watermark_delay_ms, one.allowed_lateness_ms) == settings;
            report.windows[0].choices.iter().find(is_it).map(|one| [one.on_time, one.corrected, one.too_late]).unwrap()
        };
        assert_eq!([(10_000, 120_000), (5000, 0), (300_000, 300_000)].map(under), [[6, 1, 1], [5, 0, 3], [7, 1, 0]]);
    }
}
