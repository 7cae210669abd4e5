//! Picks the schema that a record was written with, and gives the record's JSON.
//!
//! The decoder asks no registry itself. It says which id it lacks, and is told the answer.

use std::sync::Arc;

use foldhash::HashMap;

use super::{DeadLetterReason, Rejection, members};
use crate::config::{Field, Stream, TimeUnit};
use crate::position::Headers;
use crate::schema::{Framed, KEY_HEADER, Misfit, Need, Picked, Picks, Schema, SchemaId, VALUE_HEADER, Wanted};

/// A registry's word on an id is the schema, or why there is none to read by.
pub type Answer = Result<Arc<Schema>, String>;

pub enum Undecoded {
    Awaits(SchemaId),
    Rejected(Rejection),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Whole,
    /// The JSON need only have the fields that are wanted.
    Narrow,
}

struct Plan {
    whole: Arc<Schema>,
    narrow: Arc<Schema>,
    picks: Option<Picks>,
}

/// The fields that a stream names.
pub struct Named {
    pub fields: Vec<Field>,
    /// The field with this index is read only as the event's time.
    pub time: Option<usize>,
    pub time_unit: Option<TimeUnit>,
}

pub struct Decoder {
    file: Option<Plan>,
    /// It is `None` where there is no registry.
    registered: Option<HashMap<SchemaId, Result<Arc<Plan>, String>>>,
    /// The last plan that a record named. The next most likely has the same.
    recent: Option<(SchemaId, Arc<Plan>)>,
    /// It is `None` where whole events are needed.
    wanted: Option<Named>,
}

impl Plan {
    fn new(whole: Arc<Schema>, wanted: Option<&Named>) -> Plan {
        let Some(Named { fields, time, time_unit }) = wanted else {
            return Plan { narrow: whole.clone(), whole, picks: None };
        };
        let (paths, need) = (fields.iter().map(Field::path).collect(), &|path: &str| need(fields, path));
        let takes_millis = matches!(time_unit, None | Some(TimeUnit::Ms));
        let picks = whole.picks(&Wanted { paths, time: *time, takes_millis, need });
        Plan { narrow: whole.narrowed(need).into(), picks, whole }
    }

    #[inline]
    fn at(&self, width: Width) -> &Schema {
        if width == Width::Whole { &self.whole } else { &self.narrow }
    }
}

pub(super) fn need(wanted: &[Field], path: &str) -> Need {
    if wanted.iter().any(|field| field.holds(path)) {
        Need::All
    } else if wanted.iter().any(|field| field.is_within(path)) {
        Need::Part
    } else {
        Need::Nothing
    }
}

#[cold]
fn mismatch(misfit: &Misfit, schema: &Schema, name: &str) -> Undecoded {
    Undecoded::Rejected(if misfit.is_past_limit {
        DeadLetterReason::TooLarge.because(format!("the record cannot be read, since {misfit}; split or flatten it"))
    } else {
        let format = schema.format();
        DeadLetterReason::SchemaMismatch
            .because(format!("the record does not fit {name}, which is {format}: {misfit}; check its producer"))
    })
}

/// Says what a record that is not JSON needs, if a header names its schema.
#[cold]
pub fn explain_by_headers(rejection: Rejection, headers: &dyn Headers, has_registry: bool) -> Rejection {
    if !has_registry && rejection.reason == DeadLetterReason::NotJson && headers.last_value(VALUE_HEADER).is_some() {
        return no_registry();
    }
    rejection
}

pub(super) fn no_registry() -> Rejection {
    DeadLetterReason::NotJson.because(
        "the record names a schema by its id, and is not JSON; to read Avro or Protobuf, add a [registry] table with its `url`",
    )
}

impl Decoder {
    pub fn new(stream: &Stream, has_registry: bool, wanted: Option<Named>) -> Decoder {
        let file = stream.compiled_schema.clone().map(|schema| Plan::new(schema, wanted.as_ref()));
        Decoder { file, registered: has_registry.then(HashMap::default), recent: None, wanted }
    }

    pub fn has_registry(&self) -> bool {
        self.registered.is_some()
    }

    pub fn learn(&mut self, id: SchemaId, answer: Answer) {
        if let Some(registered) = &mut self.registered {
            registered.insert(id, answer.map(|schema| Plan::new(schema, self.wanted.as_ref()).into()));
        }
    }

    /// The registry may since have been given a schema that it lacked.
    pub fn forget_unknown(&mut self) {
        self.registered.iter_mut().for_each(|registered| registered.retain(|_, plan| plan.is_ok()));
    }

