//! Where tumbling and hopping windows begin and end, in UTC or on a zone's clocks.

use jiff::tz::TimeZone;

use super::Extent;
use crate::time::{Span, Time};

/// Windows that start at every multiple of `every`.
#[derive(Clone, Debug)]
pub struct Grid {
    size: Span,
    every: Span,
    clock: Clock,
}

#[derive(Clone, Debug)]
enum Clock {
    Utc,
    /// Each local day is one step, however long it is and even if its midnight is skipped.
    Days(TimeZone),
    /// A step ends wherever the local clock shows a multiple of `every`, so a repeated hour is two steps.
    PartsOfDays(TimeZone),
}

fn offset(zone: &TimeZone, time: Time) -> Span {
    Span::from_seconds(zone.to_offset(time.timestamp()).seconds().into())
}

impl Grid {
    pub fn new(size: Span, every: Span, zone: Option<TimeZone>) -> Grid {
        let clock = zone.map_or(Clock::Utc, if every < Span::DAY { Clock::PartsOfDays } else { Clock::Days });
        Grid { size, every, clock }
    }

    /// The last window that holds `time`.
    #[inline]
    pub(super) fn last_window(&self, time: Time) -> Extent {
        if let Clock::PartsOfDays(zone) = &self.clock {
            let steps = Steps { zone, every: self.every };
            let from = steps.at_or_before(time);
            return Extent { from, to: steps.forward(from, self.steps()) };
        }
        let start = self.local(time).floor(self.every);
        Extent { from: self.instant(start), to: self.instant(start + self.size) }
    }

    /// The first end that is later than `time`.
    pub(super) fn end_after(&self, time: Time) -> Time {
        match &self.clock {
            Clock::PartsOfDays(zone) => Steps { zone, every: self.every }.after(time),
            _ => self.instant((self.local(time) - self.size).floor(self.every) + self.every + self.size),
        }
    }

    pub(super) fn start_of(&self, end: Time) -> Time {
        match &self.clock {
            Clock::PartsOfDays(zone) => Steps { zone, every: self.every }.back(end, self.steps()),
            _ => self.instant((self.local(end) - self.size).floor(self.every)),
        }
    }

    fn steps(&self) -> i64 {
        self.size.millis() / self.every.millis()
    }

    /// What the zone's clocks show, as if that were UTC.
    #[inline]
    fn local(&self, time: Time) -> Time {
        let Clock::Days(zone) = &self.clock else { return time };
        time + offset(zone, time)
    }

    /// The first instant of a local day; where the clocks skip midnight, that is when they jump.
    #[inline]
    fn instant(&self, local: Time) -> Time {
        let Clock::Days(zone) = &self.clock else { return local };
        zone.to_timestamp(TimeZone::UTC.to_datetime(local.timestamp())).map_or(local, Time::from)
    }
}

/// The instants at which a zone's clocks show a multiple of `every`. No zone changes its clocks twice in one step.
struct Steps<'a> {
    zone: &'a TimeZone,
    every: Span,
}

impl Steps<'_> {
    fn at_or_before(&self, time: Time) -> Time {
        self.nearest(time, Span::ZERO, -1)
    }

    fn after(&self, time: Time) -> Time {
        self.nearest(time, self.every, 1)
    }

    /// Looks on the clock of `time`, and if that is changed before the boundary comes, on the one beyond the change.
    fn nearest(&self, time: Time, ahead: Span, direction: i64) -> Time {
        let on_clock = |offset: Span| (time + offset).floor(self.every) + ahead - offset;
        let holding = offset(self.zone, on_clock(offset(self.zone, time)));
        let first = on_clock(holding);
        if offset(self.zone, first) == holding { first } else { first + self.every.times(direction) }
    }

    fn forward(&self, mut boundary: Time, mut steps: i64) -> Time {
        while steps > 1 {
            let change = self.zone.following(boundary.timestamp()).next().map(|change| Time::from(change.timestamp()));
            let even = change.map_or(steps, |change| ((change - boundary).millis() - 1) / self.every.millis());
            let taken = even.min(steps - 1);
            (boundary, steps) = (self.after(boundary + self.every.times(taken)), steps - taken - 1);
        }
        if steps == 1 { self.after(boundary) } else { boundary }
    }

    fn back(&self, mut boundary: Time, mut steps: i64) -> Time {
        while steps > 0 {
            let change = self.zone.preceding(boundary.next().timestamp()).next();
            let even = change
                .map_or(steps, |change| (boundary - Time::from(change.timestamp())).millis() / self.every.millis());
            let taken = even.min(steps - 1);
            boundary = self.at_or_before(boundary - self.every.times(taken) - Span::MILLISECOND);
            steps -= taken + 1;
        }
        boundary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_days_follow_the_local_clock_through_its_changes() {
        let minutes = |count: i64| Span::from_seconds(60 * count);
        for (zone, around) in [
            ("Europe/Berlin", "2026-03-29T01:00:00Z"),
            ("Europe/Berlin", "2026-10-25T01:00:00Z"),
            ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),
            ("Australia/Lord_Howe", "2026-10-03T15:30:00Z"),
            ("America/Santiago", "2026-09-06T04:00:00Z"),
            ("Asia/Kolkata", "2026-07-01T00:00:00Z"),
        ] {
            let (zone, around) = (TimeZone::get(zone).unwrap(), Time::from(around.parse::<jiff::Timestamp>().unwrap()));
            for (every, steps) in [(15, 1), (20, 7), (60, 1), (60, 24), (120, 1), (360, 1), (360, 2), (720, 3)] {
                let grid = Grid::new(minutes(every * steps), minutes(every), Some(zone.clone()));
                let shows_multiple = |time: &Time| {
                    let local = zone.to_datetime(time.timestamp());
                    (i64::from(local.hour()) * 60 + i64::from(local.minute())) % every == 0
                };
                let all: Vec<Time> =
                    (-6000..6000).map(|minute| around + minutes(minute)).filter(shows_multiple).collect();
                for time in (-3000..3000)
                    .step_by(5)
                    .flat_map(|at| [0, 1].map(|less| around + minutes(at) - Span::from_millis(less)))
                {
                    let next = all.partition_point(|boundary| *boundary <= time);
                    let window = Extent { from: all[next - 1], to: all[next - 1 + steps as usize] };
                    assert_eq!((grid.end_after(time), grid.last_window(time)), (all[next], window), "{every} {time}");
                    assert_eq!(grid.start_of(window.to), window.from, "{every} {time}");
                }
            }
        }
    }
}
