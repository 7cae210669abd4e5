//! The table of a service that is reached over HTTP, such as `[registry]`.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use url::Url;

use super::services::{Secret, Tls, tls};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebService {
    /// It may hold a login.
    #[serde(deserialize_with = "url")]
    url: Secret,
    username: Option<Secret>,
    password: Option<Secret>,
    pub token: Option<Secret>,
    #[serde(default, deserialize_with = "tls")]
    pub tls: Option<Tls>,
}

fn url<'de, D: Deserializer<'de>>(from: D) -> Result<Secret, D::Error> {
    let text = Secret::deserialize(from)?;
    match Url::parse(text.expose()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none() => Ok(text),
        _ => Err(D::Error::custom("expected one URL, such as \"http://127.0.0.1:8081\", or https:// for TLS")),
    }
}

impl WebService {
    fn url(&self) -> Url {
        Url::parse(self.url.expose()).expect("it was checked")
    }

    /// The address has no credentials, so it may be printed. It has no slash at its end.
    pub fn address(&self) -> String {
        let url = self.url();
        url.origin().ascii_serialization() + url.path().trim_end_matches('/')
    }

    /// Returns the user and the password, with a colon between them.
    pub fn login(&self) -> Option<Vec<u8>> {
        if let Some((username, password)) = self.username.as_ref().zip(self.password.as_ref()) {
            return Some(format!("{}:{}", username.expose(), password.expose()).into_bytes());
        }
        let url = self.url();
        let written = format!("{}:{}", url.username(), url.password()?);
        Some(percent_encoding::percent_decode_str(&written).collect())
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        match (&self.username, &self.password, &self.token) {
            (Some(_), None, _) | (None, Some(_), _) => Err("set both `username` and `password`, or neither"),
            (Some(_), _, Some(_)) => Err("set `token`, or `username` and `password`, not both"),
            _ if self.tls.is_some() && self.url().scheme() != "https" => {
                Err("with `tls`, the `url` must start with https://")
            }
            _ => Ok(()),
        }
    }
}
