//! Turns an event into the writes of one series: a put, a move or a delete.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

use super::change_feed::{Change, ChangeFeed, Previous, incomplete, is_blank};
use crate::config::{Field, Series, Stream, TimeSettings, Ttl};
use crate::effect::{Layout, Row, Rows};
use crate::event::{DeadLetterReason, Event, FieldExtractor, Json, MAX_KEY_BYTES, Predicate, Rejection, Slot};
use crate::position::Origin;
use crate::time::{Span, Time};

/// The index value of an item that lacks its index field.
const NULL_INDEX: &str = "null";

/// The fields that name an item, inside the field that holds it, if there is one.
struct Paths {
    item: Option<Slot>,
    index: Option<Slot>,
    time: Option<Slot>,
    id: Option<Slot>,
}

#[derive(PartialEq)]
struct Identity<'a> {
    index: Cow<'a, str>,
    time: Time,
    id: Cow<'a, str>,
}

/// What the record says of its item. The time and the origin name one that has no time or id of its own.
#[derive(Clone, Copy)]
pub struct Fallback<'a> {
    pub time: Time,
    pub origin: Origin<'a>,
    pub key: Option<&'a [u8]>,
}

pub struct RowMapper {
    layout: Layout,
    predicate: Predicate,
    time_settings: TimeSettings,
    current: Paths,
    previous: Option<Paths>,
    feed: Option<ChangeFeed>,
    /// Whether the events of one record would have one id, and so overwrite each other.
    shares_id: bool,
    ttl_seconds: u32,
    ttl_field: Option<Slot>,
}

impl RowMapper {
    /// Cassandra cannot store an expiry after January 2038.
    pub const LAST_EXPIRY: Time = Time::from_millis(2_145_916_800_000);

    pub fn new(series: &Series, stream: &Stream, extractor: &mut FieldExtractor) -> RowMapper {
        let mut paths = |item: Option<&Field>, want: fn(&mut FieldExtractor, &Field) -> Slot| {
            let mut inside = |field: &Option<Field>| field.as_ref().map(|field| want(extractor, &field.inside(item)));
            let (index, time, id) = (inside(&series.index), inside(&series.time), inside(&series.id));
            let id = id.or_else(|| stream.id.as_ref().map(|id| extractor.want(id)));
            Paths { item: item.map(|item| extractor.want(item)), index, time, id }
        };
        let current = paths(series.item.as_ref(), FieldExtractor::want);
        // A feed that has had only inserts has had no earlier image.
        let previous = series.previous.as_ref().map(|field| paths(Some(field), FieldExtractor::want_if_present));
        let (ttl_seconds, ttl_field) = match &series.ttl {
            None => (0, None),
            Some(Ttl::Seconds(seconds)) => (*seconds, None),
            Some(Ttl::Field(field)) => (0, Some(extractor.want(&field.inside(series.item.as_ref())))),
        };
        let id = series.id.as_ref().map(|id| id.inside(series.item.as_ref())).or(stream.id.clone());
        RowMapper {
            shares_id: id.is_some_and(|id| stream.is_shared_by_elements(&id)),
            layout: Layout::of_series(series),
            predicate: Predicate::new(&series.filter, &stream.time_settings(), extractor),
            feed: ChangeFeed::new(series, extractor),
            time_settings: stream.time_settings(),
            current,
            previous,
            ttl_seconds,
            ttl_field,
        }
    }

