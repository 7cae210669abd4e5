//! Where in time some events lie, in little room, and what that means for a window that has missed them.

use serde::{Deserialize, Serialize};

use crate::time::{Span, Time};

/// Ranges that are no further apart than this are joined.
const MIN_GAP: Span = Span::from_seconds(10);
/// The ranges are few, because they are committed with each offset and sent with each message.
const MAX_RANGES_AHEAD: usize = 8;

/// Covers the times of some events, and may cover more. Each bound is inclusive.
///
/// Their highest time alone would not do, because one event from the future would then cover the present for years.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventTimes {
    /// Every time up to this is covered.
    until: Option<Time>,
    /// Ranges that lie apart, ahead of their partition's clock.
    ahead: Vec<(Time, Time)>,
}

impl EventTimes {
    pub fn until(until: Option<Time>) -> EventTimes {
        EventTimes { until, ahead: Vec::new() }
    }

    /// Guesses from the newest event alone. One that is more than `max_future` ahead of the clock is taken for a stray.
    pub fn guess(newest: Time, clock: Option<Time>, max_future: Span) -> EventTimes {
        let until = clock.map(|clock| if newest - clock > max_future { clock + MIN_GAP } else { newest });
        let mut times = EventTimes::until(until.min(Some(newest)));
        times.add(newest, clock);
        times
    }

    pub fn is_empty(&self) -> bool {
        self.until.is_none() && self.ahead.is_empty()
    }

    #[inline(always)]
    pub fn add(&mut self, time: Time, clock: Option<Time>) {
        if self.until.is_some_and(|until| time - until <= MIN_GAP) || Some(time) <= clock {
            time.raise(&mut self.until);
        } else {
            self.add_ahead(time, clock);
        }
    }

    #[cold]
    fn add_ahead(&mut self, time: Time, clock: Option<Time>) {
        match self.ahead.iter_mut().find(|(from, to)| *from <= time && time - *to <= MIN_GAP) {
            Some((_, to)) => *to = time.max(*to),
            None => {
                self.ahead.push((time, time));
                self.join_ranges(clock);
            }
        }
    }

    pub fn add_all(&mut self, other: &EventTimes) {
        self.until = self.until.max(other.until);
        self.ahead.extend(&other.ahead);
        self.join_ranges(None);
    }

    /// Keeps only what `other` covers too.
    pub fn narrow_to(&mut self, other: &EventTimes) {
        let until = self.until.min(other.until);
        let overlaps =
            self.ranges().flat_map(|own| other.ranges().map(move |one| (own.0.max(one.0), own.1.min(one.1))));
        *self = EventTimes { until, ahead: overlaps.filter(|(from, to)| from <= to && Some(*to) > until).collect() };
        self.join_ranges(None);
    }

    /// Whether its first range ends before that of `other`.
    pub fn is_narrower_than(&self, other: &EventTimes) -> bool {
        self.until < other.until
    }

    /// Joins the ranges that the clock has reached, those that touch, and as many more as it takes to stay small.
    pub fn join_ranges(&mut self, clock: Option<Time>) {
        let EventTimes { until, ahead } = self;
        ahead.sort_unstable();
        ahead.dedup_by(|later, earlier| {
            let touches = later.0 - earlier.1 <= MIN_GAP;
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
        ahead.retain(|(from, to)| {
            let is_reached = Some(*from) <= clock.max(until.map(|until| until + MIN_GAP));
            if is_reached {
                *until = (*until).max(Some(*to));
            }
            !is_reached
        });
        while ahead.len() > MAX_RANGES_AHEAD {
            // A gap is worth more the sooner it comes, so strays that are years ahead cannot crowd out the present.
            let present = until.unwrap_or(ahead[0].0);
            let worth = |next: &usize| {
                let (gap, distance) = (ahead[*next].0 - ahead[*next - 1].1, ahead[*next].0 - present);
                (i128::from(gap.millis()) << 48) / i128::from(distance.millis().max(1))
            };
            let next = (1..ahead.len()).min_by_key(worth).expect("there are several");
            ahead[next - 1].1 = ahead.remove(next).1;
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = (Time, Time)> {
        self.until.map(|until| (Time::MIN, until)).into_iter().chain(self.ahead.iter().copied())
    }
}

/// The events that passed while a window was not defined. The windows that could hold one of them are left out.
#[derive(Default, Serialize, Deserialize)]
pub struct Missed {
    pub times: EventTimes,
    /// Windows that end by this may have been published before they were left out.
    pub published_until: Option<Time>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(times: &EventTimes, time: Time) -> bool {
        times.ranges().any(|(from, to)| (from..=to).contains(&time))
    }

    #[test]
    fn every_event_stays_covered() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut parts, mut all, mut clock) = (<[EventTimes; 3]>::default(), Vec::new(), None);
            for _ in 0..random.usize(1..100) {
                let reach = 1 << random.u8(10..40);
                let time = Time::from_millis(random.i64(-1000..reach));
                clock = clock.max((random.u8(..20) == 0).then(|| Time::from_millis(random.i64(0..1 << 20))));
                parts[random.usize(0..3)].add(time, clock);
                all.push(time);
            }
            let (mut together, mut narrowed) = (EventTimes::default(), EventTimes::until(all.iter().copied().max()));
            parts.iter().for_each(|part| together.add_all(part));
            narrowed.narrow_to(&together);
            assert!(all.iter().all(|time| covers(&together, *time) && covers(&narrowed, *time)), "seed {seed}");
            assert!(parts.iter().chain([&together, &narrowed]).all(|times| times.ahead.len() <= MAX_RANGES_AHEAD));
        }
    }
}
