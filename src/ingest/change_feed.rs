//! Tells whether a change says where its item was. Postgres by default sends no earlier image with an update, and with
//! a delete only the primary key, beside nulls and zeros. A series would then keep the old row for ever.

use serde_json::{Map, Value};

use crate::config::{Field, Series};
use crate::event::{DeadLetterReason, Event, FieldExtractor, Rejection, Slot};
use crate::time::Time;

/// The members beside the item in which change feeds name the operation.
const OPERATION_NAMES: [&str; 4] = ["op", "operation", "action", "type"];
/// What Debezium puts in place of a large value that an update left as it was.
const UNSENT_VALUE: &str = "__debezium_unavailable_value";

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Update,
    Delete,
    Truncate,
}

pub struct ChangeFeed {
    operation: Vec<Slot>,
    time: String,
    id: String,
    index: Option<String>,
}

/// One change, as far as it has been read.
pub struct Change<'a> {
    pub key: Option<&'a [u8]>,
    pub item: Option<&'a str>,
    pub previous: Option<Previous<'a>>,
}

pub struct Previous<'a> {
    pub item: &'a str,
    pub time: Time,
    /// Whether its id or index value is what a column holds that was not sent.
    pub has_blank_name: bool,
}

/// Adds the way out to what is wrong with an earlier image.
pub fn incomplete(cause: &str) -> Rejection {
    DeadLetterReason::Unstorable.because(format!(
        "{cause}, so the series cannot find the row to move or delete; have the database send whole earlier images, as \
         Postgres does after ALTER TABLE … REPLICA IDENTITY FULL, or remove `previous` if rows never move or go"
    ))
}

pub fn is_blank(text: &str) -> bool {
    matches!(
        text,
        "" | "null" | "0" | "0.0" | "false" | "1970-01-01T00:00:00Z" | "00000000-0000-0000-0000-000000000000"
    )
}

/// The columns of the table's primary key, if the record's key is JSON that lists them.
fn key_columns(key: Option<&[u8]>) -> Option<Map<String, Value>> {
    let key = crate::event::contents(key?).ok()?;
    let mut key: Map<_, _> = serde_json::from_str(&key.events().next()?.1).ok()?;
    match key.remove("payload") {
        Some(Value::Object(columns)) => Some(columns),
        _ => Some(key),
    }
}

impl ChangeFeed {
    /// `None` unless the series has `previous`.
    pub fn new(series: &Series, extractor: &mut FieldExtractor) -> Option<ChangeFeed> {
        let envelope = series.previous.as_ref()?.path().rsplit_once('.').map(|(envelope, _)| envelope);
        let beside = |name: &str| Field::try_from(envelope.map_or(name.into(), |path| format!("{path}.{name}"))).ok();
        let path = |field: &Option<Field>| field.as_ref().map(|field| field.path().to_owned());
        Some(ChangeFeed {
            operation: OPERATION_NAMES
                .into_iter()
                .filter_map(beside)
                .map(|field| extractor.want_if_present(&field))
                .collect(),
            time: path(&series.time)?,
            id: path(&series.id)?,
            index: path(&series.index),
        })
    }

    fn operation(&self, event: &Event<'_>) -> Option<Operation> {
        self.operation.iter().find_map(|slot| {
            let name = event.get(*slot)?.text().ok()?;
            let is = |word: &str| name.eq_ignore_ascii_case(word) || name.eq_ignore_ascii_case(&word[..1]);
            [("update", Operation::Update), ("delete", Operation::Delete), ("truncate", Operation::Truncate)]
                .into_iter()
                .find_map(|(word, operation)| is(word).then_some(operation))
        })
    }

    fn naming_columns(&self) -> impl Iterator<Item = &str> {
        [&self.time, &self.id].into_iter().chain(&self.index).map(String::as_str)
    }

    pub fn check(&self, event: &Event<'_>, Change { key, item, previous }: Change<'_>) -> Result<(), Rejection> {
        match (self.operation(event), item, previous) {
            (Some(Operation::Truncate), None, None) => Err(DeadLetterReason::Unstorable.because(
                "the change truncates its table, which a series cannot follow; empty it with `tidemark drop series`",
            )),
            // A change to the primary key comes as a delete and an insert, so this row has not moved.
            (Some(Operation::Update), Some(item), None)
                if !item.contains(UNSENT_VALUE)
                    && key_columns(key).is_some_and(|key| self.naming_columns().all(|name| key.contains_key(name))) =>
            {
                Ok(())
            }
            (Some(Operation::Update | Operation::Delete), _, None) => {
                Err(incomplete("the change has no earlier image"))
            }
            (operation, _, Some(previous)) if self.is_key_only(operation, &previous, key) => {
                Err(incomplete("the change's earlier image holds only the primary key"))
            }
            _ => Ok(()),
        }
    }

    fn is_key_only(&self, operation: Option<Operation>, previous: &Previous<'_>, key: Option<&[u8]>) -> bool {
        let has_blank_time = operation.is_some() && previous.time.millis() == 0;
        if !has_blank_time && !previous.has_blank_name {
            return false;
        }
        let Ok(image) = serde_json::from_str::<Map<String, Value>>(previous.item) else { return false };
        let is_time_or_id = |name: &String| *name == self.time || *name == self.id;
        if operation.is_none() {
            return self.index.is_some() && image.keys().all(is_time_or_id);
        }
        let key = key_columns(key);
        let is_in_key = |name: &String| key.as_ref().map_or_else(|| is_time_or_id(name), |key| key.contains_key(name));
        if key.is_some() && self.naming_columns().all(|name| is_in_key(&name.to_owned())) {
            return false;
        }
        let is_unsent = |value: &Value| is_blank(&value.as_str().map_or_else(|| value.to_string(), Into::into));
        has_blank_time || image.iter().all(|(name, value)| is_in_key(name) || is_unsent(value))
    }
}
