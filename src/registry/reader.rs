//! Decodes records for the commands that show them, and waits for the registry where it must.

use super::Registry;
use crate::Result;
use crate::config::{Config, Stream};
use crate::event::{Decoder, Rejection, Undecoded, Width};
use crate::position::Headers;
use crate::schema::SchemaId;

pub struct RecordReader {
    registry: Option<Registry>,
    decoder: Decoder,
}

impl RecordReader {
    pub fn new(config: &Config, stream: &Stream) -> Result<RecordReader> {
        let registry = config.registry.as_ref().map(Registry::new).transpose()?;
        Ok(RecordReader { decoder: Decoder::new(stream, registry.is_some(), None), registry })
    }

    fn learn(&mut self, id: SchemaId) -> Result<()> {
        let answer = self.registry.as_ref().expect("only a registry's schemas are awaited").answer(id)?;
        self.decoder.learn(id, answer);
        Ok(())
    }

    /// Returns the value as JSON, or as it is if it has no schema.
    pub fn value(&mut self, value: &[u8], headers: &dyn Headers) -> Result<Result<Vec<u8>, Rejection>> {
        loop {
            match self.decoder.value(value, headers, Width::Whole, &mut Vec::new()) {
                Ok(json) => return Ok(Ok(json.to_vec())),
                Err(Undecoded::Rejected(rejection)) => return Ok(Err(rejection)),
                Err(Undecoded::Awaits(id)) => self.learn(id)?,
            }
        }
    }

    pub fn key(&mut self, key: &[u8], headers: &dyn Headers) -> Result<Vec<u8>> {
        loop {
            match self.decoder.key(key, headers) {
                Ok(content) => return Ok(content.unwrap_or_else(|| key.to_vec())),
                Err(id) => self.learn(id)?,
            }
        }
    }
}
