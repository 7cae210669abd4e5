//! What a deployment computes, for clients that have no configuration file. It names no service and no secret.

use serde_json::{Value, json};

use super::Queries;
use crate::config::{Field, GridShape, Shape, Window};

impl Queries {
    pub fn outline(&self) -> Value {
        let config = &self.config;
        let streams = config.streams.values().map(|stream| {
            json!({ "name": stream.name, "topics": stream.topics, "watermark_delay_ms": stream.watermark_delay.millis() })
        });
        let series = config.series.values().map(|series| {
            json!({ "name": series.name, "stream": series.stream, "index": series.index.as_ref().map(Field::path) })
        });
        let analyzers = config.analyzers.values().map(|analyzer| {
            json!({
                "name": analyzer.name, "stream": analyzer.stream, "kind": analyzer.kind,
                "key": analyzer.key.as_ref().map(Field::path), "of": analyzer.of.as_ref().map(Field::path),
                "window_ms": analyzer.window.millis(), "bucket_ms": analyzer.bucket.millis(),
                "keep_ms": analyzer.keep.millis(),
            })
        });
        let alerts = config
            .alerts
            .iter()
            .map(|(name, alert)| json!({ "name": name, "window": alert.window, "when": alert.when.text }));
        json!({
            "name": config.name,
            "version": env!("CARGO_PKG_VERSION"),
            "streams": Value::from_iter(streams),
            "windows": Value::from_iter(config.windows.values().map(window)),
            "series": Value::from_iter(series),
            "analyzers": Value::from_iter(analyzers),
            "alerts": Value::from_iter(alerts),
        })
    }
}

fn window(window: &Window) -> Value {
    let (kind, size, every, months) = match window.shape {
        Shape::Grid(GridShape { size, every, months, .. }) => {
            (if size == every { "tumbling" } else { "hopping" }, size, Some(every.millis()), months)
        }
        Shape::Sliding(size) => ("sliding", size, None, None),
        Shape::Session(gap) => ("session", gap, None, None),
    };
    let values = window.values_as_written().into_iter();
    let values = values.map(|(name, value)| json!({ "name": name, "is_list": value.function.top_items().is_some() }));
    json!({
        "name": window.name, "stream": window.stream, "kind": kind, "size_ms": size.millis(), "every_ms": every,
        "months": months, "key": Value::from_iter(window.key.iter().map(Field::path)), "values": Value::from_iter(values),
        "allowed_lateness_ms": window.allowed_lateness.millis(), "is_stored": window.store,
    })
}