    #[inline(always)]
    fn frame<'a>(&self, value: &'a [u8], header: Option<&'a [u8]>) -> Option<Framed<'a>> {
        // Bare Avro can start with any byte, and neither Protobuf nor JSON can start like an id.
        let may_have_prefix = !matches!(self.file.as_ref().map(|file| &*file.whole), Some(Schema::Avro(_)));
        match header.and_then(|header| Framed::by_header(header, value)) {
            None if may_have_prefix => Framed::by_prefix(value),
            by_header => by_header,
        }
    }

    /// Picks the named fields out of a value, if that and its schema are plain enough. Otherwise it must be decoded.
    #[inline]
    pub fn pick(&mut self, value: &[u8], headers: &dyn Headers, picked: &mut Picked) -> Option<()> {
        // This is most likely JSON, whose headers are then read only once.
        picked.clear(self.wanted.as_ref().filter(|_| self.file.is_some() || !value.starts_with(b"{"))?.fields.len());
        let framed = self.frame(value, headers.last_value(VALUE_HEADER));
        let plan = match (&framed, &self.recent) {
            (None, _) => self.file.as_ref()?,
            (Some(framed), Some((id, plan))) if framed.id == *id => plan,
            (Some(framed), _) => {
                let plan = self.registered.as_ref()?.get(&framed.id)?.as_ref().ok()?;
                &self.recent.insert((framed.id, plan.clone())).1
            }
        };
        plan.whole.pick(plan.picks.as_ref()?, framed.as_ref(), value, picked)
    }

    /// Returns the JSON of a record's value, which is either in `json` or a part of the value itself.
    #[inline]
    pub fn value<'a>(
        &self,
        value: &'a [u8],
        headers: &dyn Headers,
        width: Width,
        json: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Undecoded> {
        json.clear();
        let header = headers.last_value(VALUE_HEADER);
        match (self.frame(value, header), &self.file) {
            (Some(framed), _) if self.registered.is_some() => self.framed(&framed, width, json).map(|()| &**json),
            (None, Some(file)) => match file.at(width).decode_bare(value, json) {
                Ok(()) => Ok(json),
                Err(_) if is_json_or_blank(value) => Ok(value),
                Err(misfit) => Err(self.bare_mismatch(value, &misfit, &file.whole)),
            },
            _ => Ok(value),
        }
    }

    #[cold]
    fn bare_mismatch(&self, value: &[u8], misfit: &Misfit, schema: &Schema) -> Undecoded {
        let mut mismatch = mismatch(misfit, schema, "the stream's `schema`");
        if let (Undecoded::Rejected(rejection), [0, 0, ..]) = (&mut mismatch, value) {
            rejection.message += ", and if the record starts with an id, have a [registry] table and no `schema`";
        }
        mismatch
    }

    #[inline]
    fn framed(&self, framed: &Framed<'_>, width: Width, json: &mut Vec<u8>) -> Result<(), Undecoded> {
        match self.registered.as_ref().and_then(|registered| registered.get(&framed.id)) {
            None => Err(Undecoded::Awaits(framed.id)),
            Some(Err(cause)) => Err(Undecoded::Rejected(DeadLetterReason::UnknownSchema.because(cause))),
            Some(Ok(plan)) => (plan.at(width).decode(framed, json))
                .map_err(|misfit| mismatch(&misfit, &plan.whole, &format!("the schema with the id {}", framed.id))),
        }
    }

    /// Returns the content of a key that a registry's serializer wrote: a string's text, and otherwise JSON. Any other
    /// key gives `None`, even if it starts like an id, as a plain number does. The error is an id that is not known yet.
    pub fn key(&self, key: &[u8], headers: &dyn Headers) -> Result<Option<Vec<u8>>, SchemaId> {
        let (header, mut json) = (headers.last_value(KEY_HEADER), Vec::new());
        let framed = header.and_then(|header| Framed::by_header(header, key)).or(Framed::by_prefix(key));
        let Some(framed) = framed.filter(|_| self.registered.is_some()) else { return Ok(None) };
        match self.framed(&framed, Width::Whole, &mut json) {
            Ok(()) => Ok(Some(serde_json::from_slice(&json).map_or(json, String::into_bytes))),
            Err(Undecoded::Awaits(id)) => Err(id),
            Err(Undecoded::Rejected(_)) => Ok(None),
        }
    }
}

#[cold]
fn is_json_or_blank(value: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(value).map(|text| text.trim_start_matches('\u{feff}').trim_ascii()) else {
        return false;
    };
    text.is_empty() || (text.starts_with(['{', '[']) && members::is_valid(text))
}
