//! Reads a query's name and parameters from its URL, and says in plain words what is wrong with them.

use std::any::TypeId;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use clap::{Arg, Args, Command};
use serde::de::DeserializeOwned;

use super::refusal::Refusal;

/// Below this, a suggestion would mislead.
const MIN_LIKENESS: f64 = 0.75;

/// The name of a series, a window or an analyzer.
pub struct Name(pub String);

/// A command's options, given as parameters.
pub struct Options<T>(pub T);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Name, Refusal> {
        Path::from_request_parts(parts, state).await.map(|Path(name)| Name(name)).map_err(|_| {
            let message = "the name in the path is not UTF-8; write it as the configuration does";
            Refusal(StatusCode::BAD_REQUEST, message.into())
        })
    }
}

impl<S: Send + Sync, T: Args + DeserializeOwned> FromRequestParts<S> for Options<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Options<T>, Refusal> {
        let query = parts.uri.query().unwrap_or_default();
        parse(query).map(Options).ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, explain::<T>(query)))
    }
}

fn parse<T: DeserializeOwned>(query: &str) -> Option<T> {
    let uri = Uri::try_from(format!("/?{query}")).ok()?;
    Query::try_from_uri(&uri).ok().map(|Query(options)| options)
}

/// Finds the first parameter at fault. The command's own flags say which there are, so the two cannot drift apart.
fn explain<T: Args + DeserializeOwned>(query: &str) -> String {
    let command = T::augment_args(Command::new("query"));
    let known: Vec<&str> = command.get_arguments().map(|flag| flag.get_id().as_str()).collect();
    let mut seen = Vec::new();
    for pair in query.split('&') {
        let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next() else { continue };
        let Some(flag) = command.get_arguments().find(|flag| flag.get_id() == &*name.replace('-', "_")) else {
            return unknown(&name, &known);
        };
        if seen.contains(&name) {
            return format!("`{name}` is given twice; give it once");
        }
        if parse::<T>(pair).is_none() {
            return format!("`{name}` is {value:?}; {}", how_to_write(flag));
        }
        seen.push(name);
    }
    format!("these parameters do not go together; this path takes {}", list(&known))
}

fn unknown(name: &str, known: &[&str]) -> String {
    let plain = name.trim_start_matches('-').to_lowercase();
    let alike = known.iter().filter(|other| strsim::jaro_winkler(&plain, other) > MIN_LIKENESS);
    let advice = match alike.min_by_key(|other| strsim::damerau_levenshtein(&plain, other)) {
        Some(nearest) => format!("did you mean `{nearest}`? This path takes"),
        None => "leave it out, because this path takes only".into(),
    };
    format!("there is no parameter `{}`; {advice} {}", name.escape_debug(), list(known))
}

fn how_to_write(flag: &Arg) -> String {
    let kind = flag.get_value_parser().type_id();
    if !flag.get_action().takes_values() {
        "write true or false".into()
    } else if kind == TypeId::of::<u64>() {
        "write a whole number, such as 100".into()
    } else {
        format!("`tidemark query` shows what --{} takes with --help", flag.get_long().unwrap_or_default())
    }
}

fn list(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
