//! Where tumbling and hopping windows begin and end, in UTC or on a zone's clocks.

use jiff::civil::Date;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::Extent;
use crate::config::GridShape;
use crate::time::{Span, Time};

/// Windows that start at every multiple of `every`, moved on by `shift`.
#[derive(Clone, Debug)]
pub struct Grid {
    size: Span,
    every: Span,
    shift: Span,
    pub(super) fill: Option<Span>,
    clock: Clock,
}

#[derive(Clone, Debug)]
enum Clock {
    Utc,
    /// Each local day is one step, however long it is and even if its midnight is skipped.
    Days(TimeZone),
    /// Each window has so many months.
    Months(TimeZone, u8),
    /// A step ends wherever the local clock shows a multiple of `every`, so a repeated hour is two steps.
    PartsOfDays(TimeZone),
}

fn offset(zone: &TimeZone, time: Time) -> Span {
    Span::from_seconds(zone.to_offset(time.timestamp()).seconds().into())
}

impl Grid {
    /// The shape must have passed its check.
    pub fn new(&GridShape { size, every, ref zone, offset, months, fill }: &GridShape) -> Grid {
        let clock = match (zone.as_ref().map(|name| TimeZone::get(name).expect("checked with the shape")), months) {
            (zone, Some(count)) => Clock::Months(zone.unwrap_or(TimeZone::UTC), count),
            (None, _) => Clock::Utc,
            (Some(zone), _) if every < Span::DAY => Clock::PartsOfDays(zone),
            (Some(zone), _) => Clock::Days(zone),
        };
        Grid { size, every, shift: offset.unwrap_or_default(), fill, clock }
    }

    /// The last window that holds `time`.
    #[inline]
    pub(super) fn last_window(&self, time: Time) -> Extent {
        match &self.clock {
            Clock::PartsOfDays(zone) => {
                let from = self.steps(zone).at_or_before(time);
                Extent { from, to: self.steps(zone).forward(from, self.steps_in_a_window()) }
            }
            Clock::Months(_, count) => {
                let [from, to] = months_around(self.local(time), *count).map(|day| self.instant(day));
                Extent { from, to }
            }
            Clock::Utc | Clock::Days(_) => {
                let start = self.local(time).floor(self.every);
                Extent { from: self.instant(start), to: self.instant(start + self.size) }
            }
        }
    }

    /// The first end that is later than `time`.
    pub(super) fn end_after(&self, time: Time) -> Time {
        match &self.clock {
            Clock::PartsOfDays(zone) => self.steps(zone).after(time),
            Clock::Months(..) => self.last_window(time).to,
            _ => self.instant((self.local(time) - self.size).floor(self.every) + self.every + self.size),
        }
    }

    pub(super) fn start_of(&self, end: Time) -> Time {
        match &self.clock {
            Clock::PartsOfDays(zone) => self.steps(zone).back(end, self.steps_in_a_window()),
            Clock::Months(..) => self.last_window(end - Span::MILLISECOND).from,
            _ => self.instant((self.local(end) - self.size).floor(self.every)),
        }
    }

    /// Returns the end of the last window that `fill` sends after the one that ends at `end`.
    pub(super) fn filled_until(&self, end: Time) -> Time {
        let Some(fill) = self.fill else { return end };
        self.last_window(self.start_of(self.end_after(end + fill)) - Span::MILLISECOND).to
    }

    fn steps<'a>(&self, zone: &'a TimeZone) -> Steps<'a> {
        Steps { zone, every: self.every, shift: self.shift }
    }

    pub(super) fn has_whole_steps(&self) -> bool {
        self.size.millis() % self.every.millis() == 0
    }

    fn steps_in_a_window(&self) -> i64 {
        self.size.millis() / self.every.millis()
    }

    /// Returns the time on a clock that has no shift and no changes. In a zone that is the start of its day.
    #[inline]
    fn local(&self, time: Time) -> Time {
        let (Clock::Days(zone) | Clock::Months(zone, _)) = &self.clock else { return time - self.shift };
        let day = (time + offset(zone, time) - self.shift).floor(Span::DAY);
        // Clocks that are set back over the start of a day do not go back to the day before.
        if self.instant(day + Span::DAY) <= time { day + Span::DAY } else { day }
    }

    /// Returns when the clocks first show it, or else when they jump over it.
    #[inline]
    fn instant(&self, local: Time) -> Time {
        let shown = local + self.shift;
        let (Clock::Days(zone) | Clock::Months(zone, _)) = &self.clock else { return shown };
        let readings = zone.to_ambiguous_timestamp(TimeZone::UTC.to_datetime(shown.timestamp()));
        let is_skipped = matches!(readings.offset(), AmbiguousOffset::Gap { .. });
        let Ok(first) = readings.earlier() else { return shown };
        let jump = is_skipped.then(|| zone.following(first).next()).flatten();
        jump.map_or(first, |jump| jump.timestamp()).into()
    }
}

/// Returns the first day of the period of `count` months that has `day`, and that of the next.
fn months_around(day: Time, count: u8) -> [Time; 2] {
    let (date, count) = (TimeZone::UTC.to_datetime(day.timestamp()).date(), i32::from(count));
    let first = (i32::from(date.year()) * 12 + i32::from(date.month()) - 1) / count * count;
    [first, first + count].map(|month| {
        let date = Date::new((month / 12) as i16, (month % 12 + 1) as i8, 1);
        date.and_then(|date| TimeZone::UTC.to_timestamp(date.into())).map_or(Time::MAX, Time::from)
    })
}

/// The instants at which a zone's clocks show a multiple of `every`, and `shift` more. No zone changes its clocks twice in one step.
struct Steps<'a> {
    zone: &'a TimeZone,
    every: Span,
    shift: Span,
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
        let on_clock = |offset: Span| (time + offset - self.shift).floor(self.every) + self.shift + ahead - offset;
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
            let plain =
                [(15, 1), (20, 7), (60, 1), (60, 24), (120, 1), (360, 1), (360, 2), (720, 3)].map(|one| (one, 0));
            for ((every, steps), shift) in [&plain[..], &[((60, 2), 15), ((360, 1), 150), ((480, 1), 360)]].concat() {
                let (size, offset) = (minutes(every * steps), Some(minutes(shift)));
                let name = zone.iana_name().map(String::from);
                let grid =
                    Grid::new(&GridShape { size, every: minutes(every), zone: name, offset, ..GridShape::default() });
                let shows_multiple = |time: &Time| {
                    let local = zone.to_datetime(time.timestamp());
                    (i64::from(local.hour()) * 60 + i64::from(local.minute())) % every == shift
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
