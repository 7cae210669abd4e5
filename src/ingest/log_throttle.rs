//! Decides which findings of a stream are due in the log: each new kind at once, and the rest once a minute.

use foldhash::HashSet;

use super::report::{Notice, Report, by_offset};
use crate::format::{FieldPresence, Finding, Ledger, Problem};
use crate::position::Partition;
use crate::time::{Span, Time};

const PERIOD: Span = Span::from_seconds(60);
/// The first few events may all be of a kind that lacks a field.
const WAIT_FOR_FIELDS: Span = Span::from_seconds(5);
/// Some stragglers are normal, so too-late events are logged only if they are more than one in so many.
const TOLERATED_ONE_IN: u64 = 100;

#[derive(Default)]
pub struct LogThrottle {
    /// All that this worker has committed.
    pub total: Report,
    /// What has not been logged, with the ledger of the present period.
    pending: Report,
    period_began: Option<Time>,
    first_event_at: Option<Time>,
    logged: HashSet<(Problem, String)>,
}

impl LogThrottle {
    /// Takes what one batch has added.
    pub fn add(&mut self, ledger: Ledger, findings: Vec<(Partition, Finding)>, fields: &FieldPresence) {
        for report in [&mut self.total, &mut self.pending] {
            report.ledger = [report.ledger, ledger].into_iter().sum();
            report.fields.merge(fields);
            findings.iter().for_each(|(partition, finding)| report.add(partition, finding.clone()));
        }
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Notice> {
        let period_is_over = now - *self.period_began.get_or_insert(now) >= PERIOD;
        if self.total.ledger.read > 0 {
            self.first_event_at.get_or_insert(now);
        }
        let has_waited = self.first_event_at.is_some_and(|first| now - first >= WAIT_FOR_FIELDS);
        let Ledger { too_late, accepted, .. } = self.pending.ledger;
        let is_due = |notice: &Notice| {
            let is_new = !self.logged.contains(&(notice.problem, notice.subject.clone()));
            match notice.problem {
                Problem::MissingField => is_new && has_waited,
                Problem::TooLate if too_late * TOLERATED_ONE_IN <= accepted => false,
                _ => is_new || period_is_over,
            }
        };
        let due: Vec<Notice> = self.pending.notices(by_offset).filter(is_due).collect();
        for kind in due.iter().map(|notice| (notice.problem, notice.subject.clone())) {
            self.pending.findings.shift_remove(&kind);
            self.logged.insert(kind);
        }
        if period_is_over {
            self.pending.findings.clear();
            (self.pending.ledger, self.period_began) = (Ledger::default(), Some(now));
        }
        due
    }

    /// What is still to be logged when the worker stops.
    pub fn take_rest(&mut self, now: Time) -> Vec<Notice> {
        self.period_began = Some(Time::MIN);
        self.take_due(now)
    }
}
