//! `tidemark feed`.

use super::input::Source;
use crate::config::{Config, Field, Stream};
use crate::event::{Exploder, FieldExtractor, LONE_ELEMENT_HEADER, MAX_EVENT_BYTES, Slot, contents, whole_events};
use crate::kafka::TopicPlan;
use crate::query::Queries;
use crate::registry::Registry;
use crate::schema::{Schema, SchemaId};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Feed {
    #[command(flatten)]
    source: Source,
    /// The field to use as each record's key, which keeps its events on one partition
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// Encode by this subject's newest schema [default: the topic's name and -value, if the registry has that]
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
}

/// A schema to write by, with the id that goes in front of each record.
struct Encoder {
    id: Option<SchemaId>,
    schema: Schema,
    name: String,
}

impl Feed {
    /// Without a schema, a line that is no usable event is sent all the same, and the worker makes it a dead letter.
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let stream = queries.config.stream(self.source.stream.as_deref())?;
        let (topic, mut extractor) = (&stream.topics[0], FieldExtractor::of_stream(stream));
        let (values, keys) = self.encoders(&queries.config, stream)?;
        let key_field = self.key.map(Field::try_from).transpose().map_err(Error::Invalid)?;
        let key = key_field.map(|field| extractor.want(&field));
        let exploder = stream.explode.as_ref().map(Exploder::whole);
        let lines = self.source.open(true)?;
        queries.kafka.create_topics(&[TopicPlan::input(topic)]).await?;
        let max_bytes = queries.kafka.record_limit(topic).await?.saturating_sub(1024).min(MAX_EVENT_BYTES);
        let (sender, mut sent) = (queries.kafka.sender()?, 0_u64);
        let outcome = lines.each(|line| {
            let refuse = |cause| Error::Refused(format!("line {} {cause}; the lines before it were sent", line.number));
            let key = key.and_then(|slot| key_of(line.text, stream, slot, &mut extractor, keys.as_ref()).transpose());
            let key = key.transpose().map_err(|cause| refuse(format!("has a key that {cause}")))?;
            let encoded = values.as_ref().map(|encoder| encoder.encode(line.text)).transpose().map_err(refuse)?;
            let value = encoded.as_deref().unwrap_or(line.text);
            if value.len() + key.as_ref().map_or(0, Vec::len) > max_bytes {
                return Err(refuse(format!("is larger than the {max_bytes} bytes that an event in {topic} can have")));
            }
            sent += 1;
            let is_lone =
                encoded.is_some() && exploder.as_ref().is_some_and(|exploder| is_lone_element(line.text, exploder));
            sender.send(topic, key.as_deref(), value, is_lone.then_some(LONE_ELEMENT_HEADER))
        });
        sender.drain().and(outcome)?;
        let form = values.map(|Encoder { schema, name, .. }| format!(", as {} by {name}", schema.format()));
        tracing::info!("sent {sent} records to {topic}{}", form.unwrap_or_default());
        Ok(())
    }

    /// Returns how values are encoded, and how keys are.
    fn encoders(&self, config: &Config, stream: &Stream) -> Result<(Option<Encoder>, Option<Encoder>)> {
        let (registry, topic) = (config.registry.as_ref().map(Registry::new).transpose()?, &stream.topics[0]);
        let latest = |subject: &str, message| match &registry {
            Some(registry) => Encoder::of_subject(registry, subject, message),
            None => Ok(None),
        };
        let keys = self.key.as_ref().map_or(Ok(None), |_| latest(&format!("{topic}-key"), None))?;
        let values = match (&self.subject, &stream.compiled_schema) {
            (Some(subject), _) => Some(latest(subject, stream.message.as_deref())?.ok_or_else(|| {
                Error::Invalid(format!("there is no subject {subject:?}; check its name, and the [registry] table"))
            })?),
            (None, Some(schema)) => {
                Some(Encoder { id: None, schema: Schema::clone(schema), name: "the stream's `schema`".into() })
            }
            (None, None) => latest(&format!("{topic}-value"), stream.message.as_deref())?,
        };
        if values.is_none() && registry.is_some() {
            tracing::warn!("the registry has no subject {topic}-value, so JSON is sent; --subject names another");
        }
        Ok((values, keys))
    }
}

impl Encoder {
    fn of_subject(registry: &Registry, subject: &str, message: Option<&str>) -> Result<Option<Encoder>> {
        let Some((id, schema)) = registry.latest(subject)? else { return Ok(None) };
        let name = format!("the newest schema of {subject:?}");
        let chosen = schema.and_then(|mut schema| {
            message.map_or(Ok(()), |message| schema.choose_message(Some(message))).map(|()| schema)
        });
        let schema = chosen.map_err(|cause| Error::Refused(format!("{name} cannot be used: {cause}")))?;
        Ok(Some(Encoder { id: Some(id), schema, name }))
    }

    fn encode(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let json = str::from_utf8(json).map_err(|_| "is not UTF-8")?;
        self.schema.encode(self.id, json).map_err(|misfit| format!("does not fit {}: {misfit}", self.name))
    }
}

fn is_lone_element(line: &[u8], exploder: &Exploder) -> bool {
    contents(line)
        .and_then(|contents| exploder.explode(&contents))
        .is_ok_and(|exploded| exploded.lone_element().is_some())
}

/// A record of many events has the key of its first.
fn key_of(
    record: &[u8],
    stream: &Stream,
    slot: Slot,
    extractor: &mut FieldExtractor,
    encoder: Option<&Encoder>,
) -> Result<Option<Vec<u8>>, String> {
    let event = whole_events(record, stream.explode.as_ref()).ok().and_then(|events| events.into_iter().next());
    let Some(event) = event.as_ref().and_then(|event| extractor.pick(event, None).ok()) else { return Ok(None) };
    let Some(value) = event.get(slot) else { return Ok(None) };
    let Some(encoder) = encoder else { return Ok(value.name().ok().map(|key| key.into_owned().into_bytes())) };
    // Kafka Connect wraps even a key of one column in a record.
    let name = serde_json::Value::from(event.path(slot).rsplit('.').next());
    let wrapped = format!("{{{name}:{}}}", value.0);
    encoder.encode(value.0.as_bytes()).or_else(|cause| encoder.encode(wrapped.as_bytes()).or(Err(cause))).map(Some)
}
