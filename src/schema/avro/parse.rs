//! Reads an Avro schema. Registries hold schemas that a strict parser refuses, such as those with a default of the wrong
//! type, so this checks only what decides how a record is laid out.

use std::collections::HashMap;

use serde_json::Value;

use super::{Avro, Clock, Content, Field, Type};
use crate::schema::output::{NANOS, quoted};

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    by_full_name: HashMap<String, usize>,
}

impl Avro {
    pub fn parse<'a>(text: &'a str, references: impl IntoIterator<Item = &'a str>) -> Result<Avro, String> {
        let (mut parser, mut root) = (Parser::default(), 0);
        for text in references.into_iter().chain([text]) {
            let schema = serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
            root = parser.parse(&schema, "")?;
        }
        Ok(Avro { types: parser.types, root })
    }
}

fn member<'a, T>(schema: &'a Value, name: &str, read: fn(&'a Value) -> Option<T>) -> Result<T, String> {
    read(&schema[name]).ok_or_else(|| match schema["name"].as_str() {
        Some(owner) => format!("{owner:?} has no valid `{name}`"),
        None => format!("a type has no valid `{name}`"),
    })
}

fn present(value: &Value) -> Option<&Value> {
    (!value.is_null()).then_some(value)
}

/// A logical type that is unknown, or does not suit the type under it, is ignored.
fn content(schema: &Value, size: Option<u64>) -> Content {
    let scale = &schema["scale"];
    match schema["logicalType"].as_str() {
        Some("decimal") => {
            Content::Decimal { scale: scale.as_i64().or_else(|| scale.as_str()?.parse().ok()).unwrap_or(0) }
        }
        Some("big-decimal") if size.is_none() => Content::BigDecimal,
        Some("uuid") if size == Some(16) => Content::Uuid,
        _ => Content::Opaque,
    }
}

fn integer(schema: &Value, plain: Type) -> Type {
    let logical = schema["logicalType"].as_str().unwrap_or_default();
    let (clock, ticks) = match logical.rsplit_once('-') {
        Some((clock, "millis")) => (clock, 1000),
        Some((clock, "micros")) => (clock, 1_000_000),
        Some((clock, "nanos")) => (clock, NANOS),
        _ => (logical, 0),
    };
    match (clock, ticks, &plain) {
        ("date", 0, Type::Int) => Type::Date,
        ("time", 1000, Type::Int) | ("time", 1_000_000, Type::Long) => Type::Time(Clock::TimeOfDay, ticks),
        ("timestamp", 1.., Type::Long) => Type::Time(Clock::Instant, ticks),
        ("local-timestamp", 1.., Type::Long) => Type::Time(Clock::Local, ticks),
        _ => plain,
    }
}

impl Parser {
    fn add(&mut self, parsed: Type) -> usize {
        self.types.push(parsed);
        self.types.len() - 1
    }

    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<usize, String> {
        let name = match schema {
            Value::String(name) => name,
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_, _>>()?;
                return Ok(self.add(Type::Union(branches)));
            }
            _ => match member(schema, "type", present)? {
                Value::String(name) => name,
                inner => return self.parse(inner, namespace),
            },
        };
        let parsed = match name.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => integer(schema, Type::Int),
            "long" => integer(schema, Type::Long),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::Text,
            "bytes" => Type::Bytes(None, content(schema, None)),
            "array" if schema.is_object() => Type::Array(self.parse(member(schema, "items", present)?, namespace)?),
            "map" if schema.is_object() => Type::Map(self.parse(member(schema, "values", present)?, namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => return self.define(name, schema, namespace),
            _ => {
                let known = self.by_full_name.get(&format!("{namespace}.{name}")).or(self.by_full_name.get(name));
                return known.copied().ok_or_else(|| format!("the type {name:?} is not defined before it is used"));
            }
        };
        Ok(self.add(parsed))
    }

    fn define(&mut self, kind: &str, schema: &Value, outer: &str) -> Result<usize, String> {
        let name = member(schema, "name", Value::as_str)?;
        let (namespace, name) = name.rsplit_once('.').unwrap_or((schema["namespace"].as_str().unwrap_or(outer), name));
        // A record may hold itself, so it gets its place before its fields are read.
        let place = self.add(Type::Null);
        self.by_full_name.insert(super::path_below(namespace, name), place);
        self.types[place] = match kind {
            "fixed" => {
                let size = Some(member(schema, "size", Value::as_u64)?);
                Type::Bytes(size, content(schema, size))
            }
            "enum" => Type::Enum(member(schema, "symbols", |symbols| {
                symbols.as_array()?.iter().map(|symbol| symbol.as_str().map(quoted)).collect()
            })?),
            _ => {
                let fields = member(schema, "fields", Value::as_array)?.iter();
                Type::Record(fields.map(|field| self.field(field, namespace)).collect::<Result<_, _>>()?)
            }
        };
        Ok(place)
    }

    fn field(&mut self, field: &Value, namespace: &str) -> Result<Field, String> {
        let name = member(field, "name", Value::as_str)?;
        Ok(Field {
            name: name.to_owned(),
            lead: Some((quoted(name) + ":").into_bytes().into()),
            of_type: self.parse(member(field, "type", present)?, namespace)?,
            default: field.get("default").map(Value::to_string),
        })
    }
}
