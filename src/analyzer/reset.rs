//! Forgetting a key. The journal in Kafka records it too, so that no rebuild brings it back.

use std::collections::HashMap;

use super::backend::push_cell;
use super::fence::FencedStore;
use super::question::Question;
use super::{Analyzer, Inner};
use crate::Result;
use crate::config::Fraction;
use crate::format::{Reset, reset_prefix};
use crate::kafka::Broker;
use crate::position::{Offset, Partition};

impl Analyzer {
    /// Forgets all that has been counted for a key, or for one top-K item of it. Later events count again.
    ///
    /// It writes to Kafka as well as to Redis. After an error, call it again.
    pub async fn reset(&self, key: &str, item: Option<&str>) -> Result<()> {
        let Inner { redis, scripts, settings, keys, kind, kafka, .. } = &*self.0;
        let mut question = Question::now().key(key);
        question.item = item.map(Into::into);
        self.0.check(&question)?;
        // Fails early if Kafka is down, before Redis forgets anything.
        kafka.broker_count().await?;
        let fence: HashMap<String, String> = loop {
            self.state().await?;
            self.sweep().await?;
            let buckets = self.0.buckets().await?;
            let mut call = scripts.reset.call(keys);
            call.arg(buckets.iter().map(|start| start.millis().to_string()).collect::<Vec<_>>().join(","));
            call.arg(if item.is_some() { "item" } else { "key" }).arg(item.unwrap_or_default());
            buckets.iter().for_each(|bucket| push_cell(&mut call, &**kind, *bucket, key));
            if let Some(fence) = redis.run(&scripts.reset, call).await? {
                break fence;
            }
        };
        let position = |(field, offset): (&String, &String)| {
            let (topic, number) = field.strip_prefix("next:")?.rsplit_once(':')?;
            Some((Partition::new(topic, number.parse().ok()?), Offset(offset.parse().ok()?)))
        };
        let reset = Reset {
            number: fence.get("resets").and_then(|number| number.parse().ok()).unwrap_or(0),
            key: key.to_owned(),
            item: question.item,
            fence: fence.iter().filter_map(position).collect(),
        };
        let name = format!("{}{}", reset_prefix(&settings.name), serde_json::json!([key, item]));
        kafka.write_journal(vec![(name, serde_json::json!(reset).to_string())]).await
    }

    /// Deletes all its data. A worker then builds it afresh from Kafka.
    pub(crate) async fn delete(&self) -> Result<()> {
        let Inner { redis, settings, keys, kafka, .. } = &*self.0;
        // The keys are named as the stored definition had it, which may be why the user deletes them.
        let stored: Option<String> = redis.command(&redis::Cmd::hget(&keys[0], "definition")).await?;
        let stored: serde_json::Value =
            stored.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or(self.0.definition.clone());
        let mut settings = settings.clone();
        settings.bucket = serde_json::from_value(stored["bucket"].clone()).unwrap_or(settings.bucket);
        settings.sketch = stored["sketch"].as_f64().map(Fraction::new);
        redis.command::<()>(&redis::Cmd::hset(&keys[0], "torn", 1)).await?;
        Analyzer::defined(settings, stored, redis.clone(), kafka.clone()).sweep().await?;
        redis.command(&redis::Cmd::del(&[&keys[0], &keys[2]])).await
    }
}
