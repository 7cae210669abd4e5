//! A schema registry that fails like any other service, and a producer of Avro.

use std::sync::Arc;

use apache_avro::types::Value;
use async_trait::async_trait;

use super::world::Link;
use crate::Result;
use crate::event::Answer;
use crate::naive::Event;
use crate::registry::{SERVICE, SchemaSource};
use crate::schema::{Definition, Schema, SchemaId};

const SCHEMA: &str = r#"{"type": "record", "name": "Event", "fields": [
    {"name": "id", "type": "long"}, {"name": "ts", "type": "long"}, {"name": "page", "type": ["null", "string"]},
    {"name": "user", "type": "string"}, {"name": "amount", "type": ["null", "long", "string"]},
    {"name": "price", "type": ["null", "double"]}, {"name": "parts", "type": {"type": "array", "items": "long"}}]}"#;

/// The id changes every few events, so that partitions wait for the registry all through a history.
pub fn as_avro(event: &Event) -> Vec<u8> {
    let schema = apache_avro::Schema::parse_str(SCHEMA).unwrap();
    let value = Value::try_from(event.json()).unwrap().resolve(&schema).unwrap();
    [SchemaId::Number(event.id as i32 / 8).prefix(), crate::schema::tests::avro_bytes(&schema, value)].concat()
}

#[async_trait]
impl SchemaSource for Link {
    async fn answers(self: Arc<Self>, ids: Vec<SchemaId>) -> Result<Vec<(SchemaId, Answer)>> {
        let definition = Definition { kind: "AVRO".into(), text: SCHEMA.into(), references: Vec::new() };
        let answer = Schema::compile(&definition).map(Arc::new);
        self.request(SERVICE, move |_| Ok(ids.into_iter().map(|id| (id, answer.clone())).collect())).await
    }

    fn known(&self) -> Vec<(SchemaId, Arc<Schema>)> {
        Vec::new()
    }
}
