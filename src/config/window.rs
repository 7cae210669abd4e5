//! `[window.*]`: how events are grouped in time, and what happens to late ones.

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::shape::Period;
use super::source::one_or_more;
use super::{Field, Filter, Function, GridShape, PortableExpression, Reach, Shape, Stream, Value};
use crate::time::Span;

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
    pub ttl: Option<Span>,
    /// These are in order of name, as stored results have them.
    pub values: IndexMap<String, Value>,
    /// Each alert on the window has its name and its condition here.
    pub alerts: Vec<(String, PortableExpression)>,
    /// Its keys are spread over this many internal partitions. The file does not say it: a worker asks Cassandra.
    pub publishers: u32,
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
        let operands = self.values.values().flat_map(|value| value.field.iter().chain(&value.weight));
        let read = self.filters().flat_map(Filter::fields).chain(&stream.time).chain(&self.key).chain(operands);
        let definition = serde_json::json!({
            "stream": stream.name, "time": stream.time, "where": self.filter, "kind": self.shape, "key": self.key,
            "values": self.values.iter().collect::<Vec<_>>(), "explode": stream.explode,
            "fields": stream.fields.behind(read).definition(),
        });
        super::definition::canonical(definition, &["time", "zone", "field", "sketch"])
    }

    /// Returns its own `where`, and those of its values.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        [&self.filter].into_iter().chain(self.values.values().flat_map(|value| &value.filter))
    }

    pub fn values_as_written(&self) -> Vec<(&str, &Value)> {
        let mut values: Vec<_> = self.values.iter().map(|(name, value)| (name.as_str(), value)).collect();
        values.sort_by_key(|(_, value)| value.place);
        values
    }

    /// The error has the name of the value at fault.
    pub(super) fn check_formulas(&self) -> Result<(), (&str, String)> {
        let values = self.values_as_written();
        for (place, &(name, value)) in values.iter().enumerate() {
            let check = |formula: &PortableExpression| {
                Field::try_from(name.to_owned())?;
                formula.ensure_reads_only(&values[..place], "the values above it")
            };
            value.formula.iter().try_for_each(check).map_err(|cause| (name, cause))?;
        }
        Ok(())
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
    tumbling: Option<Period>,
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
    offset: Option<Span>,
    fill: Option<Span>,
    ttl: Option<Span>,
    values: IndexMap<String, Spanned<Value>>,
}

impl Table {
    fn shape(&self) -> Result<Shape, String> {
        let mut shape = match (self.tumbling, &self.hopping, self.sliding, self.session) {
            (Some(period), None, None, None) => Shape::Grid(GridShape::tumbling(period)),
            (None, &Some(Hopping { size, every }), None, None) => {
                Shape::Grid(GridShape { size, every, ..GridShape::default() })
            }
            (None, None, Some(size), None) => Shape::Sliding(size),
            (None, None, None, Some(gap)) => Shape::Session(gap),
            _ => return Err("a window needs exactly one of `tumbling`, `hopping`, `sliding` and `session`".into()),
        };
        let [offset, fill] = [self.offset, self.fill].map(|span| span.filter(|span| *span > Span::ZERO));
        let for_grids =
            [("time_zone", self.time_zone.is_some()), ("offset", offset.is_some()), ("fill", fill.is_some())];
        if let Shape::Grid(grid) = &mut shape {
            grid.zone = self.time_zone.as_ref().map(|zone| zone.iana_name().unwrap_or("UTC").to_owned());
            grid.fill = fill;
            offset.map_or(Ok(()), |offset| grid.shift(offset))?;
        } else if let Some((key, _)) = for_grids.into_iter().find(|(_, is_set)| *is_set) {
            return Err(format!("`{key}` goes with a tumbling or hopping window; remove it"));
        }
        shape.check().map(|()| shape)
    }
}

impl TryFrom<Table> for Window {
    type Error = String;

    fn try_from(table: Table) -> Result<Window, String> {
        let shape = table.shape()?;
        if table.early == Some(Span::ZERO) {
            return Err("`early` must be more than \"0s\"".into());
        }
        if table.values.len() > MAX_VALUES {
            return Err(format!("a window has at most {MAX_VALUES} values; split it in two"));
        }
        if table.ttl.is_some_and(|ttl| ttl < Span::from_seconds(1)) {
            return Err("`ttl` must be at least \"1s\"; leave it out to keep results for ever".into());
        }
        let placed =
            |(name, value): (String, Spanned<Value>)| (name, Value { place: value.span().start, ..value.into_inner() });
        let mut values: IndexMap<_, _> = table.values.into_iter().map(placed).collect();
        if values.is_empty() {
            values.insert("count".into(), Value::of(Function::Count, None));
        }
        for value in values.values_mut() {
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
            ttl: table.ttl,
            values,
            alerts: Vec::new(),
            publishers: super::DEFAULT_PUBLISHERS,
        })
    }
}
