//! What ingest does with one record: find its events, judge each one's time, and fold it into the batch.

use super::decode::{Decoded, Decoding};
use super::series::Fallback;
use super::source::SourcePartition;
use super::{Ingest, Record};
use crate::config::{Stream, TimeSettings};
use crate::effect::{RejectedEvent, TooLate};
use crate::event::{
    Contents, DeadLetterReason, Event, Exploded, IssueKind, RecordParts, Rejection, Slot, contents, explain_by_headers,
    is_possible, spells_an_hour, valid_json,
};
use crate::format::{Leap, Problem};
use crate::position::{Offset, Origin};
use crate::time::Time;

/// What became of an event that is no dead letter. A record has the greatest fate of its events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Filtered,
    Accepted,
}

/// One event of a record.
#[derive(Clone, Copy)]
struct Element<'a> {
    /// There is an index if the record had a list.
    index: Option<u32>,
    text: &'a str,
    /// This has the whole event, where `text` may be slim.
    exploded: Option<&'a Exploded>,
}

impl Ingest {
    /// Takes the next record of the partition with this index, and returns what of it is to be a dead letter.
    #[inline]
    pub fn accept(&mut self, index: usize, record: &Record<'_>, now: Time) -> Vec<RejectedEvent> {
        if record.offset < self.sources[index].position {
            return Vec::new();
        }
        let Some(decoding) = &mut self.decoding else { return self.take(index, record, record.value.map(Ok), now) };
        let mut json = std::mem::take(&mut self.decoded);
        let rejected = match decoding.decode(record, &mut json).filter(|_| !self.sources[index].is_held) {
            Some(Decoded { key, value }) => {
                self.take(index, &Record { key: key.as_deref().or(record.key), ..*record }, value, now)
            }
            None => {
                self.sources[index].is_held = true;
                Vec::new()
            }
        };
        self.decoded = json;
        rejected
    }

    /// `json` is the record's value, decoded if it has a schema.
    #[inline(always)]
    fn take(
        &mut self,
        index: usize,
        record: &Record<'_>,
        json: Option<Result<&[u8], Rejection>>,
        now: Time,
    ) -> Vec<RejectedEvent> {
        let (source, mut rejected) = (&mut self.sources[index], Vec::new());
        source.audit.pass(record.offset);
        let is_new = record.offset >= source.next;
        let json = json.filter(|json| !json.as_ref().is_ok_and(|json| json.trim_ascii_start().is_empty()));
        self.had_list = false;
        let outcome = match json.map(|json| json.and_then(contents)) {
            None => None,
            Some(Err(rejection)) => Some(Err(rejection)),
            Some(Ok(Contents::One(text))) if self.exploder.is_none() => {
                Some(self.apply(index, record, Element { index: None, text: &text, exploded: None }, now))
            }
            Some(Ok(contents)) => self.apply_all(index, record, &contents, now, &mut rejected).transpose(),
        };
        if !is_new {
            rejected.clear();
        }

        let (source, has_registry) =
            (&mut self.sources[index], self.decoding.as_ref().is_some_and(Decoding::has_registry));
        source.reach(record.offset.next());
        if is_new {
            source.checkpoint.history.mark_if_due(source.next);
            let ledger = &mut source.checkpoint.ledger;
            ledger.read += 1;
            ledger.dead_elements += rejected.len() as u64;
            match outcome {
                Some(Ok(Fate::Accepted)) => ledger.accepted += 1,
                Some(Ok(Fate::Filtered)) => ledger.filtered += 1,
                Some(Err(rejection)) => {
                    ledger.dead += 1;
                    let rejection = explain_by_headers(rejection, record.headers, has_registry);
                    rejected.push(RejectedEvent { rejection, element: None });
                }
                None => ledger.skipped += 1,
            }
            for RejectedEvent { rejection, .. } in &rejected {
                source
                    .findings
                    .count(Problem::Dead, rejection.reason.name(), now, || (record.offset, rejection.to_string()));
            }
        }
        for analyzer in self.analyzers.iter_mut().filter(|analyzer| analyzer.is_full()) {
            analyzer.cut(&self.sources);
        }
        rejected
    }

    /// Takes a record that may hold any number of events, and returns `None` if it holds none.
    fn apply_all(
        &mut self,
        index: usize,
        record: &Record<'_>,
        contents: &Contents<'_>,
        now: Time,
        rejected: &mut Vec<RejectedEvent>,
    ) -> Result<Option<Fate>, Rejection> {
        let exploded = self.exploder.as_ref().map(|exploder| exploder.explode(contents)).transpose()?;
        if exploded.as_ref().is_some_and(Exploded::is_empty)
            && let Some((_, text)) = contents.events().next()
        {
            // A misspelt `explode` gives no event at all, and must still be named.
            self.sources[index].findings.observe(&self.extractor.pick(&text, record.timestamp)?, || None);
        }
        let (exploded, mut fate) = (exploded.as_ref(), None);
        let listed = exploded.is_none().then(|| contents.events()).into_iter().flatten();
        for (place, text) in listed.chain(exploded.into_iter().flat_map(Exploded::events)) {
            let element = Element { index: place, text: &text, exploded };
            let Some(place) = place else { return self.apply(index, record, element, now).map(Some) };
            self.had_list = true;
            let outcome = self.apply(index, record, element, now).unwrap_or_else(|rejection| {
                let whole = exploded.map_or_else(|| text.into_owned(), |exploded| exploded.whole(place));
                rejected.push(RejectedEvent { rejection, element: Some((place, whole)) });
                Fate::Accepted
            });
            fate = fate.max(Some(outcome));
        }
        Ok(fate)
    }

