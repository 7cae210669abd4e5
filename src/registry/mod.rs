//! A schema registry with Confluent's API.
//!
//! Only the registry's own word that it has no such schema is an answer. Anything else, a refusal too, is waited out.

mod client;
mod reader;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;

pub use reader::RecordReader;

use crate::event::Answer;
use crate::schema::{Definition, Schema, SchemaId};
use crate::{Result, config};
use client::Client;

pub const SERVICE: &str = "Registry";
/// A registry's follower learns of a new schema a moment after its leader has given the id out.
const FOLLOWER_LAG: Duration = Duration::from_secs(1);
const MAX_REFERENCES: usize = 500;

/// What the worker needs of a registry.
#[async_trait]
pub trait SchemaSource: Send + Sync {
    async fn answers(self: Arc<Self>, ids: Vec<SchemaId>) -> Result<Vec<(SchemaId, Answer)>>;

    /// Returns the schemas that have been fetched so far. An id never changes its meaning.
    fn known(&self) -> Vec<(SchemaId, Arc<Schema>)>;
}

/// Its methods block.
pub struct Registry {
    client: Client,
    known: Mutex<HashMap<SchemaId, Arc<Schema>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    id: Option<i32>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

fn subject_path(subject: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(subject.as_bytes()).collect();
    format!("subjects/{}/versions", encoded.replace('+', "%20"))
}

impl Registry {
    pub fn new(settings: &config::WebService) -> Result<Registry> {
        Ok(Registry { client: Client::new(settings)?, known: Mutex::default() })
    }

    /// Returns the formats that the registry has.
    pub fn formats(&self) -> Result<Vec<String>> {
        self.client.formats()
    }

    pub fn answer(&self, id: SchemaId) -> Result<Answer> {
        let path = match id {
            SchemaId::Number(number) => format!("schemas/ids/{number}"),
            SchemaId::Guid(guid) => format!("schemas/guids/{guid}"),
        };
        let Some(registered) = self.client.get(&path)? else {
            return Ok(Err(format!(
                "the registry has no schema with the id {id}; check that the producer uses the one in [registry]"
            )));
        };
        let schema = self.compile(registered)?.map(Arc::new);
        self.known.lock().expect("no holder panics").extend(schema.iter().map(|schema| (id, schema.clone())));
        Ok(schema.map_err(|cause| format!("the schema with the id {id} cannot be used: {cause}")))
    }

    /// Returns a subject's newest schema, if there is such a subject.
    pub fn latest(&self, subject: &str) -> Result<Option<(SchemaId, Result<Schema, String>)>> {
        let registered = self.client.get::<Registered>(&format!("{}/latest", subject_path(subject)))?;
        let Some((id, registered)) = registered.and_then(|one| Some((SchemaId::Number(one.id?), one))) else {
            return Ok(None);
        };
        Ok(Some((id, self.compile(registered)?)))
    }

    fn compile(&self, mut registered: Registered) -> Result<Result<Schema, String>> {
        let (kind, mut references) = (registered.schema_type.take().unwrap_or("AVRO".into()), Vec::new());
        // Nothing of a JSON Schema is needed to read its records.
        let direct = registered.references.filter(|_| kind != "JSON").unwrap_or_default();
        let gathered = self.gather(direct, &mut HashSet::new(), &mut references)?;
        Ok(gathered.and_then(|()| Schema::compile(&Definition { kind, text: registered.schema, references })))
    }

    fn gather(
        &self,
        references: Vec<Reference>,
        seen: &mut HashSet<String>,
        to: &mut Vec<(String, String)>,
    ) -> Result<Result<(), String>> {
        for Reference { name, subject, version } in references {
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Ok(Err(format!("it has more than the limit of {MAX_REFERENCES} references")));
            }
            // Old records outlive the versions that they were written with.
            let path = format!("{}/{version}?deleted=true", subject_path(&subject));
            let Some(Registered { schema, references, .. }) = self.client.get(&path)? else {
                return Ok(Err(format!("the registry lacks version {version} of {subject:?}, to which it refers")));
            };
            if let Err(cause) = self.gather(references.unwrap_or_default(), seen, to)? {
                return Ok(Err(cause));
            }
            to.push((name, schema));
        }
        Ok(Ok(()))
    }

    fn patient_answers(&self, ids: Vec<SchemaId>) -> Result<Vec<(SchemaId, Answer)>> {
        let mut answers = ids.into_iter().map(|id| Ok((id, self.answer(id)?))).collect::<Result<Vec<_>>>()?;
        if answers.iter().any(|(_, answer)| answer.is_err()) {
            std::thread::sleep(FOLLOWER_LAG);
        }
        for (id, answer) in answers.iter_mut().filter(|(_, answer)| answer.is_err()) {
            *answer = self.answer(*id)?;
        }
        Ok(answers)
    }
}

#[async_trait]
impl SchemaSource for Registry {
    async fn answers(self: Arc<Self>, ids: Vec<SchemaId>) -> Result<Vec<(SchemaId, Answer)>> {
        tokio::task::spawn_blocking(move || self.patient_answers(ids)).await.expect("a request does not panic")
    }

    fn known(&self) -> Vec<(SchemaId, Arc<Schema>)> {
        self.known.lock().expect("no holder panics").iter().map(|(id, schema)| (*id, schema.clone())).collect()
    }
}
