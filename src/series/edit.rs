//! Putting, moving and deleting items from a program. Each is treated as one record of a change feed.

use serde::Serialize;

use super::Series;
use crate::config::{self, ComputedFields, Field, Filter, Stream, Ttl};
use crate::effect::Rows;
use crate::event::{FieldExtractor, Rejection};
use crate::ingest::RowMapper;
use crate::time::Time;
use crate::{Error, Result};

/// Where an item is stored: its table and its primary key.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Location {
    /// The table, without its keyspace.
    pub table: String,
    /// The column `idx`. It is empty in a series with no index.
    pub index: String,
    /// The start of the item's bucket. If that has been split, the row may be in one of the parts that the index lists after it.
    pub bucket: Time,
    /// A hash of the id.
    pub shard: u16,
    /// The item's time. In a packed series, the row is that of the slice which holds it.
    pub time: Time,
    /// The item's id.
    pub id: String,
}

#[derive(Serialize)]
struct Change<'a, T: ?Sized> {
    item: Option<&'a T>,
    previous: Option<&'a T>,
}

pub(super) struct Editor {
    extractor: FieldExtractor,
    mapper: RowMapper,
    written_micros: i64,
    /// Whether an item's place is computed from more than the item, which is all that a program gives.
    needs_record: bool,
}

impl Editor {
    pub fn new(series: &config::Series, stream: &Stream) -> Editor {
        let field = |name: &str| Field::try_from(name.to_owned()).ok();
        let mut feed = series.clone();
        (feed.item, feed.previous, feed.filter) = (field("item"), field("previous"), Filter::default());
        (feed.time, feed.id) = (feed.time.or(stream.time.clone()), feed.id.or(stream.id.clone()));
        let ttl = if let Some(Ttl::Field(field)) = &series.ttl { Some(field) } else { None };
        let named = [&feed.index, &feed.time, &feed.id].into_iter().flatten().chain(ttl);
        let named: Vec<Field> = named.map(|field| field.inside(series.item.as_ref())).collect();
        let needed = stream.fields.behind(&named);
        let needs_record = needed.reads_record() || (series.item.is_some() && !needed.0.is_empty());
        let sides = [&feed.item, &feed.previous].into_iter().flatten();
        let computed =
            sides.flat_map(|side| needed.0.iter().map(|(name, one)| (name.inside(Some(side)), one.inside(side))));
        let mut extractor = FieldExtractor::computing(&ComputedFields(computed.collect()), &stream.time_settings());
        Editor { mapper: RowMapper::new(&feed, stream, &mut extractor), extractor, written_micros: 0, needs_record }
    }

    fn place<T: Serialize + ?Sized>(&mut self, change: &Change<'_, T>, rows: &mut Rows) -> Result<()> {
        if self.needs_record {
            let cause =
                "the series computes an item's place from its whole record; send the record to the stream's topic";
            return Err(Error::Invalid(cause.into()));
        }
        let json = serde_json::to_string(change)
            .map_err(|cause| Error::Invalid(format!("the item has no JSON form: {cause}")))?;
        let now = jiff::Timestamp::now();
        self.written_micros = (self.written_micros + 1).max(now.as_microsecond());
        let invalid = |rejection: Rejection| Error::Invalid(rejection.message);
        let event = self.extractor.pick(&json, None).map_err(invalid)?;
        self.mapper.place(&event, None, now.into(), self.written_micros, rows).map_err(invalid)?;
        // A program can mend its item, so nothing is left out of it.
        event.ensure_no_issues().map_err(invalid)
    }
}

impl Series {
    /// Stores an item under its index value, time and id, over any that has the same three.
    pub async fn put<T: Serialize + ?Sized>(&self, item: &T) -> Result<()> {
        self.put_all([item]).await
    }

    /// Stores many items, in batches. If any of them is invalid, none is stored.
    pub async fn put_all<'a, T: Serialize + ?Sized + 'a>(&self, items: impl IntoIterator<Item = &'a T>) -> Result<()> {
        let rows = self.rows(items.into_iter().map(|item| Change { item: Some(item), previous: None }))?;
        self.table.write(&rows).await
    }

    /// Stores `item`, and deletes `previous` if its index value, time or id was another. After an error, call it again.
    pub async fn move_item<T: Serialize + ?Sized>(&self, previous: &T, item: &T) -> Result<()> {
        self.table.write(&self.rows([Change { item: Some(item), previous: Some(previous) }])?).await
    }

    /// Deletes the item with this one's index value, time and id, if there is one.
    pub async fn delete<T: Serialize + ?Sized>(&self, item: &T) -> Result<()> {
        self.table.write(&self.rows([Change { item: None, previous: Some(item) }])?).await
    }

    /// Where the item is or would be stored. It asks nothing of Cassandra.
    pub fn locate<T: Serialize + ?Sized>(&self, item: &T) -> Result<Location> {
        let rows = self.rows([Change { item: Some(item), previous: None }])?;
        let address = rows.iter().next().ok_or_else(|| Error::Invalid("the item is null".into()))?.address;
        Ok(Location {
            table: self.table.name.rows.clone(),
            index: address.index.to_owned(),
            bucket: address.bucket,
            shard: address.shard,
            time: address.time,
            id: address.id.to_owned(),
        })
    }

    fn rows<'a, T: Serialize + ?Sized + 'a>(&self, changes: impl IntoIterator<Item = Change<'a, T>>) -> Result<Rows> {
        let (mut editor, mut rows) =
            (self.editor.lock().unwrap_or_else(|poisoned| poisoned.into_inner()), Rows::default());
        changes.into_iter().try_for_each(|change| editor.place(&change, &mut rows))?;
        rows.sort();
        Ok(rows)
    }
}
