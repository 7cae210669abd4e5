//! The registry's requests, and what each answer means.

use serde::de::DeserializeOwned;
use ureq::http::StatusCode;

use super::SERVICE;
use crate::web::{Reply, WebClient};
use crate::{Error, Result, config};

/// These are the registry's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

pub struct Client(WebClient);

#[derive(serde::Deserialize)]
struct Complaint {
    error_code: u32,
}

impl Client {
    pub fn new(settings: &config::WebService) -> Result<Client> {
        WebClient::new(SERVICE, "[registry]", settings).map(Client)
    }

    pub fn formats(&self) -> Result<Vec<String>> {
        self.parse(self.0.get("schemas/types")?)
    }

    /// Returns `None` if the registry has no such thing.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let reply = self.0.get(path)?;
        if reply.status != StatusCode::NOT_FOUND {
            return self.parse(reply).map(Some);
        }
        // A wrong path gives 404 too, and so does a GUID where the registry is too old for those.
        let is_own_word =
            serde_json::from_slice(&reply.body).is_ok_and(|one: Complaint| NOT_FOUND.contains(&one.error_code));
        if is_own_word || (path.starts_with("schemas/guids/") && self.formats().map(|_| true)?) {
            return Ok(None);
        }
        Err(self.no_registry())
    }

    fn parse<T: DeserializeOwned>(&self, reply: Reply) -> Result<T> {
        match reply.status {
            StatusCode::NOT_FOUND => Err(self.no_registry()),
            _ => serde_json::from_slice(&self.0.success(reply)?).map_err(|_| self.no_registry()),
        }
    }

    fn no_registry(&self) -> Error {
        self.0.unavailable("it does not answer as a schema registry does; check the path in `url`, which for Apicurio ends in /apis/ccompat/v7")
    }
}
