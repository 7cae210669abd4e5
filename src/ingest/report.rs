//! Findings, added up over partitions and put into words, for the log, `status` and the closing summary.

use indexmap::IndexMap;
use serde::Serialize;

use crate::format::{FieldPresence, Finding, Findings, FindingsDelta, Ledger, Problem};
use crate::position::{Offset, Partition};

#[derive(Default)]
pub struct Report {
    pub ledger: Ledger,
    pub fields: FieldPresence,
    /// Each finding comes with the partition of its example.
    pub(super) findings: IndexMap<(Problem, String), (Partition, Finding)>,
}

/// One thing that a user should know.
#[derive(Serialize)]
pub struct Notice {
    pub problem: Problem,
    /// A dead letter's reason, a field or a window.
    pub subject: String,
    pub count: u64,
    pub message: String,
}

/// How a message names a record.
pub type Locator = fn(&Partition, Offset) -> String;

pub fn by_offset(partition: &Partition, offset: Offset) -> String {
    format!("offset {offset} of {partition}")
}

pub fn by_line(_: &Partition, offset: Offset) -> String {
    format!("line {}", offset.next())
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

impl Report {
    /// The newest example is kept.
    pub fn add(&mut self, partition: &Partition, finding: Finding) {
        let key = (finding.problem, finding.subject.clone());
        match self.findings.get_mut(&key) {
            Some((_, known)) if known.at > finding.at => known.count += finding.count,
            known => {
                let count = finding.count + known.map_or(0, |(_, known)| known.count);
                self.findings.insert(key, (partition.clone(), Finding { count, ..finding }));
            }
        }
    }

    /// Adds what is committed for one partition: its entry in the journal, and its checkpoint's counts since then.
    pub fn add_committed(&mut self, partition: &Partition, mut findings: Findings, since: &FindingsDelta) {
        findings.add(since);
        self.fields.merge(&findings.fields);
        findings.list.into_iter().for_each(|finding| self.add(partition, finding));
    }

    pub fn totals(&self) -> String {
        let Ledger {
            read,
            accepted,
            filtered,
            duplicates,
            dead,
            skipped,
            too_late,
            dead_elements,
            duplicate_elements,
            unusable,
            guessed,
            ..
        } = self.ledger;
        let further = [
            (dead_elements, "dead elements of lists"),
            (duplicate_elements, "duplicate elements of lists"),
            (unusable, "events with an unusable value"),
            (guessed, "events with a guessed time"),
            (too_late, "events too late for a window"),
        ];
        let further = further.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {what}: {count}"));
        let further: String = further.collect();
        let if_any = |count: u64, what: &str| if count > 0 { format!("{count} {what}, ") } else { String::new() };
        let dropped = if_any(filtered, "filtered") + &if_any(duplicates, "duplicates");
        format!(
            "read {}: {accepted} accepted, {dropped}{dead} dead, {skipped} skipped{further}",
            counted(read, "record")
        )
    }

    /// The findings, and then the configured fields that no event has had.
    pub fn notices(&self, locate: Locator) -> impl Iterator<Item = Notice> {
        let findings = self.findings.values().map(move |(partition, finding)| {
            let Finding { problem, subject, count, example, offset, .. } = finding;
            let (events, place) = (counted(*count, "event"), locate(partition, *offset));
            let message = match problem {
                Problem::Dead => format!("{} ({subject}), such as {place}: {example}", counted(*count, "dead letter")),
                Problem::Guessed => format!("guessed the time in {events}, such as {place}: {example}"),
                Problem::TooLate => {
                    format!("{events} came too late for the window `{subject}`, such as {place}: {example}")
                }
                Problem::Leap => format!("a leap in time made {events} too late: {place} {example}"),
                Problem::Unusable | Problem::MissingField => {
                    format!("left out an unusable value of {events}, such as {place}: {example}")
                }
            };
            Notice { problem: *problem, subject: subject.clone(), count: *count, message }
        });
        findings.chain(self.fields.unseen.iter().map(|(field, nearest)| {
            let hint = nearest.as_ref().map(|nearest| format!("; the nearest that events do have is `{nearest}`"));
            let message = format!("no event has had the field `{field}`{}", hint.unwrap_or_default());
            Notice { problem: Problem::MissingField, subject: field.to_owned(), count: 0, message }
        }))
    }
}
