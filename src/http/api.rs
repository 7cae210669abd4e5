//! `/v1`: the queries, in pages, with errors as JSON.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderName;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use futures::TryStreamExt;

use super::load::AnswerMemory;
use super::parameters::{Name, Options};
use super::refusal::Refusal;
use crate::Error;
use crate::analyzer::Answer;
use crate::query::{AnalyzerQuery, Format, Listing, Page, Queries, SeriesQuery, WindowQuery, write_item};
use crate::series::Item;
use crate::sheet::csv_record;

const DEFAULT_PAGE_ITEMS: u64 = 1000;
const MAX_PAGE_ITEMS: u64 = 10_000;
const MAX_PAGE_BYTES: usize = 8 << 20;
const MAX_CSV_BYTES: usize = 32 << 20;
const JSON: &str = "application/json";
const CSV: &str = "text/csv; charset=utf-8";

type Shared = State<Arc<Queries>>;
type Reply = Result<Response, Refusal>;

pub fn routes() -> Router<Arc<Queries>> {
    Router::new()
        .route("/status", get(status))
        .route("/series/{name}", get(series))
        .route("/window/{name}", get(window))
        .route("/analyzer/{name}", get(analyzer))
        .route("/deployment", get(deployment))
        .route("/lateness/{name}", get(lateness))
        .route("/left-out/{name}", get(left_out))
        .route("/unusable/{name}", get(unusable))
        .route("/alerts", get(alerts))
}

async fn deployment(queries: Shared, room: Extension<AnswerMemory>) -> Reply {
    whole(&queries.outline(), &room)
}

async fn lateness(queries: Shared, room: Extension<AnswerMemory>, Name(stream): Name) -> Reply {
    whole(&queries.lateness(&stream).await?, &room)
}

async fn left_out(queries: Shared, room: Extension<AnswerMemory>, Name(stream): Name) -> Reply {
    whole(&queries.left_out(&stream).await?, &room)
}

async fn unusable(queries: Shared, room: Extension<AnswerMemory>, Name(stream): Name) -> Reply {
    whole(&queries.unusable(&stream).await?, &room)
}

async fn alerts(queries: Shared, room: Extension<AnswerMemory>) -> Reply {
    whole(&queries.alerts().await?, &room)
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
    let paging = Paging::of(&mut query.page)?;
    paging.answer(queries.series(&name, &query).await?, write_item, &room).await
}

async fn window(
    queries: Shared,
    room: Extension<AnswerMemory>,
    Name(name): Name,
    Options(mut query): Options<WindowQuery>,
) -> Reply {
    let paging = Paging::of(&mut query.page)?;
    paging.answer(queries.window(&name, &query).await?, |item, to| to.push_str(&item.json), &room).await
}

async fn analyzer(
    queries: Shared,
    room: Extension<AnswerMemory>,
    Name(name): Name,
    Options(query): Options<AnalyzerQuery>,
) -> Reply {
    let (is_csv, answers) = (wants_csv(query.format)?, queries.analyzer(&name, &query).await?);
    match &answers[..] {
        _ if is_csv => text(CSV, queries.analyzer_named(&name)?.to_csv(&answers), &room),
        [answer] if query.has_one_answer() => whole(answer, &room),
        items => whole(&OnlyPage { items, next: () }, &room),
    }
}

#[derive(serde::Serialize)]
struct OnlyPage<'a> {
    items: &'a [Answer],
    next: (),
}

fn whole(answer: &impl serde::Serialize, room: &AnswerMemory) -> Reply {
    text(JSON, serde_json::to_string(answer).expect("an answer has a JSON form"), room)
}

fn text(content_type: &'static str, body: String, room: &AnswerMemory) -> Reply {
    let mut claim = room.claim();
    claim.grow_to(body.len())?;
    Ok(claim.respond(content_type, body))
}

fn wants_csv(format: Option<Format>) -> Result<bool, Error> {
    match format {
        Some(Format::Table) => Err(Error::Invalid("a table is for a terminal; set `format` to json or csv".into())),
        _ => Ok(format == Some(Format::Csv)),
    }
}

enum Paging {
    Json(u64),
    /// A spreadsheet reads no cursor, so with no limit it gets everything or an error.
    Csv(Option<u64>),
}

impl Paging {
    fn of(Page { limit, format, .. }: &mut Page) -> Result<Paging, Error> {
        Ok(match wants_csv(*format)? {
            true => Paging::Csv(limit.is_some().then(|| one_more(limit)).transpose()?),
            false => Paging::Json(one_more(limit)?),
        })
    }

    async fn answer(self, listing: Listing, write_json: fn(&Item, &mut String), room: &AnswerMemory) -> Reply {
        match self {
            Paging::Json(limit) => page(listing, limit, write_json, room).await,
            Paging::Csv(limit) => csv(listing, limit, room).await,
        }
    }
}

async fn csv(Listing { mut items, warning, .. }: Listing, limit: Option<u64>, room: &AnswerMemory) -> Reply {
    let (mut body, mut claim) = (csv_record(items.columns.header()) + "\n", room.claim());
    let (mut count, mut last, mut next) = (0, None::<Item>, None);
    while let Some(item) = items.try_next().await? {
        if Some(count) == limit || body.len() > MAX_CSV_BYTES {
            let cause =
                format!("the CSV is larger than {} MiB; ask for a shorter range, or give `limit`", MAX_CSV_BYTES >> 20);
            next = Some(limit.and(last).ok_or(Error::Invalid(cause))?.cursor().to_string());
            break;
        }
        body.extend([&csv_record(items.columns.row(&item)?), "\n"]);
        claim.grow_to(body.len())?;
        (count, last) = (count + 1, Some(item));
    }
    let mut response = claim.respond(CSV, body);
    for (name, value) in [("tidemark-next", next), ("tidemark-warning", warning)] {
        response
            .headers_mut()
            .extend(value.and_then(|value| Some((HeaderName::from_static(name), value.try_into().ok()?))));
    }
    Ok(response)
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
    Ok(claim.respond(JSON, body))
}
