//! What one input partition's events had wrong with them, counted exactly, each kind with an example.
//!
//! The journal holds the whole, and is written only when there is something new to say. The counts since then are in
//! the checkpoint. Both are committed in one transaction, so together they are exact after any crash.

use foldhash::HashMap;

use crate::effect::{Outbox, Topic};
use crate::event::{Event, FieldExtractor, Json, Slot, each_field, likeness};
use crate::format::{FieldPresence, Finding, Findings, FindingsDelta, Problem};
use crate::position::Offset;
use crate::time::{Span, Time};

const FRESH_EXAMPLE_AFTER: Span = Span::from_seconds(30);
/// Every worker reads the whole journal, so one more entry for each partition must be rare.
const SAVE_EXAMPLES_AFTER: Span = Span::DAY;
/// A broker takes 4 KiB of metadata with an offset, and the rest of a checkpoint may need two and a half.
const MAX_RECENT_BYTES: usize = 1400;

/// The exact counts of one partition's findings.
pub struct FindingCounter {
    whole: Findings,
    /// For each kind of problem, where each subject is in `whole.list`.
    places: [HashMap<String, usize>; Problem::COUNT],
    progress: Vec<FindingProgress>,
    unseen: Vec<Slot>,
    /// How many events have lacked an unseen field.
    lacking: u64,
    must_save: bool,
    saved_at: Time,
}

/// How much of a finding has been passed on.
#[derive(Default)]
struct FindingProgress {
    saved: u64,
    reported: u64,
    has_own_example: bool,
}

impl FindingCounter {
    pub fn new(mut whole: Findings, recent: &FindingsDelta, extractor: &FieldExtractor) -> FindingCounter {
        let saved: Vec<u64> = whole.list.iter().map(|finding| finding.count).collect();
        whole.add(recent);
        let progress = (saved.into_iter().zip(&whole.list))
            .map(|(saved, finding)| FindingProgress { saved, reported: finding.count, has_own_example: false })
            .collect();
        let mut places: [HashMap<_, _>; _] = Default::default();
        for (place, finding) in whole.list.iter().enumerate() {
            places[finding.problem as usize].insert(finding.subject.clone(), place);
        }
        let mut unseen = extractor.expected().to_vec();
        whole.fields.unseen.retain(|path, _| unseen.iter().any(|slot| extractor.path(*slot) == path));
        unseen.retain(|slot| !whole.fields.seen.contains(extractor.path(*slot)));
        FindingCounter { whole, places, progress, unseen, lacking: 0, must_save: false, saved_at: Time::MIN }
    }

    /// Counts one more. `example` gives the offset of a record that shows it, and what was wrong there.
    #[cold]
    pub fn count(&mut self, problem: Problem, subject: &str, now: Time, example: impl FnOnce() -> (Offset, String)) {
        let place = self.places[problem as usize].get(subject).copied().unwrap_or_else(|| {
            let (subject, example) = (subject.to_owned(), String::new());
            self.places[problem as usize].insert(subject.clone(), self.progress.len());
            self.whole.list.push(Finding { problem, subject, count: 0, example, offset: Offset(0), at: now });
            self.progress.push(FindingProgress::default());
            self.progress.len() - 1
        });
        let (finding, progress) = (&mut self.whole.list[place], &mut self.progress[place]);
        finding.count += 1;
        if !progress.has_own_example || now - finding.at >= FRESH_EXAMPLE_AFTER {
            self.must_save |= !progress.has_own_example || now - self.saved_at >= SAVE_EXAMPLES_AFTER;
            ((finding.offset, finding.example), finding.at, progress.has_own_example) = (example(), now, true);
        }
    }

    /// The next finding of each kind becomes its example, however fresh the last one is.
    pub fn renew_examples(&mut self) {
        self.progress.iter_mut().for_each(|progress| progress.has_own_example = false);
    }

    /// Notes which configured fields the event has. It costs nothing once each has been seen. `whole` gives the
    /// event with all its fields, where it came with only the configured ones.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>, whole: impl FnOnce() -> Option<String>) {
        if !self.unseen.is_empty() {
            self.look_for_unseen(event, whole);
        }
    }

    fn look_for_unseen(&mut self, event: &Event<'_>, whole: impl FnOnce() -> Option<String>) {
        let FieldPresence { seen, unseen } = &mut self.whole.fields;
        for slot in self.unseen.extract_if(.., |slot| event.mentions(*slot)) {
            unseen.remove(event.path(slot));
            self.must_save |= seen.insert(event.path(slot).to_owned());
        }
        self.lacking += 1;
        // Listing an event's fields is slow, so ever fewer events are asked for a near name.
        if self.unseen.is_empty() || !self.lacking.is_power_of_two() {
            return;
        }
        let mut paths = Vec::new();
        each_field(whole().as_deref().unwrap_or(event.text()), |path, _| paths.push(Json(path).excerpt()));
        for wanted in self.unseen.iter().map(|slot| event.path(*slot)) {
            let known = unseen.get(wanted);
            let scored = paths.iter().chain(known.into_iter().flatten()).map(|path| (likeness(wanted, path), path));
            let nearest = scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, path)| path.clone());
            if known != Some(&nearest) {
                unseen.insert(wanted.to_owned(), nearest);
                self.must_save = true;
            }
        }
    }

    pub fn fields(&self) -> &FieldPresence {
        &self.whole.fields
    }

    /// The findings since the last call, each with its count since then.
    pub fn take_news(&mut self) -> impl Iterator<Item = Finding> {
        self.whole.list.iter().zip(&mut self.progress).filter_map(|(finding, progress)| {
            let count = finding.count - std::mem::replace(&mut progress.reported, finding.count);
            (count > 0).then(|| Finding { count, ..finding.clone() })
        })
    }

    /// Writes the journal's entry if it is due, and returns what the checkpoint must add to it.
    pub fn save(&mut self, key: impl FnOnce() -> String, now: Time, outbox: &mut Outbox) -> FindingsDelta {
        let findings = self.whole.list.iter().zip(&self.progress);
        let counts: Vec<u64> = findings.map(|(finding, progress)| finding.count - progress.saved).collect();
        let bytes: usize = counts.iter().map(|count| 2 + count.checked_ilog10().unwrap_or(0) as usize).sum();
        if counts.iter().any(|count| *count > 0) && bytes <= MAX_RECENT_BYTES && !self.must_save {
            return FindingsDelta { serial: self.whole.serial, counts };
        }
        if std::mem::take(&mut self.must_save) || counts.iter().any(|count| *count > 0) {
            (self.whole.serial, self.saved_at) = (self.whole.serial + 1, now);
            self.whole
                .list
                .iter()
                .zip(&mut self.progress)
                .for_each(|(finding, progress)| progress.saved = finding.count);
            outbox.push(Topic::Journal, Some(key().as_bytes()), self.whole.encode().as_bytes());
        }
        FindingsDelta::default()
    }
}
