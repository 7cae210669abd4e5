//! A blocking HTTP client for one service, with its credentials and its TLS. Every failure is one to wait out.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use openssl::pkey::PKey;
use ureq::http::{Response, StatusCode};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem};

use crate::config::{Tls, WebService};
use crate::failure::{Failure, SEE_DEBUG_LOG, TIMED_OUT, UNRESOLVED};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct WebClient {
    service: &'static str,
    /// This is the table of the configuration that has the service's settings.
    table: &'static str,
    address: String,
    authorization: Option<String>,
    agent: ureq::Agent,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

fn tls_config(tls: &Tls) -> Result<TlsConfig, Box<dyn std::error::Error>> {
    let certificates = |file: &Path| -> Result<Vec<Certificate<'static>>, Box<dyn std::error::Error>> {
        let items = parse_pem(&std::fs::read(file)?).collect::<Result<Vec<_>, _>>()?.into_iter();
        let found: Vec<_> =
            items.filter_map(|item| if let PemItem::Certificate(one) = item { Some(one) } else { None }).collect();
        if found.is_empty() { Err("it has no certificate".into()) } else { Ok(found) }
    };
    let roots = tls.ca_file.as_deref().map(certificates).transpose()?.map_or(RootCerts::PlatformVerifier, Into::into);
    let mut config = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
    if let (Some(chain), Some(key)) = (&tls.cert_file, &tls.key_file) {
        // The client takes only PKCS #8.
        let key = PKey::private_key_from_pem(&std::fs::read(key)?)?.private_key_to_pem_pkcs8()?;
        config =
            config.client_cert(Some(ClientCert::new_with_certs(&certificates(chain)?, PrivateKey::from_pem(&key)?)));
    }
    Ok(config.build())
}

impl WebClient {
    pub fn new(service: &'static str, table: &'static str, settings: &WebService) -> Result<WebClient> {
        let tls = tls_config(&settings.tls.clone().unwrap_or_default()).map_err(|cause| {
            tracing::debug!("reading the TLS files: {cause}");
            Error::Invalid(format!("a file in the `tls` of {table} cannot be read, or is not PEM; {SEE_DEBUG_LOG}"))
        })?;
        let basic = settings.login().map(|login| format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login)));
        // Like the other services, it is reached directly, whatever proxy the environment names.
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).tls_config(tls);
        Ok(WebClient {
            service,
            table,
            address: settings.address(),
            authorization: settings.token.as_ref().map(|token| format!("Bearer {}", token.expose())).or(basic),
            agent: agent.timeout_global(Some(TIMEOUT)).max_redirects(0).build().into(),
        })
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        self.reply(self.authorized(self.agent.get(format!("{}/{path}", self.address))).call())
    }

    pub fn post_json(&self, path: &str, json: &[u8]) -> Result<Reply> {
        let request = self.agent.post(format!("{}/{path}", self.address)).content_type("application/json");
        self.reply(self.authorized(request).send(json))
    }

    fn authorized<T>(&self, request: ureq::RequestBuilder<T>) -> ureq::RequestBuilder<T> {
        self.authorization.iter().fold(request, |request, value| request.header("authorization", value))
    }

    fn reply(&self, response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Reply> {
        let reply =
            response.and_then(|mut one| Ok(Reply { status: one.status(), body: one.body_mut().read_to_vec()? }));
        reply.map_err(|error| {
            tracing::debug!("{} at {}: {error}", self.service, self.address);
            let advice = format!("set `ca_file` in the `tls` of {}", self.table);
            self.unavailable(match &error {
                ureq::Error::Timeout(_) => TIMED_OUT.into(),
                ureq::Error::HostNotFound => UNRESOLVED.into(),
                ureq::Error::Io(cause) => Failure::of_connection(cause, &advice).into_cause(),
                ureq::Error::NativeTls(cause) => Failure::of_connection(cause, &advice).into_cause(),
                _ => format!("it does not answer in HTTP; check the `url` of {}", self.table),
            })
        })
    }

    /// Returns the body of a reply that is a success.
    pub fn success(&self, Reply { status, body }: Reply) -> Result<Vec<u8>> {
        let table = self.table;
        Err(self.unavailable(match status {
            _ if status.is_success() => return Ok(body),
            StatusCode::UNAUTHORIZED => {
                format!("it refuses the login (401); check `username` and `password`, or `token`, in {table}")
            }
            StatusCode::FORBIDDEN => format!("it refuses this user (403); grant the user in {table} its right"),
            _ if status.is_redirection() => format!("it redirects ({status}); put where to in the `url` of {table}"),
            _ => format!("it answers {status}"),
        }))
    }

    pub fn unavailable(&self, cause: impl Display) -> Error {
        Error::unavailable(self.service, &self.address, cause)
    }
}
