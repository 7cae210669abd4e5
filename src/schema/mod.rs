//! Avro and Protobuf: compiling a schema, and turning its records into JSON and back.
//!
//! Each schema is compiled into tables that a small decoder walks. A schema can be narrowed to the fields that a stream
//! names. It then steps over the others, and still checks them, so the same records fit either way.

mod avro;
mod frame;
mod given;
mod input;
pub mod lanes;
mod output;
mod picks;
mod protobuf;
#[cfg(test)]
pub mod tests;

use std::path::Path;

pub use frame::{Framed, KEY_HEADER, SchemaId, VALUE_HEADER};
pub use input::{Input, to_zigzag, write_bytes, write_long, write_optional_bytes};
pub use output::write_json_string;
pub use picks::{Picked, Wanted};

use avro::Avro;
use given::Given;
use protobuf::Protobuf;

/// The JSON of one record may take this much.
pub const MAX_JSON_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug)]
pub enum Schema {
    Avro(Avro),
    Protobuf(Protobuf),
    /// The records of a JSON Schema are read as any JSON is.
    Json,
}

/// How to pick some plain values out of one schema's records.
pub enum Picks {
    Avro(avro::Picks),
    Protobuf(Vec<protobuf::Picks>),
}

/// A schema as a registry has it.
pub struct Definition {
    /// The kind is `AVRO`, `PROTOBUF` or `JSON`.
    pub kind: String,
    pub text: String,
    /// Each reference has its name and its text, and comes after those that it refers to.
    pub references: Vec<(String, String)>,
}

/// How much of the value at a path is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    Part,
    All,
}

/// Why a record, or the JSON that is to become one, does not fit its schema.
#[derive(Debug)]
pub struct Misfit {
    /// The innermost field comes first.
    fields: Vec<String>,
    cause: String,
    pub is_past_limit: bool,
}

/// The box keeps a result small enough for the registers.
type Fit<T = ()> = Result<T, Box<Misfit>>;

#[cold]
fn misfit<T>(cause: impl Into<String>) -> Fit<T> {
    Err(Box::new(Misfit { fields: Vec::new(), cause: cause.into(), is_past_limit: false }))
}

#[cold]
fn past_limit<T>(cause: String) -> Fit<T> {
    Err(Box::new(Misfit { fields: Vec::new(), cause, is_past_limit: true }))
}

#[inline]
fn deeper(depth: usize) -> Fit<usize> {
    if depth >= MAX_DEPTH {
        return past_limit(format!("nests deeper than the limit of {MAX_DEPTH} levels"));
    }
    Ok(depth + 1)
}

impl Misfit {
    #[cold]
    fn within(mut self: Box<Misfit>, field: &str) -> Box<Misfit> {
        if !self.is_past_limit {
            self.fields.push(field.to_owned());
        }
        self
    }
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path: Vec<_> = self.fields.iter().rev().map(String::as_str).collect();
        match path.join(".") {
            path if path.is_empty() => write!(f, "it {}", self.cause),
            path => write!(f, "the field `{}` {}", path.escape_debug(), self.cause),
        }
    }
}

fn path_below(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { [prefix, ".", name].concat() }
}

impl Schema {
    pub fn compile(definition: &Definition) -> Result<Schema, String> {
        let Definition { kind, text, references } = definition;
        match kind.as_str() {
            "AVRO" => Avro::parse(text, references.iter().map(|(_, text)| text.as_str())).map(Schema::Avro),
            "PROTOBUF" => Protobuf::registered(text, references).map(Schema::Protobuf),
            "JSON" => Ok(Schema::Json),
            other => Err(format!("its type is {other:?}, and only Avro, Protobuf and JSON Schema are known")),
        }
    }

