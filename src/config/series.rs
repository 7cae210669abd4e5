//! `[series.*]`: how items are laid out in Cassandra.

use serde::Deserialize;

use super::source::Form;
use super::{Field, Filter, Reach, Stream};
use crate::time::Span;

const MAX_SHARDS: u16 = 256;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Series {
    #[serde(skip)]
    pub name: String,
    #[serde(default)]
    pub stream: String,
    #[serde(default, rename = "where")]
    pub filter: Filter,
    #[serde(default = "an_hour")]
    pub bucket: Span,
    pub index: Option<Field>,
    #[serde(default = "one")]
    pub shards: u16,
    #[serde(default)]
    pub layout: Layout,
    pub ttl: Option<Ttl>,
    pub backfill: Option<Reach>,
    pub item: Option<Field>,
    pub previous: Option<Field>,
    pub time: Option<Field>,
    pub id: Option<Field>,
}

fn an_hour() -> Span {
    Span::from_seconds(3600)
}

fn one() -> u16 {
    1
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    #[default]
    Rows,
    Packed,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Form<PerItem>")]
pub enum Ttl {
    Seconds(u32),
    Field(Field),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PerItem {
    field: Field,
}

impl TryFrom<Form<PerItem>> for Ttl {
    type Error = String;

    fn try_from(form: Form<PerItem>) -> Result<Ttl, String> {
        match form {
            Form::Text(text) => Ok(Ttl::Seconds(text.parse::<Span>()?.ttl_seconds())),
            Form::Long(PerItem { field }) => Ok(Ttl::Field(field)),
            _ => Err("`ttl` is a duration such as \"30d\", or { field = \"ttl_seconds\" }".into()),
        }
    }
}

impl Series {
    pub fn is_packed(&self) -> bool {
        self.layout == Layout::Packed
    }

    /// All that decides where a row is, and so cannot change under one name.
    pub fn definition(&self, stream: &Stream) -> serde_json::Value {
        let index = self.index.as_ref().map(|index| index.inside(self.item.as_ref()));
        let definition = serde_json::json!({
            "bucket": self.bucket, "shards": self.shards, "index": self.index, "layout": self.layout,
            "fields": stream.fields.behind(&index).definition(),
        });
        super::definition::canonical(definition, &["index"])
    }

    /// Returns the key at fault and the cause.
    pub(super) fn check(&self, stream: &Stream) -> Result<(), (&'static str, String)> {
        if self.bucket == Span::ZERO {
            return Err(("bucket", "`bucket` must be more than \"0s\"".into()));
        }
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            return Err(("shards", format!("`shards` goes from 1 to {MAX_SHARDS}")));
        }
        if self.is_packed() && (self.item.is_some() || matches!(self.ttl, Some(Ttl::Field(_)))) {
            return Err((
                "layout",
                "a packed series takes neither a change feed nor a per-item TTL; use layout = \"rows\"".into(),
            ));
        }
        if self.previous.is_some() && stream.explode.is_some() {
            return Err((
                "previous",
                "a change feed cannot tell which element moved; use a stream with no `explode`".into(),
            ));
        }
        if self.previous.is_some() && (self.item.is_none() || self.time.is_none() || self.id.is_none()) {
            return Err((
                "previous",
                "a change feed needs `item`, `time` and `id` too, to find the row to move".into(),
            ));
        }
        Ok(())
    }
}
