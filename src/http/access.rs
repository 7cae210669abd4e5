//! Who may read `/v1`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::refusal::Refusal;
use crate::config::Http;

pub enum Access {
    Token(String),
    ThisHost,
    Nobody,
}

impl Access {
    pub fn new(settings: &Http, address: SocketAddr) -> Access {
        // An empty token is what `${TOKEN:-}` gives, and must not open the door.
        match settings.token.as_ref().map(|token| token.expose()).filter(|token| !token.is_empty()) {
            Some(token) => Access::Token(token.to_owned()),
            None if address.ip().is_loopback() => Access::ThisHost,
            None => Access::Nobody,
        }
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Result<Response, Refusal> {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match &*access {
        Access::Token(token) => {
            let bearer = header(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
            let is_right = |(scheme, sent): (&str, &str)| {
                scheme.eq_ignore_ascii_case("bearer")
                    && constant_time_eq::constant_time_eq(sent.trim().as_bytes(), token.as_bytes())
            };
            if !bearer.is_some_and(is_right) {
                return Err(Refusal(
                    StatusCode::UNAUTHORIZED,
                    "send the `token` of [http] as `Authorization: Bearer TOKEN`".into(),
                ));
            }
        }
        // A web page can point its own name at 127.0.0.1, and would then read the data through its visitor's browser.
        Access::ThisHost if !header(header::HOST).is_none_or(is_local_name) => {
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "call it by its IP address or as localhost, or set `token` in [http]".into(),
            ));
        }
        Access::ThisHost => {}
        Access::Nobody => {
            return Err(Refusal(StatusCode::FORBIDDEN, "set `token` in [http] to serve /v1 beyond loopback".into()));
        }
    }
    Ok(next.run(request).await)
}

fn is_local_name(host: &str) -> bool {
    host.parse::<Authority>()
        .is_ok_and(|host| host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok())
}
