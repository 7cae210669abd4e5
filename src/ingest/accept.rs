//! What ingest does with one record: find its events, hand each on, and enter its fate in the ledger.

use super::apply::{Element, Fate};
use super::decode::{Decoded, Decoding, Value};
use super::{Ingest, Record};
use crate::effect::RejectedEvent;
use crate::event::{Exploded, Rejection, bare_object, contents, explain_by_headers};
use crate::format::{Place, Problem};
use crate::time::Time;

impl Ingest {
    /// Takes the next record of the partition with this index, and returns what of it is to be a dead letter.
    #[inline(always)]
    pub fn accept(&mut self, index: usize, record: &Record<'_>, now: Time) -> Vec<RejectedEvent> {
        if record.offset < self.sources[index].position {
            Vec::new()
        } else if self.decoding.is_some() {
            self.decode_and_take(index, record, now)
        } else {
            self.take(index, record, record.value.map_or(Value::Null, Value::Json), now)
        }
    }

    fn decode_and_take(&mut self, index: usize, record: &Record<'_>, now: Time) -> Vec<RejectedEvent> {
        let decoding = self.decoding.as_mut().expect("the caller has looked");
        let mut buffer = self.decoded.take().unwrap_or_default();
        let rejected = match decoding.decode(record, &mut buffer).filter(|_| !self.sources[index].is_held) {
            Some(Decoded { key: None, value }) => self.take(index, record, value, now),
            Some(Decoded { key: Some(key), value }) => {
                self.take(index, &Record { key: Some(&key), ..*record }, value, now)
            }
            None => {
                self.sources[index].is_held = true;
                Vec::new()
            }
        };
        self.decoded = Some(buffer);
        rejected
    }

    #[inline(never)]
    fn take(&mut self, index: usize, record: &Record<'_>, value: Value<'_>, now: Time) -> Vec<RejectedEvent> {
        let (source, mut rejected) = (&mut self.sources[index], Vec::new());
        source.audit.pass(record.offset);
        let is_new = record.offset >= source.next;
        self.had_list = false;
        let only_event = match value {
            Value::Json(json) if self.exploder.is_none() => bare_object(json).map(|text| (text, None)),
            Value::Picked(text, picked) => Some((text, Some(picked))),
            _ => None,
        };
        let outcome = match (only_event, value) {
            // A dead letter stays one when it is read again, because it may have been mended and sent anew.
            _ if source.dead.has(record.offset, None) => None,
            (Some((text, picked)), _) => Some(self.apply(index, record, &Element::only(record, text, picked), now)),
            (None, Value::Json(json)) if !json.trim_ascii_start().is_empty() => {
                self.apply_all(index, record, json, now, &mut rejected).transpose()
            }
            (None, Value::Rejected(rejection)) => Some(Err(rejection)),
            (None, _) => None,
        };
        if !is_new {
            rejected.clear();
        }

        let source = &mut self.sources[index];
        source.reach(record.offset.next());
        if is_new {
            source.checkpoint.history.mark_if_due(source.next);
            let ledger = &mut source.checkpoint.ledger;
            ledger.read += 1;
            ledger.dead_elements += rejected.len() as u64;
            match outcome {
                Some(Ok(Fate::Accepted)) => ledger.accepted += 1,
                Some(Ok(Fate::Filtered)) => ledger.filtered += 1,
                Some(Ok(Fate::Duplicate)) => ledger.duplicates += 1,
                Some(Err(rejection)) => {
                    ledger.dead += 1;
                    let has_registry = self.decoding.as_ref().is_some_and(Decoding::has_registry);
                    let rejection = explain_by_headers(*rejection, record.headers, has_registry);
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
    #[inline(never)]
    fn apply_all(
        &mut self,
        index: usize,
        record: &Record<'_>,
        json: &[u8],
        now: Time,
        rejected: &mut Vec<RejectedEvent>,
    ) -> Result<Option<Fate>, Box<Rejection>> {
        let contents = &contents(json)?;
        let exploded = self.exploder.as_ref().map(|exploder| exploder.explode(contents)).transpose()?;
        let exploded = exploded.map(|exploded| exploded.heed(record.headers));
        if exploded.as_ref().is_some_and(Exploded::is_empty)
            && let Some((_, text)) = contents.events().next()
        {
            // A misspelt `explode` gives no event at all, and must still be named.
            self.sources[index].findings.observe(&self.extractor.pick(&text, record.timestamp)?, || None);
        }
        let (exploded, mut fate, mut duplicates) = (exploded.as_ref(), None, 0);
        let by_record = exploded.filter(|_| self.dedupe.as_ref().is_some_and(|dedupe| dedupe.is_by_record));
        let listed = exploded.is_none().then(|| contents.events()).into_iter().flatten();
        for (number, text) in listed.chain(exploded.into_iter().flat_map(Exploded::events)) {
            let judged = number.map_or(0, |number| by_record.map_or(number, |exploded| exploded.first_sibling(number)));
            let element = Element {
                index: number,
                text: &text,
                picked: None,
                exploded,
                place: Place::new(record.offset, judged),
            };
            let outcome = self.apply(index, record, &element, now);
            let Some(number) = number else { return outcome.map(Some) };
            self.had_list = true;
            let outcome = match outcome {
                Ok(outcome) => outcome,
                // The copy that counts has made this dead letter already.
                Err(_) if self.is_duplicate(index, element.place) => Fate::Duplicate,
                Err(rejection) => {
                    let whole = exploded.map_or_else(|| text.into_owned(), |exploded| exploded.whole(number));
                    rejected.push(RejectedEvent { rejection: *rejection, element: Some((number, whole)) });
                    Fate::Accepted
                }
            };
            (fate, duplicates) = (fate.max(Some(outcome)), duplicates + u64::from(outcome == Fate::Duplicate));
        }
        let source = &mut self.sources[index];
        if fate == Some(Fate::Accepted) && record.offset >= source.next {
            source.checkpoint.ledger.duplicate_elements += duplicates;
        }
        Ok(fate)
    }
}
