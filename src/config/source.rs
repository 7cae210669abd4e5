//! From text to a [`Config`]: variables are filled in, and every error is given its line and column.

use std::io::Read;
use std::path::Path;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Config, UncheckedConfig, names, wording};
use crate::{Error, Result};

const MAX_BYTES: u64 = 1 << 20;

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A cause, and the byte of the file that it is about.
struct Located(usize, String);

pub fn read(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?).take(MAX_BYTES + 1).read_to_string(&mut text)?;
    if text.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    Ok(text)
}

pub fn parse(text: &str, file: Option<&Path>, environment: Environment<'_>) -> Result<Config> {
    // The line itself is not quoted: it may hold a password.
    let origin = file.map_or("configuration".into(), |file| file.display().to_string());
    build(text, file.and_then(Path::parent).unwrap_or(Path::new("")), environment).map_err(|Located(at, cause)| {
        let before = text.get(..at).unwrap_or(text);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
        Error::Invalid(format!("{origin}: line {line}, column {column}: {cause}"))
    })
}

fn build(text: &str, folder: &Path, environment: Environment<'_>) -> Result<Config, Located> {
    let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    let mut root = DeTable::parse(text).map_err(|error| Located(start(&error), error.message().to_owned()))?;
    root.get_mut().iter_mut().try_for_each(|(_, value)| fill_in(value, environment))?;
    let mut config = UncheckedConfig::deserialize(root.clone().into_deserializer())
        .map_err(|error| Located(start(&error), wording::explain(&error, &root)))?;
    names::resolve(&mut config, folder).map_err(|(path, cause)| Located(position(root.get_ref(), &path), cause))?;
    Ok(config)
}

/// Where the deepest key of `path` that the file has stands.
fn position(table: &DeTable<'_>, path: &[String]) -> usize {
    let Some((key, value)) = path.first().and_then(|name| table.iter().find(|(key, _)| key.get_ref() == name)) else {
        return 0;
    };
    key.span().start.max(value.get_ref().as_table().map_or(0, |inner| position(inner, &path[1..])))
}

fn fill_in(value: &mut Spanned<DeValue<'_>>, environment: Environment<'_>) -> Result<(), Located> {
    let at = value.span().start;
    match value.get_mut() {
        DeValue::String(text) => *text = expand(text, environment).map_err(|cause| Located(at, cause))?.into(),
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| fill_in(item, environment))?,
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| fill_in(item, environment))?,
        _ => {}
    }
    Ok(())
}

/// Only the braced form counts, because passwords hold bare dollar signs.
fn expand(whole: &str, environment: Environment<'_>) -> Result<String, String> {
    const IF_LITERAL: &str = "a value that really holds `${`, such as a password, must come from a variable";
    let (mut text, mut expanded) = (whole, String::new());
    while let Some((before, rest)) = text.split_once("${") {
        let (inside, after) =
            rest.split_once('}').ok_or_else(|| format!("a `${{` has no closing `}}`; {IF_LITERAL}"))?;
        let value = match inside.split_once(":-") {
            Some((name, default)) => environment(name).filter(|value| !value.is_empty()).unwrap_or(default.into()),
            None => environment(inside).ok_or_else(|| {
                // Any other text between the braces may be part of a password.
                let is_plainly_a_name = whole.len() == inside.len() + "${}".len()
                    && inside.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
                if is_plainly_a_name {
                    format!("the environment variable {inside:?} is not set; set it, or write ${{NAME:-default}}")
                } else {
                    format!("this value names an environment variable that is not set; {IF_LITERAL}")
                }
            })?,
        };
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

/// A setting with a short form and a long one. Unlike an untagged enum, it keeps the long form's own errors.
pub enum Form<Long> {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Long(Long),
}

impl<'de, Long: DeserializeOwned> Deserialize<'de> for Form<Long> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Any<Long>(std::marker::PhantomData<Long>);
        impl<'de, Long: DeserializeOwned> de::Visitor<'de> for Any<Long> {
            type Value = Form<Long>;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a value")
            }
            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Form::Text(text.to_owned()))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
                Ok(Form::Integer(number))
            }
            fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
                Ok(Form::Float(number))
            }
            fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
                Ok(Form::Boolean(flag))
            }
            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Long::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Form::Long)
            }
            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                Long::deserialize(de::value::MapAccessDeserializer::new(table)).map(Form::Long)
            }
        }
        from.deserialize_any(Any(std::marker::PhantomData))
    }
}

/// Reads a list of strings, or a lone string as a list of one.
pub fn one_or_more<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    match Form::<Vec<T>>::deserialize(from)? {
        Form::Text(one) => T::deserialize(one.into_deserializer()).map(|one| vec![one]),
        Form::Long(many) if !many.is_empty() => Ok(many),
        _ => Err(de::Error::custom("expected a string, or a list of one or more strings")),
    }
}
