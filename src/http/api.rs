//! `/v1`: the queries, in pages, with errors as JSON.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use futures::TryStreamExt;

use super::load::AnswerMemory;
use super::parameters::{Name, Options};
use super::refusal::Refusal;
use crate::Error;
use crate::query::{AnalyzerQuery, Listing, Queries, SeriesQuery, WindowQuery, write_item};
use crate::series::Item;

const DEFAULT_PAGE_ITEMS: u64 = 1000;
const MAX_PAGE_ITEMS: u64 = 10_000;
const MAX_PAGE_BYTES: usize = 8 << 20;

type Shared = State<Arc<Queries>>;
type Reply = Result<Response, Refusal>;

pub fn routes() -> Router<Arc<Queries>> {
    Router::new()
        .route("/status", get(status))
        .route("/series/{name}", get(series))
        .route("/window/{name}", get(window))
        .route("/analyzer/{name}", get(analyzer))
}

async fn status(queries: Shared, room: Extension<AnswerMemory>) -> Reply {
    whole(&queries.status().await?, &room)
}

async fn series(
    queries: Shared,
    room: Extension<AnswerMemory>,
    Name(name): Name,
    Options(mut query): Options<SeriesQuery>,
) -> Reply {
    let limit = one_more(&mut query.page.limit)?;
    page(queries.series(&name, &query).await?, limit, write_item, &room).await
}

async fn window(
    queries: Shared,
    room: Extension<AnswerMemory>,
    Name(name): Name,
    Options(mut query): Options<WindowQuery>,
) -> Reply {
    let limit = one_more(&mut query.page.limit)?;
    page(queries.window(&name, &query).await?, limit, |item, to| to.push_str(&item.json), &room).await
}

async fn analyzer(
    queries: Shared,
    room: Extension<AnswerMemory>,
    Name(name): Name,
    Options(query): Options<AnalyzerQuery>,
) -> Reply {
    whole(&queries.analyzer(&name, &query).await?, &room)
}

fn whole(answer: &impl serde::Serialize, room: &AnswerMemory) -> Reply {
    let (body, mut claim) = (serde_json::to_string(answer).expect("an answer has a JSON form"), room.claim());
    claim.grow_to(body.len())?;
    Ok(claim.respond(body))
}

/// Returns the page's size, and has the read fetch one item more, which tells whether there is a next page.
fn one_more(limit: &mut Option<u64>) -> Result<u64, Error> {
    let size = limit.unwrap_or(DEFAULT_PAGE_ITEMS);
    if !(1..=MAX_PAGE_ITEMS).contains(&size) {
        return Err(Error::Invalid(format!(
            "`limit` goes from 1 to {MAX_PAGE_ITEMS}; pass `next` as `after` for more"
        )));
    }
    *limit = Some(size + 1);
    Ok(size)
}

async fn page(listing: Listing, limit: u64, write: fn(&Item, &mut String), room: &AnswerMemory) -> Reply {
    let Listing { mut items, hint_if_empty, warning } = listing;
    let (mut body, mut count, mut last, mut next) = (String::from(r#"{"items":["#), 0, None::<Item>, None);
    let mut claim = room.claim();
    while let Some(item) = items.try_next().await? {
        if count == limit || body.len() > MAX_PAGE_BYTES {
            next = last.map(|last| last.cursor().to_string());
            break;
        }
        let length = body.len();
        body.push_str(if count == 0 { "" } else { "," });
        write(&item, &mut body);
        // When memory is short, a shorter page is a better answer than an error.
        if let Err(refusal) = claim.grow_to(body.len()) {
            body.truncate(length);
            next = Some(last.ok_or(refusal)?.cursor().to_string());
            break;
        }
        (count, last) = (count + 1, Some(item));
    }
    body.extend([r#"],"next":"#, &serde_json::json!(next).to_string()]);
    if let (0, Some(hint)) = (count, hint_if_empty) {
        body.extend([r#","hint":"#, &serde_json::json!(hint).to_string()]);
    }
    if let Some(warning) = warning {
        body.extend([r#","warning":"#, &serde_json::json!(warning).to_string()]);
    }
    body.push('}');
    Ok(claim.respond(body))
}
