//! What ingest does with one event: filter it, tell its time, and give it to every window, series and analyzer.

use super::analyzers::{add_to_all, read_for_all};
use super::duplicates::Dedupe;
use super::event_time::event_time;
use super::series::Fallback;
use super::source::SourcePartition;
use super::{Ingest, Record};
use crate::config::Stream;
use crate::effect::TooLate;
use crate::event::{Event, Exploded, IssueKind, RecordParts, Rejection, valid_json};
use crate::format::{Leap, Place, Problem};
use crate::position::{Offset, Origin};
use crate::schema::Picked;
use crate::time::Time;

/// What became of an event that is no dead letter. A record has the greatest fate of its events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Filtered,
    Duplicate,
    Accepted,
}

/// One event of a record.
#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    /// There is an index if the record had a list.
    pub index: Option<u32>,
    pub text: &'a str,
    /// If there are picks, `text` has only their values.
    pub picked: Option<&'a Picked>,
    /// This has the whole event, where `text` may be slim.
    pub exploded: Option<&'a Exploded>,
    /// The verdict of `dedupe` on this place holds for the event.
    pub place: Place,
}

impl<'a> Element<'a> {
    /// Makes the event of a record that has no other.
    #[inline(always)]
    pub fn only(record: &Record<'_>, text: &'a str, picked: Option<&'a Picked>) -> Element<'a> {
        Element { index: None, text, picked, exploded: None, place: Place::new(record.offset, 0) }
    }
}

impl Ingest {
    /// Every consumer of the event reads it first, so that a dead letter leaves no trace in any of them.
    /// The rejection is boxed so that the result comes back in registers.
    #[inline(always)]
    pub(super) fn apply(
        &mut self,
        index: usize,
        record: &Record<'_>,
        &Element { index: element, text, picked, exploded, place }: &Element<'_>,
        now: Time,
    ) -> Result<Fate, Box<Rejection>> {
        let (source, offset) = (&mut self.sources[index], record.offset);
        let is_new = offset >= source.next;
        if element.is_some() && source.dead.has(offset, element) {
            return Ok(Fate::Accepted);
        }
        let parts = RecordParts { topic: &self.source_topics[index], key: record.key, headers: record.headers };
        let event = match picked {
            Some(picked) => self.extractor.adopt(text, &picked.found, record.timestamp, &parts),
            None => self.extractor.pick_from(text, record.timestamp, &parts)?,
        };
        let whole = || {
            let text = match exploded {
                Some(exploded) => exploded.whole(element.unwrap_or(0)),
                None => self.decoding.as_ref().filter(|_| element.is_none())?.whole(record)?,
            };
            Some(valid_json(&text))
        };
        if is_new {
            source.findings.observe(&event, whole);
        }
        match self.predicate.verdict(&event) {
            Some(true) => {}
            Some(false) => return Ok(Fate::Filtered),
            // An unusable value may be why the event is left out, and that must not go unsaid.
            None if self.stream.strict => return Ok(event.ensure_no_issues().map(|()| Fate::Filtered)?),
            None => {
                if is_new {
                    source.count_findings(&event, offset, None, now);
                }
                return Ok(Fate::Filtered);
            }
        }
        let time = match picked.and_then(|picked| picked.millis) {
            Some(millis) => Time::from_millis(millis),
            None => event_time(&event, self.time, &self.time_settings)?,
        };
        let origin = Origin { partition: &source.partition, offset, element };
        let stamped = record.timestamp.map_or(now, |timestamp| timestamp.min(now));
        // A copy moves the clock, so that which copy counts makes no other event late.
        if source.verdicts.as_mut().is_some_and(|verdicts| verdicts.is_duplicate(place)) {
            if is_new {
                source.advance(time, stamped, offset, &self.stream);
            }
            return Ok(Fate::Duplicate);
        }
        let id = self.dedupe.as_ref().and_then(|dedupe| dedupe.id(&event, exploded));
        let only_claims = self.dedupe.as_ref().is_some_and(Dedupe::only_claims);
        let must_read = !only_claims || self.stream.strict;
        if must_read && !self.analyzers.is_empty() {
            read_for_all(&mut self.analyzers, &event);
        }
        if !is_new && source.dead.are_all {
            // The event was accepted, whatever a window or series that was added since would say.
            add_to_all(&mut self.analyzers, index, origin, time, source.checkpoint.latest_with(time, stamped));
            source.audit.add(origin, time, self.stream.horizon(now));
            return Ok(Fate::Accepted);
        }
        if must_read {
            self.sharing.read(&event, &mut self.windows);
        }
        let ensure_whole = || if self.stream.strict { event.ensure_no_issues() } else { Ok(()) };
        // It is kept even with no series, so that one which is added later knows what to stay below.
        let written = source.write_times.next_micros(&source.checkpoint, record.timestamp, now);
        if self.series.is_empty() {
            ensure_whole()?;
        } else {
            let (fallback, stamp) = (Fallback { time, origin, key: record.key }, record.timestamp.unwrap_or(time));
            let placed = (self.series.iter_mut().zip(self.windows.len()..))
                .filter_map(|(series, table)| Some((series, written.min(source.share(table, offset, time)?))))
                .try_for_each(|((mapper, rows), written)| mapper.place(&event, Some(fallback), stamp, written, rows))
                .and_then(|()| ensure_whole());
            let keep = placed.is_ok() && is_new && self.feeds_stores;
            self.series.iter_mut().for_each(|(_, rows)| rows.settle(keep));
            placed?;
        }
        if let Some(dedupe) = self.dedupe.as_mut().filter(|dedupe| dedupe.claimant.is_some()) {
            let (until, watermark) = (time.min(self.stream.horizon(now)), source.checkpoint.watermark);
            if id.is_some_and(|id| dedupe.claim((index, place), &id, until, watermark)) || only_claims {
                source.advance(time, stamped, offset, &self.stream);
                return Ok(Fate::Duplicate);
            }
        }

        if self.feeds_stores && !self.analyzers.is_empty() {
            add_to_all(&mut self.analyzers, index, origin, time, source.checkpoint.latest_with(time, stamped));
        }
        if !is_new {
            source.audit.add(origin, time, self.stream.horizon(now));
            return Ok(Fate::Accepted);
        }
        source.checkpoint.written_micros = written;
        if self.feeds_stores {
            source.checkpoint.history.digest.add(origin, time, self.stream.horizon(now));
        }
        let (mut was_too_late, mut leap) = (false, None);
        for &table in self.sharing.add(&event, time, source.checkpoint.watermark, &mut self.windows) {
            let window = &mut self.windows[table];
            if source.share(table, offset, time).is_some()
                && let Some(watermark) = window.add(time, source.checkpoint.watermark)
            {
                was_too_late = true;
                let late = TooLate { window: window.name(), key: window.folder.key(), time, watermark, origin };
                self.late_writer.send_too_late(
                    &late,
                    whole().as_deref().unwrap_or(event.text()),
                    self.late_limit_bytes,
                    &mut self.outbox,
                );
                source.findings.count(Problem::TooLate, window.name(), now, || {
                    let way_out = "raise `allowed_lateness`, or see `tidemark advise`";
                    (offset, format!("its time is {time}, and the watermark was {watermark}; {way_out}"))
                });
                let delay = self.stream.watermark_delay;
                let is_to_blame = |leap: &Leap| time >= leap.from - delay && window.closes_at(time) <= leap.to - delay;
                leap = leap.or(source.checkpoint.leap.filter(is_to_blame));
            }
        }
        source.checkpoint.ledger.too_late += u64::from(was_too_late);
        if leap.is_some() || !event.issues().is_empty() {
            source.count_findings(&event, offset, leap, now);
        }
        self.event_time = time;
        source.advance(time, stamped, offset, &self.stream);
        self.ticked = None;
        Ok(Fate::Accepted)
    }
}

impl SourcePartition {
    #[inline]
    fn advance(&mut self, time: Time, stamped: Time, offset: Offset, stream: &Stream) {
        let offsets = [self.last_offset.replace(offset).unwrap_or(offset), offset];
        self.checkpoint.observe(time, stamped, offsets, stream);
        (self.has_news, self.known_end, self.silent) = (true, None, None);
    }

    #[cold]
    fn count_findings(&mut self, event: &Event<'_>, offset: Offset, leap: Option<Leap>, now: Time) {
        let (issues, ledger) = (event.issues(), &mut self.checkpoint.ledger);
        for issue in issues.iter() {
            let problem = if issue.trouble == IssueKind::Guessed { Problem::Guessed } else { Problem::Unusable };
            self.findings.count(problem, event.path(issue.slot), now, || (offset, event.describe(issue)));
        }
        let has = |trouble| u64::from(issues.iter().any(|issue| issue.trouble == trouble));
        ledger.unusable += has(IssueKind::Unusable);
        ledger.guessed += has(IssueKind::Guessed);
        if let Some(Leap { offset, from, to }) = leap {
            let example = || (offset, format!("moved the clock from {from} to {to}; check its producer's clock"));
            self.findings.count(Problem::Leap, "", now, example);
        }
    }
}