    /// Every consumer of the event reads it first, so that a dead letter leaves no trace in any of them.
    fn apply(
        &mut self,
        index: usize,
        record: &Record<'_>,
        Element { index: element, text, exploded }: Element<'_>,
        now: Time,
    ) -> Result<Fate, Rejection> {
        let (source, offset) = (&mut self.sources[index], record.offset);
        let is_new = offset >= source.next;
        if !is_new && [None, element].iter().any(|part| source.dead.places.binary_search(&(offset, *part)).is_ok()) {
            return Ok(Fate::Accepted);
        }
        let parts = RecordParts { topic: &self.source_topics[index], key: record.key, headers: record.headers };
        let event = self.extractor.pick_from(text, record.timestamp, &parts)?;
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
            None if self.stream.strict => return event.ensure_no_issues().map(|()| Fate::Filtered),
            None => {
                if is_new {
                    source.count_findings(&event, offset, None, now);
                }
                return Ok(Fate::Filtered);
            }
        }
        let time = event_time(&event, self.time, &self.time_settings)?;
        let origin = Origin { partition: &source.partition, offset, element };
        let stamped = record.timestamp.map_or(now, |timestamp| timestamp.min(now));
        let latest = source.checkpoint.latest_with(time, stamped);
        self.analyzers.iter_mut().for_each(|analyzer| analyzer.read(&event));
        if !is_new && source.dead.are_all {
            // The event was accepted, whatever a window or series that was added since would say.
            self.analyzers.iter_mut().for_each(|analyzer| analyzer.add(index, origin, time, latest));
            source.audit.add(origin, time, self.stream.horizon(now));
            return Ok(Fate::Accepted);
        }
        self.windows.iter_mut().for_each(|window| window.read(&event));
        let ensure_whole = || if self.stream.strict { event.ensure_no_issues() } else { Ok(()) };
        if self.series.is_empty() {
            ensure_whole()?;
        } else {
            let fallback = Fallback { time, origin, key: record.key };
            let written = source.write_times.next_micros(&source.checkpoint, record.timestamp, now);
            let stamp = record.timestamp.unwrap_or(time);
            let placed = (self.series.iter_mut())
                .try_for_each(|(mapper, rows)| mapper.place(&event, Some(fallback), stamp, written, rows))
                .and_then(|()| ensure_whole());
            let keep = placed.is_ok() && is_new && self.feeds_stores;
            self.series.iter_mut().for_each(|(_, rows)| rows.settle(keep));
            placed?;
            if is_new {
                source.checkpoint.written_micros = written;
            }
        }

        if self.feeds_stores {
            self.analyzers.iter_mut().for_each(|analyzer| analyzer.add(index, origin, time, latest));
        }
        if !is_new {
            source.audit.add(origin, time, self.stream.horizon(now));
            return Ok(Fate::Accepted);
        }
        if self.feeds_stores {
            source.checkpoint.history.digest.add(origin, time, self.stream.horizon(now));
        }
        let (mut was_too_late, mut leap) = (false, None);
        for window in &mut self.windows {
            if let Some(watermark) = window.add(time, source.checkpoint.watermark) {
                was_too_late = true;
                let late = TooLate { window: window.name(), key: window.key(), time, watermark, origin };
                late.write(whole().as_deref().unwrap_or(event.text()), self.late_limit_bytes, &mut self.outbox);
                source.findings.count(Problem::TooLate, window.name(), now, || {
                    let way_out = "raise `allowed_lateness`, or see `tidemark advise`";
                    (offset, format!("its time is {time}, and the watermark was {watermark}; {way_out}"))
                });
                let delay = self.stream.watermark_delay;
                let is_to_blame = |leap: &Leap| time >= leap.from - delay && window.is_too_late(time, leap.to - delay);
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

#[inline]
fn event_time(event: &Event<'_>, field: Option<Slot>, settings: &TimeSettings) -> Result<Time, Rejection> {
    let Some(slot) = field else {
        return event.stamp.filter(|stamp| is_possible(*stamp)).ok_or_else(|| {
            DeadLetterReason::MissingTime
                .because("the record has no usable timestamp; set the stream's `time` to a field")
        });
    };
    let time =
        event.vital(slot, DeadLetterReason::UnreadableTime, |value| event.time(slot, value, settings, event.stamp))?;
    let missing = "is missing or null; the stream's `time` names it as the event's time";
    let time = time.ok_or_else(|| {
        let issue = event.issues().first().map(|issue| format!(", and {}", event.describe(issue)));
        DeadLetterReason::MissingTime.because(event.explain(slot, missing) + &issue.unwrap_or_default())
    })?;
    if event.stamp.is_some_and(|stamp| time - stamp <= settings.max_future) {
        return Ok(time);
    }
    let text = event.get(slot).and_then(|value| value.text().ok()).unwrap_or_default();
    let (reason, cause) = if settings.unit.is_none() && settings.format.is_none() && spells_an_hour(&text) {
        let cause =
            "which seems to spell a date; set `time_format`, such as \"%Y%m%d%H\", or `time_unit` if it does not";
        (DeadLetterReason::UnreadableTime, cause.to_owned())
    } else if event.stamp.is_some() {
        let way_out = "mend the producer's clock or the stream's `time_zone`, or raise `max_future`";
        let cause =
            format!("which is {time}, more than {} after its record's timestamp; {way_out}", settings.max_future);
        (DeadLetterReason::FutureTime, cause)
    } else {
        return Ok(time);
    };
    Err(reason.because(event.explain(slot, &cause)))
}
