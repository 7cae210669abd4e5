//! Pages through a range of one Cassandra partition, however many expired or deleted rows lie in it.
//!
//! Until the table's grace period is over, such a row is a tombstone, and Cassandra fails a request that meets 100,000
//! of them. Nothing tells where they are, so a stretch that fails is cut into shorter ones, which are read in turn.

use std::ops::{Range, RangeInclusive};

use scylla::deserialize::row::DeserializeRow;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::response::query_result::QueryResult;
use scylla::response::{PagingState, PagingStateResponse};

use crate::Result;
use crate::cassandra::Cassandra;
use crate::format::Cursor;
use crate::time::Time;

/// A failure costs as much as a hundred empty answers, so many parts are cheaper than many rounds of halving.
const PARTS: i64 = 16;
/// A replica that fails for another reason fails every stretch, however short.
const MAX_FAILURES_IN_A_ROW: u32 = 128;
const FIRST_BEYOND_ASCII: i64 = 0x80;

pub type Answer = Result<(QueryResult, PagingStateResponse), ExecutionError>;

/// What the bounds of a statement can tell apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Bounds {
    Times,
    TimesAndIds,
}

pub struct RangePager {
    /// The last stretch is the one that is being read.
    stretches: Vec<Range<Cursor>>,
    paging: PagingState,
    /// The last row that the current stretch has given.
    reached: Option<Cursor>,
    failures_in_a_row: u32,
    bounds: Bounds,
    is_reversed: bool,
}

impl RangePager {
    pub fn new(range: Range<Cursor>, bounds: Bounds, is_reversed: bool) -> RangePager {
        let stretches = if range.is_empty() { Vec::new() } else { vec![range] };
        RangePager { stretches, paging: PagingState::start(), reached: None, failures_in_a_row: 0, bounds, is_reversed }
    }

    /// From now on the statement returns rows of every id.
    pub fn bound_by_ids(&mut self) {
        self.bounds = Bounds::TimesAndIds;
    }

    pub fn is_done(&self) -> bool {
        self.stretches.is_empty()
    }

    /// What to ask Cassandra for, unless the walk is done.
    pub fn next_request(&self) -> Option<(&Range<Cursor>, PagingState)> {
        Some((self.stretches.last()?, self.paging.clone()))
    }

    /// Takes the answer to [`RangePager::next_request`]. It may give no rows although more follow.
    pub fn advance<Row: for<'a, 'b> DeserializeRow<'a, 'b>>(
        &mut self,
        cassandra: &Cassandra,
        answer: Answer,
        key: impl Fn(&Row) -> Cursor,
    ) -> Result<Vec<Row>> {
        let (page, more) = match answer {
            Ok(answer) => answer,
            Err(error) if is_read_failure(&error) && self.shorten() => return Ok(Vec::new()),
            Err(error) => return Err(cassandra.failed(error)),
        };
        let rows = cassandra.rows::<Row>(page)?;
        self.failures_in_a_row = 0;
        match more.into_paging_control_flow().continue_value() {
            Some(paging) => (self.paging, self.reached) = (paging, rows.last().map(key).or(self.reached.take())),
            None => {
                self.stretches.pop();
                (self.paging, self.reached) = (PagingState::start(), None);
            }
        }
        Ok(rows)
    }

    /// Replaces what is left of the current stretch with its parts. Returns false if that cannot help.
    fn shorten(&mut self) -> bool {
        let Some(mut rest) = self.stretches.pop() else { return false };
        match self.reached.take() {
            Some(reached) if self.is_reversed => rest.end = reached,
            Some(reached) if self.bounds == Bounds::Times => rest.start = Cursor::at(reached.time.next()),
            Some(reached) => rest.start = reached.successor(),
            None => {}
        }
        let mut parts = split(rest, self.bounds);
        self.failures_in_a_row += 1;
        let can_help = parts.len() > 1 && self.failures_in_a_row <= MAX_FAILURES_IN_A_ROW;
        if !self.is_reversed {
            parts.reverse();
        }
        self.stretches.extend(parts);
        self.paging = PagingState::start();
        can_help
    }
}