    /// Compiles an `.avsc` or a `.proto`. `read` gives the text of a file, and of each that it imports.
    pub fn of_file(path: &Path, read: fn(&Path) -> std::io::Result<String>) -> Result<Schema, String> {
        let text = read(path).map_err(|cause| cause.to_string())?;
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "proto" => Protobuf::of_file(path, text, read).map(Schema::Protobuf),
            Some(extension) if extension == "avsc" => Avro::parse(&text, []).map(Schema::Avro),
            _ => Err("its name must end in .avsc for Avro, or .proto for Protobuf".into()),
        }
    }

    /// Picks the message of records that name none. It is otherwise the first.
    pub fn choose_message(&mut self, name: Option<&str>) -> Result<(), String> {
        match (self, name) {
            (Schema::Protobuf(protobuf), _) => protobuf.choose(name),
            (_, None) => Ok(()),
            (_, Some(_)) => Err("`message` is only for Protobuf; remove it".into()),
        }
    }

    pub fn narrowed(&self, need: &dyn Fn(&str) -> Need) -> Schema {
        match self {
            Schema::Avro(avro) => Schema::Avro(avro.narrowed(need)),
            Schema::Protobuf(protobuf) => Schema::Protobuf(protobuf.narrowed(need)),
            Schema::Json => Schema::Json,
        }
    }

    /// Returns `None` unless each wanted path is missing or leads to a plain value.
    pub fn picks(&self, wanted: &Wanted<'_>) -> Option<Picks> {
        match self {
            Schema::Avro(avro) => avro.picks(wanted).map(Picks::Avro),
            Schema::Protobuf(protobuf) => Some(Picks::Protobuf(protobuf.picks(wanted))),
            Schema::Json => None,
        }
    }

    /// `framed` is the record again, if it has an id. Returns `None` for one that is unusual, or does not fit.
    #[inline(always)]
    pub fn pick(&self, picks: &Picks, framed: Option<&Framed<'_>>, record: &[u8], picked: &mut Picked) -> Option<()> {
        match (self, picks) {
            (Schema::Avro(avro), Picks::Avro(picks)) => avro.pick(picks, framed.map_or(record, |one| one.body), picked),
            (Schema::Protobuf(protobuf), Picks::Protobuf(picks)) => protobuf.pick(picks, framed, record, picked),
            _ => None,
        }
    }

    pub fn format(&self) -> &'static str {
        match self {
            Schema::Avro(_) => "Avro",
            Schema::Protobuf(_) => "Protobuf",
            Schema::Json => "JSON",
        }
    }

    /// Appends the JSON of a record that has no id.
    #[inline]
    pub fn decode_bare(&self, record: &[u8], json: &mut Vec<u8>) -> Fit {
        match self {
            Schema::Avro(avro) => avro.decode(record, json),
            Schema::Protobuf(protobuf) => protobuf.decode(record, json),
            Schema::Json => {
                json.extend_from_slice(record);
                Ok(())
            }
        }
    }

    /// Appends the JSON of a record whose id names this schema.
    #[inline]
    pub fn decode(&self, record: &Framed<'_>, json: &mut Vec<u8>) -> Fit {
        match self {
            Schema::Avro(avro) if avro.is_plain_bytes() => {
                output::write_base64(record.body, json);
                Ok(())
            }
            Schema::Protobuf(protobuf) => protobuf.decode_framed(record, json),
            _ => self.decode_bare(record.body, json),
        }
    }

    /// Makes a record of JSON as `decode` writes it, with `id` in front if there is one.
    pub fn encode(&self, id: Option<SchemaId>, json: &str) -> Fit<Vec<u8>> {
        let (given, mut record) = (Given::parse(json)?, id.map_or_else(Vec::new, SchemaId::prefix));
        match self {
            Schema::Avro(avro) if avro.is_plain_bytes() && id.is_some() => record.extend(given.base64()?),
            Schema::Avro(avro) => avro.encode(given, &mut record)?,
            Schema::Protobuf(protobuf) => protobuf.encode(given, id.is_some(), &mut record)?,
            Schema::Json => record.extend_from_slice(json.as_bytes()),
        }
        Ok(record)
    }
}
