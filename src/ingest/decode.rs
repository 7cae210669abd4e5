//! Decodes a record by its schema, and holds its partition while the registry has yet to give that schema.
//!
//! A partition that is held takes no record. When the schemas have come, it is read again from where it stopped.

use std::collections::BTreeSet;

use super::{Ingest, Record};
use crate::config::{Config, Stream};
use crate::event::{Answer, Decoder, MAX_EVENT_BYTES, Named, Rejection, Undecoded, Width, is_possible};
use crate::schema::lanes::as_text;
use crate::schema::{Picked, SchemaId};
use crate::time::{Span, Time};

/// The records after the one that waits are searched for their ids too, since each hold costs a new fetch from Kafka.
const MAX_AWAITED: usize = 256;
const ASK_AGAIN_AFTER: Span = Span::from_seconds(10);

pub(super) struct Decoding {
    decoder: Decoder,
    reads_keys: bool,
    max_future: Span,
    awaited: BTreeSet<SchemaId>,
    /// The registry first lacked a schema at this time.
    unknown_since: Option<Time>,
}

pub(super) struct Decoded<'a> {
    /// It is `None` unless a registry's serializer wrote the key, and something reads it.
    pub key: Option<Vec<u8>>,
    pub value: Value<'a>,
}

/// A record's value, as far as it is decoded.
pub(super) enum Value<'a> {
    Null,
    Json(&'a [u8]),
    /// The text has only the named fields' values.
    Picked(&'a str, &'a Picked),
    Rejected(Box<Rejection>),
}

impl Decoding {
    /// Returns `None` for a stream that can only have JSON.
    pub fn new(config: &Config, stream: &Stream, named: Named) -> Option<Decoding> {
        let has_registry = config.registry.is_some();
        // A series stores whole events, and `explode` narrows them itself.
        let wanted = (config.series_of(stream).next().is_none() && stream.explode.is_none()).then_some(named);
        (has_registry || stream.compiled_schema.is_some()).then(|| Decoding {
            decoder: Decoder::new(stream, has_registry, wanted),
            reads_keys: config.reads_record(stream) || config.series_of(stream).any(|one| one.previous.is_some()),
            max_future: stream.max_future,
            awaited: BTreeSet::new(),
            unknown_since: None,
        })
    }

    /// Returns `None` if the record must wait for a schema.
    #[inline(always)]
    pub fn decode<'a>(&mut self, record: &Record<'a>, buffer: &'a mut Picked) -> Option<Decoded<'a>> {
        let key = record.key.filter(|_| self.reads_keys).map_or(Ok(None), |key| self.decoder.key(key, record.headers));
        let key = key.map_err(|id| self.await_schema(id));
        let value = match record.value {
            None => Value::Null,
            Some(value)
                if self.decoder.pick(value, record.headers, buffer).is_some() && self.is_usable(buffer, record) =>
            {
                Value::Picked(as_text(&buffer.text).expect("each value was checked"), buffer)
            }
            Some(value) => match self.decoder.value(value, record.headers, Width::Narrow, &mut buffer.text) {
                Ok(json) => Value::Json(json),
                Err(Undecoded::Rejected(rejection)) => Value::Rejected(rejection.into()),
                Err(Undecoded::Awaits(id)) => {
                    self.await_schema(id);
                    return None;
                }
            },
        };
        Some(Decoded { key: key.ok()?, value })
    }

    /// A dead letter's message shows what is wrong, which takes the event's JSON.
    #[inline]
    fn is_usable(&self, picked: &Picked, record: &Record<'_>) -> bool {
        let is_near = |time| record.timestamp.is_none_or(|stamp| time - stamp <= self.max_future);
        picked.text.len() <= MAX_EVENT_BYTES
            && picked.millis.map(Time::from_millis).is_none_or(|time| is_possible(time) && is_near(time))
    }

    pub fn has_registry(&self) -> bool {
        self.decoder.has_registry()
    }

    fn await_schema(&mut self, id: SchemaId) {
        if self.awaited.len() < MAX_AWAITED {
            self.awaited.insert(id);
        }
    }

    /// Returns the record's event with all its fields, if it may have come with fewer.
    pub fn whole(&self, record: &Record<'_>) -> Option<String> {
        let mut json = Vec::new();
        let mut decode = |width| self.decoder.value(record.value?, record.headers, width, &mut json).ok().map(drop);
        decode(Width::Whole).or_else(|| decode(Width::Narrow))?;
        String::from_utf8(json).ok().filter(|json| json.starts_with('{'))
    }
}

impl Ingest {
    /// Makes it read JSON, whatever schemas the stream's topics have.
    pub fn reading_json(self) -> Ingest {
        Ingest { decoding: None, ..self }
    }

    pub fn awaited_schemas(&self) -> Vec<SchemaId> {
        self.decoding.iter().flat_map(|decoding| &decoding.awaited).copied().collect()
    }

    /// Lets every partition go on. The caller must then read each from its position again.
    pub fn learn_schemas(&mut self, answers: impl IntoIterator<Item = (SchemaId, Answer)>, now: Time) {
        let Some(decoding) = &mut self.decoding else { return };
        for (id, answer) in answers {
            decoding.unknown_since = decoding.unknown_since.or(answer.is_err().then_some(now));
            decoding.decoder.learn(id, answer);
        }
        decoding.awaited.clear();
        self.sources.iter_mut().for_each(|source| source.is_held = false);
    }

    /// Now and then forgets which ids the registry did not know.
    pub fn doubt_unknown_schemas(&mut self, now: Time) {
        if let Some(decoding) = &mut self.decoding
            && decoding.unknown_since.take_if(|since| now.distance(*since) >= ASK_AGAIN_AFTER).is_some()
        {
            decoding.decoder.forget_unknown();
        }
    }
}
