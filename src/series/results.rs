//! A window's stored results: a series whose time is each window's start, and whose id is its key as JSON.

use std::sync::Arc;

use super::items::OneId;
use super::{Items, Range, Table};
use crate::cassandra::{Cassandra, TableName};
use crate::config::{Config, Shape, Window};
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
        use serde_json::Value;
        let as_text = |part: Value| if part.is_string() || part.is_null() { part } else { part.to_string().into() };
        match (self.key_fields, key) {
            (0 | 1, "null") => Ok(key.into()),
            // The only way to name the text "null".
            (1, "\"null\"") => Ok(key.into()),
            (0, _) => Err(Error::Invalid(format!("the {} has no `key`; leave the key out", self.table.name.label))),
            (1, _) => Ok(Value::from(key).to_string()),
            (count, _) => match serde_json::from_str::<Vec<Value>>(key) {
                Ok(parts) if parts.len() == count => Ok(Value::from_iter(parts.into_iter().map(as_text)).to_string()),
                _ => Err(Error::Invalid(format!(
                    "the key has {count} parts; write it as a JSON list, such as '[\"a\",\"b\"]'"
                ))),
            },
        }
    }
}
