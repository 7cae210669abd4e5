//! What probes and programs call: `/healthz`, `/readyz`, `/metrics`, and read-only JSON under `/v1`.

mod access;
mod api;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Config;
use crate::query::Queries;
use crate::worker::Metrics;
use crate::{Error, Result};
use access::Access;
use api::Refusal;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);

/// Serves until the handle is dropped. There is none if the default port is taken, as by another worker on this host.
pub async fn serve(config: Arc<Config>, metrics: Arc<Metrics>) -> Result<Option<AbortOnDropHandle<()>>> {
    let address = config.http.listen.unwrap_or(DEFAULT_ADDRESS);
    let listener = match TcpListener::bind(address).await {
        Err(error) if config.http.listen.is_none() => {
            tracing::warn!(
                "cannot listen on {address} ({error}), so this worker runs without HTTP; set `listen` in [http]"
            );
            return Ok(None);
        }
        bound => bound.map_err(Error::io(format!("cannot listen on {address}, the `listen` of [http]")))?,
    };
    let address = listener.local_addr().map_err(Error::io("listening"))?;
    let access = Arc::new(Access::new(&config.http, address));
    let router = Router::new()
        .nest("/v1", api::routes().route_layer(axum::middleware::from_fn_with_state(access, access::guard)))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready).with_state(metrics.clone()))
        .route("/metrics", get(scrape).with_state(metrics))
        .fallback(async || {
            Refusal(
                StatusCode::NOT_FOUND,
                "try /v1/status, /v1/series/NAME, /v1/window/NAME or /v1/analyzer/NAME".into(),
            )
        })
        .method_not_allowed_fallback(async || {
            Refusal(StatusCode::METHOD_NOT_ALLOWED, "everything here is read with GET".into())
        })
        .with_state(Arc::new(Queries::new(config)));
    tracing::info!("serving http://{address}");
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(async { drop(axum::serve(listener, router).await) }))))
}

async fn ready(metrics: State<Arc<Metrics>>) -> impl IntoResponse {
    metrics
        .obstacle()
        .map_or((StatusCode::OK, "ready\n".into()), |obstacle| (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"))
}

async fn scrape(metrics: State<Arc<Metrics>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.text())
}
