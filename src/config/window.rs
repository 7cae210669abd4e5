//! `[window.*]`: how events are grouped in time, and what happens to late ones.

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::source::one_or_more;
use super::{Field, Filter, Function, Reach, Stream, Value};
use crate::time::Span;

const MAX_OVERLAP: i64 = 10_000;
const MAX_VALUES: usize = 100;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Table")]
pub struct Window {
    pub name: String,
    pub stream: String,
    pub filter: Filter,
    pub shape: Shape,
    pub key: Vec<Field>,
    pub allowed_lateness: Span,
    pub store: bool,
    pub corrections: Corrections,
    pub early: Option<Span>,
    pub backfill: Option<Reach>,
    pub values: IndexMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// Tumbling where `every` is `size`, otherwise hopping. With a zone, both are whole days, or `every` divides both a day and `size`.
    Grid {
        size: Span,
        every: Span,
        zone: Option<String>,
    },
    Sliding(Span),
    Session(Span),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Corrections {
    #[default]
    Update,
    Retract,
}

impl Window {
    /// All that gives stored results their meaning, and so cannot change under one name.
    pub fn definition(&self, stream: &Stream) -> serde_json::Value {
        let operands = self.values.values().flat_map(|value| &value.field);
        let read = self.filter.fields().into_iter().chain(&stream.time).chain(&self.key).chain(operands);
        let definition = serde_json::json!({
            "stream": stream.name, "time": stream.time, "where": self.filter, "kind": self.shape, "key": self.key,
            "values": self.values.iter().collect::<Vec<_>>(), "explode": stream.explode,
            "fields": stream.fields.behind(read).definition(),
        });
        super::definition::canonical(definition, &["time", "zone", "field", "sketch"])
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hopping {
    size: Span,
    every: Span,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    stream: String,
    r#where: Filter,
    tumbling: Option<Span>,
    hopping: Option<Hopping>,
    sliding: Option<Span>,
    session: Option<Span>,
    #[serde(deserialize_with = "one_or_more")]
    key: Vec<Field>,
    allowed_lateness: Option<Span>,
    store: Option<bool>,
    corrections: Corrections,
    early: Option<Span>,
    backfill: Option<Reach>,
    #[serde(deserialize_with = "super::stream::time_zone")]
    time_zone: Option<TimeZone>,
    values: IndexMap<String, Value>,
}

impl Table {
    fn shape(&self) -> Result<Shape, String> {
        let zone = self.time_zone.as_ref().map(|zone| zone.iana_name().unwrap_or("UTC").to_owned());
        let shape = match (self.tumbling, &self.hopping, self.sliding, self.session) {
            (Some(size), None, None, None) => Shape::Grid { size, every: size, zone },
            (None, Some(hop), None, None) => Shape::Grid { size: hop.size, every: hop.every, zone },
            (None, None, Some(size), None) => Shape::Sliding(size),
            (None, None, None, Some(gap)) => Shape::Session(gap),
            _ => return Err("a window needs exactly one of `tumbling`, `hopping`, `sliding` and `session`".into()),
        };
        let in_days = matches!(&shape, Shape::Grid { zone: Some(_), .. });
        if self.time_zone.is_some() && !in_days {
            return Err("`time_zone` goes with a tumbling or hopping window; remove it".into());
        }
        shape.check().map(|()| shape)
    }
}

impl Shape {
    pub fn check(&self) -> Result<(), String> {
        let divides = |part: Span, whole: Span| whole.millis() % part.millis() == 0;
        match self {
            Shape::Grid { every: length, .. } | Shape::Sliding(length) | Shape::Session(length)
                if *length <= Span::ZERO =>
            {
                Err("a window's length must be more than \"0s\"".into())
            }
            Shape::Grid { size, every, .. } if every > size => {
                Err("`every` is longer than `size`, so some events would be in no window; swap them".into())
            }
            Shape::Grid { size, every, .. } if *size > every.times(MAX_OVERLAP) => {
                Err(format!("each event would be in more than {MAX_OVERLAP} windows; make `every` longer"))
            }
            &Shape::Grid { size, every, zone: Some(_) }
                if !(divides(Span::DAY, every) && divides(Span::DAY, size)
                    || divides(every, Span::DAY) && divides(every, size)) =>
            {
                Err("`time_zone` aligns whole days, and lengths that divide a day, such as \"1h\"; choose one of those, \
                     with a `size` that is a multiple of `every`, or remove `time_zone`"
                    .into())
            }
            Shape::Grid { zone: Some(zone), .. } if TimeZone::get(zone).is_err() => {
                Err(format!("this build does not know the time zone {zone:?}"))
            }
            _ => Ok(()),
        }
    }
}

impl TryFrom<Table> for Window {
    type Error = String;

    fn try_from(mut table: Table) -> Result<Window, String> {
        let shape = table.shape()?;
        if table.early == Some(Span::ZERO) {
            return Err("`early` must be more than \"0s\"".into());
        }
        if table.values.len() > MAX_VALUES {
            return Err(format!("a window has at most {MAX_VALUES} values; split it in two"));
        }
        if table.values.is_empty() {
            table.values.insert("count".into(), Value { function: Function::Count, field: None });
        }
        for value in table.values.values_mut() {
            // A sliding window holds every event anyway, so a sketch would only be slower and less exact.
            if let (Shape::Sliding(_), Function::Distinct { sketch } | Function::Quantile { sketch, .. }) =
                (&shape, &mut value.function)
            {
                *sketch = None;
            }
        }
        Ok(Window {
            name: String::new(),
            stream: table.stream,
            filter: table.r#where,
            shape,
            key: table.key,
            allowed_lateness: table.allowed_lateness.unwrap_or(Span::from_seconds(3600)),
            store: table.store.unwrap_or(true),
            corrections: table.corrections,
            early: table.early,
            backfill: table.backfill,
            values: table.values,
        })
    }
}