    /// `stamp` is the record's timestamp.
    #[inline]
    pub fn place(
        &self,
        event: &Event<'_>,
        fallback: Option<Fallback<'_>>,
        stamp: Time,
        written_micros: i64,
        rows: &mut Rows,
    ) -> Result<(), Rejection> {
        if !self.predicate.passes(event) {
            return Ok(());
        }
        let current = self.identify(&self.current, event, fallback)?;
        let previous = match (&self.previous, self.feed.as_ref().zip(fallback)) {
            (None, _) => None,
            (Some(paths), None) => self.identify(paths, event, fallback)?,
            (Some(paths), Some((feed, Fallback { key, .. }))) => {
                let previous = self.identify(paths, event, fallback).map_err(|rejection| {
                    incomplete(rejection.message.rsplit_once("; ").map_or(&rejection.message, |(cause, _)| cause))
                })?;
                let image = previous.as_ref().map(|(Identity { index, time, id }, item)| Previous {
                    item,
                    time: *time,
                    has_blank_name: is_blank(id) || (paths.index.is_some() && is_blank(index)),
                });
                feed.check(event, Change { key, item: current.as_ref().map(|(_, item)| &**item), previous: image })?;
                previous
            }
        };
        let ttl_seconds = self.ttl(event, stamp);
        let mut push = |Identity { index, time, id }: &Identity<'_>, item: Option<&str>| {
            rows.push(Row { address: self.layout.address(index, *time, id), item, written_micros, ttl_seconds });
        };
        if let Some((old, _)) = previous.filter(|(old, _)| current.as_ref().is_none_or(|(new, _)| new != old)) {
            push(&old, None);
        }
        if let Some((new, item)) = &current {
            push(new, Some(item));
        }
        Ok(())
    }

    #[inline]
    fn identify<'a>(
        &self,
        paths: &Paths,
        event: &Event<'a>,
        fallback: Option<Fallback<'_>>,
    ) -> Result<Option<(Identity<'a>, Cow<'a, str>)>, Rejection> {
        let item = match paths.item {
            Some(slot) => event.vital(slot, DeadLetterReason::Unstorable, Json::object)?,
            None => Some(event.text().into()),
        };
        let Some(item) = item else { return Ok(None) };
        let missing = |slot: Option<Slot>, what: &str| {
            DeadLetterReason::Unstorable.because(match slot {
                Some(slot) => {
                    event.explain(slot, &format!("is missing or null; the series needs it as the item's {what}"))
                }
                None => format!("the item has no {what}; set `{what}` on the series or its stream"),
            })
        };
        // A later change must find the row, so in a change feed the record has no say in its time or its id.
        let is_feed = self.previous.is_some();
        let near = event.stamp.filter(|_| !is_feed);
        let time = match paths.time {
            Some(slot) => event.vital(slot, DeadLetterReason::Unstorable, |value| {
                event.time(slot, value, &self.time_settings, near)
            })?,
            None => fallback.map(|fallback| fallback.time),
        };
        let id = match (paths.id, fallback) {
            (Some(slot), _) if is_feed => event.vital(slot, DeadLetterReason::Unstorable, Json::name)?,
            (Some(slot), Some(Fallback { origin, .. }))
                if self.shares_id
                    && let Some(id) = row_name(event, slot)? =>
            {
                // A mended dead letter has no list, so it has no index either.
                let part = origin
                    .element
                    .map_or_else(|| format!("#{:016x}", xxh3_64(item.as_bytes())), |index| index.to_string());
                Some(format!("{id}:{part}").into())
            }
            (slot, fallback) => (slot.map_or(Ok(None), |slot| row_name(event, slot))?)
                .or_else(|| fallback.map(|fallback| fallback.origin.to_string().into())),
        };
        let identity = Identity {
            index: paths.index.map_or(Ok(Some("".into())), |slot| row_name(event, slot))?.unwrap_or(NULL_INDEX.into()),
            time: time.ok_or_else(|| missing(paths.time, "time"))?,
            id: id.ok_or_else(|| missing(paths.id, "id"))?,
        };
        Ok(Some((identity, item)))
    }

    #[inline]
    fn ttl(&self, event: &Event<'_>, stamp: Time) -> u32 {
        let Some(slot) = self.ttl_field else { return self.ttl_seconds };
        let seconds = event.usable(slot, |value| {
            let seconds = value.number()?.float().ceil();
            if !(0.0..=f64::from(u32::MAX)).contains(&seconds)
                || stamp + Span::from_seconds(seconds as i64) > RowMapper::LAST_EXPIRY
            {
                return Err("which is not a TTL; send seconds that end before 2038, or 0 for none".into());
            }
            Ok(seconds as u32)
        });
        seconds.unwrap_or(0)
    }
}

/// An id or an index value. One that is only too long does name a row, which cannot be stored under any other name.
#[inline]
fn row_name<'a>(event: &Event<'a>, slot: Slot) -> Result<Option<Cow<'a, str>>, Rejection> {
    match event.get(slot) {
        Some(value) if let Ok(name) = value.name() => Ok(Some(name)),
        Some(value) if value.0.len() > MAX_KEY_BYTES && value.text().is_ok() => {
            event.vital(slot, DeadLetterReason::Unstorable, Json::name)
        }
        _ => Ok(event.usable(slot, Json::name)),
    }
}
