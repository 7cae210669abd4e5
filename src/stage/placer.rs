//! Turns an event into the writes of one series: a put, a move or a delete.

use std::borrow::Cow;

use super::{Layout, Row, Rows};
use crate::config::{Field, Series, Stream, TimeSettings, Ttl};
use crate::event::{Event, Flaw, Json, Picker, Predicate, Slot, read_time};
use crate::position::{Offset, Partition};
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

/// What names an item that has no time or id of its own: its event's time, and its record's place.
#[derive(Clone, Copy)]
pub struct Fallback<'a> {
    pub time: Time,
    pub partition: &'a Partition,
    pub offset: Offset,
}

pub struct Placer {
    layout: Layout,
    predicate: Predicate,
    time_settings: TimeSettings,
    current: Paths,
    previous: Option<Paths>,
    ttl_seconds: u32,
    ttl_field: Option<Slot>,
}

impl Placer {
    /// Cassandra cannot store an expiry after January 2038.
    pub const LAST_EXPIRY: Time = Time::from_millis(2_145_916_800_000);

    pub fn new(series: &Series, stream: &Stream, picker: &mut Picker) -> Placer {
        let mut paths = |item: Option<&Field>| {
            let mut inside = |field: &Option<Field>| field.as_ref().map(|field| picker.want(&field.inside(item)));
            let (index, time, id) = (inside(&series.index), inside(&series.time), inside(&series.id));
            let id = id.or_else(|| stream.id.as_ref().map(|id| picker.want(id)));
            Paths { item: item.map(|item| picker.want(item)), index, time, id }
        };
        let (current, previous) =
            (paths(series.item.as_ref()), series.previous.as_ref().map(|field| paths(Some(field))));
        let (ttl_seconds, ttl_field) = match &series.ttl {
            None => (0, None),
            Some(Ttl::Seconds(seconds)) => (*seconds, None),
            Some(Ttl::Field(field)) => (0, Some(picker.want(&field.inside(series.item.as_ref())))),
        };
        Placer {
            layout: Layout::of_series(series),
            predicate: Predicate::new(&series.filter, picker),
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
    ) -> Result<(), Flaw> {
        if !self.predicate.passes(event)? {
            return Ok(());
        }
        let current = self.identify(&self.current, event, fallback)?;
        let previous = self.previous.as_ref().map(|paths| self.identify(paths, event, fallback)).transpose()?.flatten();
        let ttl_seconds = self.ttl(event, stamp)?;
        let mut push = |Identity { index, time, id }: &Identity<'_>, item| {
            rows.push(Row { address: self.layout.address(index, *time, id), item, written_micros, ttl_seconds });
        };
        if let Some((old, _)) = previous.filter(|(old, _)| current.as_ref().is_none_or(|(new, _)| new != old)) {
            push(&old, None);
        }
        if let Some((new, item)) = current {
            push(&new, Some(item));
        }
        Ok(())
    }

    #[inline]
    fn identify<'a>(
        &self,
        paths: &Paths,
        event: &Event<'a>,
        fallback: Option<Fallback<'_>>,
    ) -> Result<Option<(Identity<'a>, &'a str)>, Flaw> {
        let object = |item: Json<'a>| {
            if item.0.starts_with('{') { Ok(item.0) } else { Err("which is not an object or null".into()) }
        };
        let Some(item) = paths.item.map_or(Ok(Some(event.text())), |slot| event.read(slot, object))? else {
            return Ok(None);
        };
        let missing = |slot: Option<Slot>, what: &str| match slot {
            Some(slot) => event.flaw(slot, &format!("is missing or null; the series needs it as the item's {what}")),
            None => Flaw(format!("the item has no {what}; set `{what}` on the series or its stream")),
        };
        let time = match paths.time {
            Some(slot) => event.read(slot, |value| read_time(&value.text()?, &self.time_settings))?,
            None => fallback.map(|fallback| fallback.time),
        };
        let own_id = paths.id.map(|slot| event.read(slot, Json::key)).transpose()?.flatten();
        // A made-up id would put a change feed's row where no later change finds it.
        let id = own_id.or_else(|| {
            let Fallback { partition, offset, .. } = fallback.filter(|_| self.previous.is_none())?;
            Some(format!("{partition}:{offset}").into())
        });
        let index = paths.index.map(|slot| event.read(slot, Json::key)).transpose()?;
        let identity = Identity {
            index: index.map_or("".into(), |index| index.unwrap_or(NULL_INDEX.into())),
            time: time.ok_or_else(|| missing(paths.time, "time"))?,
            id: id.ok_or_else(|| missing(paths.id, "id"))?,
        };
        Ok(Some((identity, item)))
    }

    #[inline]
    fn ttl(&self, event: &Event<'_>, stamp: Time) -> Result<u32, Flaw> {
        let Some(slot) = self.ttl_field else { return Ok(self.ttl_seconds) };
        let seconds = event.read(slot, |value| {
            let seconds = value.number()?.float().ceil();
            if !(0.0..=f64::from(u32::MAX)).contains(&seconds)
                || stamp + Span::from_seconds(seconds as i64) > Placer::LAST_EXPIRY
            {
                return Err("which is not a TTL; send seconds that end before 2038, or 0 for none".into());
            }
            Ok(seconds as u32)
        });
        Ok(seconds?.unwrap_or(0))
    }
}
