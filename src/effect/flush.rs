//! When a batch is flushed. Both stages follow this policy, and each only says how full its batch is.

use std::time::Duration;

use crate::time::{Span, Time};

/// A batch gathers records for this long once the log is read to its end.
const CAUGHT_UP_DELAY: Duration = Duration::from_millis(20);
/// A batch gathers records for this long while the log has more.
pub const BACKLOG_DELAY: Duration = Duration::from_millis(1000);
/// A backlog that brings this many records in that time is deep. Its batches gather for longer, since more windows are then
/// due and final at once, and are stored only once.
const DEEP_BACKLOG_RECORDS: u32 = 100_000;
const DEEP_BACKLOG_DELAY: Duration = Duration::from_millis(3000);
/// A batch that a later stage waits for gathers records for no longer than this.
const AWAITED_DELAY: Duration = Duration::from_millis(100);
const PROGRESS_DELAY: Duration = Duration::from_millis(200);
/// Rows may go ahead of their batch for this long. The longer it aggregates, the less Redis and the publishers have to do.
const ROWS_AHEAD_DELAY: Duration = Duration::from_millis(5000);
/// Under a steady flow librdkafka never reports the end, since no fetch comes back empty. A record this young says as much.
const FRESH: Span = Span::from_millis(500);
const BUSY_WAIT: Duration = Duration::from_millis(2);
/// A record ends this wait at once. A rebalance does not.
const QUIET_WAIT: Duration = Duration::from_millis(100);
/// Waking is most of what an idle worker does, so it waits longer once nothing has come for a while.
const RESTING_WAIT: Duration = Duration::from_millis(250);
const RESTS_AFTER: Duration = Duration::from_secs(3);

/// What a stage's open batch holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchState {
    Empty,
    /// The batch holds only offsets, which nobody waits for.
    OnlyOffsets,
    Filling,
    /// A later stage waits for the batch, so it gathers records only briefly.
    Awaited,
    /// What the batch has made goes ahead of its commit, once it has gathered for this long.
    Ahead(Duration),
    /// The batch can hold no more rows. They may go ahead, while the rest aggregates for longer.
    RowsFull,
    Full,
}

/// Which of the earlier writes are still unacknowledged.
#[derive(Clone, Copy, Default)]
pub struct Unacknowledged {
    pub rows: bool,
    pub batch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Flush,
    SendRows,
    /// The batch has no room, and the earlier writes must end first.
    AwaitWrites,
    /// The stage reads on, and waits this long for a first record.
    Read(Duration),
}

/// The policy's times are on a monotonic clock, and may count from any moment.
#[derive(Default)]
pub struct FlushPolicy {
    empty_since: Option<Duration>,
    filling_since: Option<Duration>,
    rows_sent_at: Option<Duration>,
    unsent_since: Option<Duration>,
    records: u32,
    /// A partition has a backlog if the last thing read from it was a record that had waited there.
    has_backlog: Vec<bool>,
}

impl FlushPolicy {
    /// Takes, for each partition, whether it is read from now on.
    pub fn note_seek(&mut self, is_read: impl Iterator<Item = bool>) {
        self.has_backlog = is_read.collect();
    }

    #[inline]
    pub fn note_record(&mut self, partition: usize, timestamp: Option<Time>, wall_clock: Time) {
        self.has_backlog[partition] = timestamp.is_none_or(|timestamp| timestamp < wall_clock - FRESH);
        self.records = self.records.saturating_add(1);
    }

    pub fn note_end(&mut self, partition: usize) {
        self.has_backlog[partition] = false;
    }

    /// A batch whose rows have gone ahead for long enough counts as full.
    pub fn escalate(&self, state: BatchState, now: Duration) -> BatchState {
        let is_overdue = self.filling_since.is_some_and(|since| now - since >= ROWS_AHEAD_DELAY);
        if state == BatchState::RowsFull && is_overdue { BatchState::Full } else { state }
    }