/// Version 4 of the protocol has no code for why a replica failed.
fn is_read_failure(error: &ExecutionError) -> bool {
    matches!(error, ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::ReadFailure { .. }, _)))
}

/// Returns adjoining parts in rising order. A range that has room for only one row stays whole.
fn split(range: Range<Cursor>, bounds: Bounds) -> Vec<Range<Cursor>> {
    let Range { start, end } = &range;
    let last_time = end.time.millis() - i64::from(end.id.is_empty());
    let mut cuts: Vec<_> =
        spread(start.time.millis() + 1..=last_time).map(|millis| Cursor::at(Time::from_millis(millis))).collect();
    if cuts.is_empty() && bounds == Bounds::TimesAndIds {
        let ids = ids_between(&start.id, (end.time == start.time).then_some(&end.id));
        cuts.extend(ids.into_iter().map(|id| Cursor { time: start.time, id }));
    }
    let starts = [start].into_iter().chain(&cuts);
    starts.zip(cuts.iter().chain([end])).map(|(start, end)| start.clone()..end.clone()).collect()
}

/// The shortest ids that lie strictly between two, in rising order. Cassandra orders text by code point, as Rust does.
fn ids_between(low: &str, high: Option<&str>) -> Vec<String> {
    let code = |text: &str| text.chars().next().map(rank);
    for length in low.char_indices().map(|(at, _)| at).chain([low.len()]) {
        let (prefix, rest) = low.split_at(length);
        let first = code(rest).map_or(0, |code| code + 1);
        let last = match high.and_then(|high| high.strip_prefix(prefix)) {
            Some(rest) => code(rest).map_or(-1, |code| code - i64::from(rest.chars().count() == 1)),
            None => rank(char::MAX),
        };
        // Nearly all ids are ASCII, so the rest of Unicode begins as one part.
        let last = if first < FIRST_BEYOND_ASCII { last.min(FIRST_BEYOND_ASCII) } else { last };
        let letters = spread(first..=last).filter_map(|code| ('\0'..=char::MAX).nth(code as usize));
        let mut ids: Vec<_> = letters.map(|letter| format!("{prefix}{letter}")).collect();
        ids.retain(|id| high.is_none_or(|high| id.as_str() < high));
        if !ids.is_empty() {
            return ids;
        }
    }
    Vec::new()
}

/// How many characters come before this one. Unlike code points, ranks have no gap where the surrogates are.
fn rank(letter: char) -> i64 {
    ('\0'..letter).size_hint().0 as i64
}

/// Returns up to [`PARTS`] evenly spaced numbers of the range, from its first on.
fn spread(range: RangeInclusive<i64>) -> impl Iterator<Item = i64> {
    let count = (range.end() - range.start() + 1).max(0);
    let taken = count.min(PARTS);
    (0..taken).map(move |part| range.start() + count * part / taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_loses_nothing_and_ends_at_any_single_row() {
        let letters = ['\0', '\u{1}', '0', '1', 'z', '\u{7f}', '\u{80}', 'я', '\u{d7ff}', '\u{e000}', char::MAX];
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut keys: [Cursor; 3] = std::array::from_fn(|_| Cursor {
                time: random.choice([Time::MIN, Time::from_millis(0), Time::from_millis(1), Time::MAX]).unwrap(),
                id: (0..random.u8(..4)).map(|_| random.choice(letters).unwrap()).collect(),
            });
            keys.sort();
            let [start, row, end] = keys;
            let (mut range, mut rounds) = (start..end, 0);
            while range.contains(&row) && range != (row.clone()..row.clone().successor()) {
                let parts = split(range.clone(), Bounds::TimesAndIds);
                assert!(parts.len() > 1 && parts.iter().all(|part| !part.is_empty()), "{range:?}");
                assert!(parts[0].start == range.start && parts[parts.len() - 1].end == range.end);
                assert!(parts.array_windows().all(|[one, next]| one.end == next.start));
                range = parts.into_iter().find(|part| part.contains(&row)).unwrap();
                rounds += 1;
                assert!(rounds < 50, "{range:?}");
            }
        }
    }
}
