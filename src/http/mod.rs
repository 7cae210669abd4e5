//! What probes and programs call: `/healthz`, `/readyz`, `/metrics`, and read-only JSON under `/v1`. People get the live page at `/`.

mod access;
mod api;
mod connections;
mod corrections;
mod live;
mod load;
mod page;
mod parameters;
mod refusal;
mod sharing;
mod socket;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::State;
use axum::http::{Method, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Config;
use crate::query::Queries;
use crate::worker::Metrics;
use crate::{Error, Result};
use access::Access;
use live::Live;
use load::Load;
use refusal::Refusal;
use sharing::SharedAnswers;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);

/// Serves until the handle is dropped. There is none if the default port is taken, as by another worker on this host.
pub async fn serve(config: Arc<Config>, metrics: Arc<Metrics>) -> Result<Option<AbortOnDropHandle<()>>> {
    let address = config.http.listen.unwrap_or(DEFAULT_ADDRESS);
    let listener = match connections::listen(address) {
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
    let max_connections = connections::allowed();
    let queries = Arc::new(Queries::new(config));
    // The later layer runs first, so a caller without the token takes nobody's turn.
    let api = api::routes()
        .route("/live", get(listen).with_state(Arc::new(Live::new(queries.clone(), metrics.clone()))))
        .route_layer(from_fn_with_state(Arc::<SharedAnswers>::default(), sharing::share))
        .route_layer(from_fn_with_state(Arc::new(Load::new(max_connections)), load::take_turn))
        .route_layer(from_fn_with_state(access, access::guard));
    let router = page::routes()
        .nest("/v1", api)
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready).with_state(metrics.clone()))
        .route("/metrics", get(scrape).with_state(metrics))
        .fallback(unknown_path)
        .method_not_allowed_fallback(unknown_method)
        .with_state(queries);
    tracing::info!("serving http://{address}");
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(connections::serve(listener, router, max_connections)))))
}

async fn unknown_path() -> Refusal {
    let known = "/v1/status, /v1/series/NAME, /v1/window/NAME, /v1/analyzer/NAME, /healthz, /readyz, /metrics or /";
    Refusal(StatusCode::NOT_FOUND, format!("there is no such path; try {known}"))
}

async fn unknown_method(method: Method) -> Refusal {
    Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("this path only reads, so it takes no {method}; use GET"))
}

async fn listen(live: State<Arc<Live>>) -> impl IntoResponse {
    live.listen()
}

async fn ready(metrics: State<Arc<Metrics>>) -> impl IntoResponse {
    metrics
        .obstacle()
        .map_or((StatusCode::OK, "ready\n".into()), |obstacle| (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"))
}

async fn scrape(metrics: State<Arc<Metrics>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.text())
}