    /// The caller must carry the action out. `state` comes from [`FlushPolicy::escalate`].
    pub fn next_action(&mut self, state: BatchState, unacknowledged: Unacknowledged, now: Duration) -> Action {
        if state == BatchState::Empty {
            let empty_for = now - *self.empty_since.get_or_insert(now);
            return Action::Read(if empty_for < RESTS_AFTER { QUIET_WAIT } else { RESTING_WAIT });
        }
        self.empty_since = None;
        let filling_since = *self.filling_since.get_or_insert(now);
        let age = now - self.rows_sent_at.unwrap_or(filling_since);
        let has_backlog = self.has_backlog.contains(&true);
        if let BatchState::Ahead(gathers) = state {
            let unsent_for = now - *self.unsent_since.get_or_insert(now);
            if unacknowledged.rows || unsent_for < if has_backlog { AWAITED_DELAY } else { gathers } {
                return Action::Read(BUSY_WAIT);
            }
            self.unsent_since = None;
            if unacknowledged.batch || now - filling_since < PROGRESS_DELAY {
                self.rows_sent_at = Some(now);
                return Action::SendRows;
            }
        }
        let delay = match state {
            BatchState::Full | BatchState::Ahead(_) => Duration::ZERO,
            BatchState::RowsFull => Duration::MAX,
            BatchState::Awaited => AWAITED_DELAY,
            _ if has_backlog && self.records >= DEEP_BACKLOG_RECORDS => DEEP_BACKLOG_DELAY,
            _ if has_backlog => BACKLOG_DELAY,
            BatchState::OnlyOffsets => PROGRESS_DELAY,
            _ => CAUGHT_UP_DELAY,
        };
        match state {
            // Only one batch is written at a time, so that batches commit in order.
            _ if age >= delay && !unacknowledged.rows && !unacknowledged.batch => {
                (self.filling_since, self.rows_sent_at, self.unsent_since, self.records) = (None, None, None, 0);
                Action::Flush
            }
            BatchState::RowsFull if !unacknowledged.rows => {
                self.rows_sent_at = Some(now);
                Action::SendRows
            }
            BatchState::RowsFull | BatchState::Full => Action::AwaitWrites,
            _ => Action::Read(if age < DEEP_BACKLOG_DELAY { BUSY_WAIT } else { QUIET_WAIT }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{AwaitWrites, Flush, Read, SendRows};
    use super::BatchState::{Ahead, Empty, Filling, Full, OnlyOffsets, RowsFull};
    use super::*;

    const NONE: Unacknowledged = Unacknowledged { rows: false, batch: false };
    const BATCH: Unacknowledged = Unacknowledged { rows: false, batch: true };
    const ROWS: Unacknowledged = Unacknowledged { rows: true, batch: false };
    const BUSY: Action = Read(BUSY_WAIT);

    /// Each step has the millisecond, the batch, the earlier writes, and what must follow.
    #[track_caller]
    fn assert_timeline(record_age_seconds: i64, steps: &[(u64, BatchState, Unacknowledged, Action)]) {
        let (mut policy, wall_clock) = (FlushPolicy::default(), Time::from_millis(0));
        policy.note_seek([true, false].into_iter());
        policy.note_record(0, Some(wall_clock - Span::from_seconds(record_age_seconds)), wall_clock);
        for &(millis, state, unacknowledged, action) in steps {
            let now = Duration::from_millis(millis);
            assert_eq!(policy.next_action(policy.escalate(state, now), unacknowledged, now), action, "at {millis}");
        }
    }

    #[test]
    fn fresh_records_are_flushed_after_20_ms_and_bare_offsets_after_200() {
        let records = [(100, Filling, NONE, BUSY), (119, Filling, NONE, BUSY), (120, Filling, NONE, Flush)];
        let offsets = [(130, OnlyOffsets, NONE, BUSY), (329, OnlyOffsets, NONE, BUSY), (330, OnlyOffsets, NONE, Flush)];
        assert_timeline(0, &[&[(0, Empty, NONE, Read(QUIET_WAIT))][..], &records, &offsets].concat());
    }

    #[test]
    fn a_stage_wakes_less_often_after_three_empty_seconds_until_something_comes() {
        let (quiet, resting) = (Read(QUIET_WAIT), Read(RESTING_WAIT));
        let empty = [(500, Empty, NONE, quiet), (3499, Empty, NONE, quiet), (3500, Empty, NONE, resting)];
        assert_timeline(0, &[&empty[..], &[(3600, Full, NONE, Flush), (3601, Empty, NONE, quiet)]].concat());
    }

    #[test]
    fn a_backlog_is_flushed_each_second_or_when_the_batch_is_full() {
        let by_time = [(0, Filling, NONE, BUSY), (999, Filling, NONE, BUSY), (1000, Filling, NONE, Flush)];
        assert_timeline(60, &[&by_time[..], &[(1001, Full, NONE, Flush)]].concat());
    }

    #[test]
    fn a_deep_backlog_is_flushed_after_three_seconds_or_at_its_end() {
        let (mut policy, wall_clock) = (FlushPolicy::default(), Time::from_millis(0));
        policy.note_seek([true].into_iter());
        for (millis, is_at_end, action) in
            [(0, false, BUSY), (2999, false, BUSY), (3000, false, Flush), (3001, false, BUSY), (3021, true, Flush)]
        {
            (0..DEEP_BACKLOG_RECORDS).for_each(|_| policy.note_record(0, None, wall_clock));
            if is_at_end {
                policy.note_end(0);
            }
            assert_eq!(policy.next_action(Filling, NONE, Duration::from_millis(millis)), action, "at {millis}");
        }
    }

    #[test]
    fn no_batch_is_flushed_before_the_last_is_acknowledged() {
        let waiting = [(0, Filling, BATCH, BUSY), (5000, Filling, ROWS, Read(QUIET_WAIT))];
        assert_timeline(0, &[&waiting[..], &[(6000, Full, BATCH, AwaitWrites), (7000, Full, NONE, Flush)]].concat());
    }

    #[test]
    fn claims_go_ahead_one_lot_at_a_time_and_are_committed_now_and_then() {
        let ahead = Ahead(Duration::from_millis(10));
        let first =
            [(0, ahead, NONE, BUSY), (10, ahead, NONE, SendRows), (11, ahead, ROWS, BUSY), (30, ahead, ROWS, BUSY)];
        let then = [(31, ahead, BATCH, SendRows), (190, ahead, NONE, BUSY), (200, ahead, NONE, Flush)];
        assert_timeline(0, &[&first[..], &then].concat());
    }

    #[test]
    fn rows_go_ahead_of_their_batch_for_five_seconds() {
        let ahead =
            [(0, RowsFull, BATCH, SendRows), (500, RowsFull, ROWS, AwaitWrites), (900, RowsFull, NONE, SendRows)];
        let then = [(1800, Filling, NONE, BUSY), (5000, RowsFull, BATCH, AwaitWrites), (5100, RowsFull, NONE, Flush)];
        assert_timeline(60, &[ahead, then].concat());
    }
}
