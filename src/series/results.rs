//! A window's stored results: a series whose time is each window's start, and whose id is its key as JSON.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::items::OneId;
use super::{Items, Range, Table};
use crate::cassandra::{Cassandra, TableName};
use crate::config::{Config, Shape, Window};
use crate::event::Json;
use crate::stage::Layout;
use crate::time::Span;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Results {
    pub table: Arc<Table>,
    key_fields: usize,
    step: Option<Span>,
}

impl Results {
    pub async fn attach(cassandra: Arc<Cassandra>, config: &Config, window: &Window) -> Result<Results> {
        let name = TableName::window(&window.name);
        Table::verify(&cassandra, &name, &window.definition(config.stream(Some(&window.stream))?)).await?;
        let step = if let Shape::Grid { every, zone: None, .. } = window.shape { Some(every) } else { None };
        let table = Table::attach(cassandra, name, Layout::of_results(&window.shape)).await?;
        Ok(Results { table: table.into(), key_fields: window.key.len(), step })
    }

    /// `key` is as a user types it: text, `null` for events that had none, or a JSON list for a compound key.
    pub fn read(&self, key: Option<&str>, range: Range) -> Result<Items> {
        let id = key.map(|key| self.key_as_json(key)).transpose()?.map(|id| OneId { id, step: self.step });
        Ok(Items::new(self.table.clone(), Range { id, ..range }))
    }

    fn key_as_json(&self, key: &str) -> Result<String> {
        match (self.key_fields, key) {
            (0 | 1, "null") => Ok(key.into()),
            // The only way to name the text "null".
            (1, "\"null\"") => Ok(key.into()),
            (0, _) => Err(Error::Invalid(format!("the {} has no `key`; leave the key out", self.table.name.label))),
            (1, _) => Ok(serde_json::Value::from(key).to_string()),
            (count, _) => compound_key(key, count).ok_or_else(|| {
                Error::Invalid(format!(
                    "the key has {count} parts; write it as a JSON list of texts, numbers or nulls, such as '[\"a\",1]'"
                ))
            }),
        }
    }
}

/// Spells each part as ingest does, so that 1.0 finds the key 1.
fn compound_key(list: &str, count: usize) -> Option<String> {
    let parts = serde_json::from_str::<Vec<&RawValue>>(list).ok().filter(|parts| parts.len() == count)?;
    let mut key = String::new();
    for part in parts {
        key.push(if key.is_empty() { '[' } else { ',' });
        match part.get() {
            "null" => key.push_str("null"),
            json => Json(json).write_key(&mut key).ok()?,
        }
    }
    Some(key + "]")
}
