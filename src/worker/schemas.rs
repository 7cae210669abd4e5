//! Fetches the schemas that ingest waits for, beside its reading.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::background::take_if_finished;
use super::backoff::retry_while_unavailable;
use super::services::Services;
use crate::Result;
use crate::event::Answer;
use crate::ingest::Ingest;
use crate::registry::SERVICE;
use crate::schema::SchemaId;

type Answers = Vec<(SchemaId, Answer)>;

#[derive(Default)]
pub struct SchemaFetch(Option<AbortOnDropHandle<Result<Answers>>>);

impl SchemaFetch {
    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    /// Returns whether schemas have come, so that the partitions must be read again from their positions.
    pub fn tend(&mut self, ingest: &mut Ingest, services: &Arc<Services>) -> Result<bool> {
        let Some(registry) = &services.registry else { return Ok(false) };
        if let Some(answers) = take_if_finished(&mut self.0) {
            ingest.learn_schemas(answers?, services.now());
            services.metrics.succeeded(SERVICE);
            return Ok(true);
        }
        let ids = ingest.awaited_schemas();
        if ids.is_empty() {
            ingest.doubt_unknown_schemas(services.now());
        } else if self.0.is_none() {
            let (registry, metrics) = (registry.clone(), services.metrics.clone());
            let fetch =
                async move { retry_while_unavailable(&metrics, || registry.clone().answers(ids.clone())).await };
            self.0 = Some(AbortOnDropHandle::new(tokio::spawn(fetch)));
        }
        Ok(false)
    }
}
