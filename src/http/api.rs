//! `/v1`: the queries, in pages, with errors as JSON.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::TryStreamExt;

use crate::Error;
use crate::query::{AnalyzerQuery, Queries, SeriesQuery, WindowQuery, write_item};
use crate::series::{Item, Items};

const DEFAULT_PAGE_ITEMS: u64 = 1000;
const MOST_PAGE_ITEMS: u64 = 10_000;
const MOST_PAGE_BYTES: usize = 8 << 20;

pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Unknown(_) => StatusCode::NOT_FOUND,
            Error::Refused(_) => StatusCode::CONFLICT,
            Error::NotKept(_) => StatusCode::GONE,
            Error::Unavailable { .. } | Error::Incomplete(_) | Error::Stale(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Io { .. } => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Refusal(status, error.to_string())
    }
}

type Shared = State<Arc<Queries>>;
type Name = Result<Path<String>, PathRejection>;
type Options<T> = Result<Query<T>, QueryRejection>;

fn accept<T>(name: Name, options: Options<T>) -> Result<(String, T), Error> {
    let name = name.map_err(|rejection| Error::Invalid(rejection.body_text()))?;
    Ok((name.0, options.map_err(|rejection| Error::Invalid(rejection.body_text()))?.0))
}

pub fn routes() -> Router<Arc<Queries>> {
    Router::new()
        .route("/status", get(async |queries: Shared| queries.status().await.map(Json).map_err(Refusal::from)))
        .route("/series/{name}", get(series))
        .route("/window/{name}", get(window))
        .route("/analyzer/{name}", get(analyzer))
}

async fn series(queries: Shared, name: Name, options: Options<SeriesQuery>) -> Result<Response, Refusal> {
    let (name, mut query) = accept(name, options)?;
    let limit = one_more(&mut query.page.limit)?;
    page(queries.series(&name, &query).await?, limit, write_item).await
}

async fn window(queries: Shared, name: Name, options: Options<WindowQuery>) -> Result<Response, Refusal> {
    let (name, mut query) = accept(name, options)?;
    let limit = one_more(&mut query.page.limit)?;
    page(queries.window(&name, &query).await?, limit, |item, to| to.push_str(&item.json)).await
}

async fn analyzer(queries: Shared, name: Name, options: Options<AnalyzerQuery>) -> Result<Response, Refusal> {
    let (name, query) = accept(name, options)?;
    Ok(Json(queries.analyzer(&name, &query).await?).into_response())
}

/// Returns the page's size, and has the read fetch one item more, which tells whether there is a next page.
fn one_more(limit: &mut Option<u64>) -> Result<u64, Error> {
    let size = limit.unwrap_or(DEFAULT_PAGE_ITEMS);
    if !(1..=MOST_PAGE_ITEMS).contains(&size) {
        return Err(Error::Invalid(format!(
            "`limit` goes from 1 to {MOST_PAGE_ITEMS}; pass `next` as `after` for more"
        )));
    }
    *limit = Some(size + 1);
    Ok(size)
}

async fn page(mut items: Items, limit: u64, write: fn(&Item, &mut String)) -> Result<Response, Refusal> {
    let (mut body, mut count, mut last, mut next) = (String::from(r#"{"items":["#), 0, None::<Item>, None);
    while let Some(item) = items.try_next().await? {
        if count == limit || body.len() > MOST_PAGE_BYTES {
            next = last.map(|last| last.cursor().to_string());
            break;
        }
        body.push_str(if count == 0 { "" } else { "," });
        write(&item, &mut body);
        (count, last) = (count + 1, Some(item));
    }
    body.extend([r#"],"next":"#, &serde_json::json!(next).to_string(), "}"]);
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}
