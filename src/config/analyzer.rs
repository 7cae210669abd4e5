//! `[analyzer.*]`: rolling figures in Redis.

use serde::{Deserialize, Serialize};

use super::{Field, Filter, Fraction, Stream, values};
use crate::time::Span;

const MAX_BUCKETS_IN_A_WINDOW: i64 = 10_000;
const MAX_BUCKETS_KEPT: i64 = 50_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Table")]
pub struct Analyzer {
    pub name: String,
    pub stream: String,
    pub filter: Filter,
    pub kind: AnalyzerKind,
    pub key: Option<Field>,
    pub of: Option<Field>,
    pub weight: Option<Field>,
    pub window: Span,
    /// Data expires in steps of a bucket, also in the kinds that answer to the millisecond.
    pub bucket: Span,
    pub keep: Span,
    pub k: u32,
    pub sketch: Option<Fraction>,
    pub prefix: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnalyzerKind {
    #[default]
    Counter,
    Pv,
    Uv,
    Topk,
    Quantile,
}

impl AnalyzerKind {
    pub fn name(self) -> &'static str {
        match self {
            AnalyzerKind::Counter => "counter",
            AnalyzerKind::Pv => "pv",
            AnalyzerKind::Uv => "uv",
            AnalyzerKind::Topk => "topk",
            AnalyzerKind::Quantile => "quantile",
        }
    }

    /// Whether adding an event a second time changes nothing.
    pub fn is_idempotent(self) -> bool {
        matches!(self, AnalyzerKind::Pv | AnalyzerKind::Uv)
    }

    fn is_bucketed(self, sketched: bool) -> bool {
        self != AnalyzerKind::Pv && (self != AnalyzerKind::Quantile || sketched)
    }
}

impl Analyzer {
    /// Returns what every data key of the analyzer starts with.
    pub fn root(&self) -> String {
        match self.kind {
            AnalyzerKind::Counter => format!("{}:", self.prefix),
            kind => format!("{}:{}:", self.prefix, kind.name()),
        }
    }

    /// Whether the analyzer answers in whole buckets, not to the millisecond.
    pub fn is_bucketed(&self) -> bool {
        self.kind.is_bucketed(self.sketch.is_some())
    }

    /// All that gives the stored figures their meaning, and so cannot change under one prefix.
    pub fn definition(&self, stream: &Stream) -> serde_json::Value {
        let named = [&stream.time, &self.key, &self.of, &self.weight].into_iter().flatten();
        let definition = serde_json::json!({
            "stream": stream.name, "time": stream.time, "where": self.filter, "key": self.key, "of": self.of,
            "weight": self.weight, "bucket": self.bucket, "sketch": self.sketch.map(Fraction::value),
            "explode": stream.explode, "fields": stream.fields.behind(named.chain(self.filter.fields())).definition(),
        });
        super::definition::canonical(definition, &["time", "key", "of", "weight", "sketch"])
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    stream: String,
    r#where: Filter,
    kind: AnalyzerKind,
    key: Option<Field>,
    of: Option<Field>,
    weight: Option<Field>,
    window: Option<Span>,
    bucket: Option<Span>,
    keep: Option<Span>,
    k: Option<u32>,
    sketch: Option<f64>,
    prefix: String,
}

impl TryFrom<Table> for Analyzer {
    type Error = String;

    fn try_from(table: Table) -> Result<Analyzer, String> {
        use AnalyzerKind::{Counter, Quantile, Topk, Uv};
        let kind = table.kind;
        let needs_of = matches!(kind, Uv | Topk | Quantile);
        let misplaced = [
            ("of", table.of.is_some() && !needs_of),
            ("weight", table.weight.is_some() && !matches!(kind, Counter | Topk)),
            ("k", table.k.is_some() && kind != Topk),
            ("sketch", table.sketch.is_some() && kind != Quantile),
        ];
        if let Some((key, _)) = misplaced.into_iter().find(|(_, misplaced)| *misplaced) {
            return Err(format!("a `{}` analyzer takes no `{key}`; remove it, or set `kind`", kind.name()));
        }
        if needs_of && table.of.is_none() {
            return Err(format!("a `{}` analyzer needs `of`, the field that it looks at", kind.name()));
        }

        let window = table.window.unwrap_or(Span::from_seconds(300));
        let part_of_window = |parts: i64| Span::from_millis((window.millis() / parts).max(1));
        let bucket = table.bucket.unwrap_or(match kind {
            Topk => part_of_window(10),
            _ if kind.is_bucketed(table.sketch.is_some()) => Span::from_seconds(60).min(window),
            _ => part_of_window(30),
        });
        let keep = table.keep.unwrap_or(window.times(2));
        if bucket == Span::ZERO || bucket > window || keep < window {
            return Err(format!(
                "`bucket` ({bucket}), `window` ({window}) and `keep` ({keep}) must be above zero and in rising order"
            ));
        }
        for (key, span, most) in [("window", window, MAX_BUCKETS_IN_A_WINDOW), ("keep", keep, MAX_BUCKETS_KEPT)] {
            if span > bucket.times(most) {
                return Err(format!("`{key}` spans more than {most} buckets of {bucket}; make `bucket` longer"));
            }
        }
        Ok(Analyzer {
            name: String::new(),
            stream: table.stream,
            filter: table.r#where,
            kind,
            key: table.key,
            of: table.of,
            weight: table.weight,
            window,
            bucket,
            keep,
            k: values::top_size(table.k)?,
            sketch: Fraction::sketch_error(table.sketch, 0.001)?,
            prefix: table.prefix,
        })
    }
}
