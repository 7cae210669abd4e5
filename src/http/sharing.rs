//! Lets clients that ask the same question share one answer, so that twenty viewers cost about what one does.
//!
//! Only a request with `Cache-Control: max-age=SECONDS` takes part. Every other gets an answer of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::time::Instant;

const MAX_QUESTIONS: usize = 128;
const MAX_ANSWER_BYTES: u64 = 256 << 10;
const MAX_AGE: Duration = Duration::from_secs(300);

struct Answer {
    made: Instant,
    headers: HeaderMap,
    body: Bytes,
}

/// Whoever makes the answer holds the lock, and the others wait for it.
type Slot = Arc<tokio::sync::Mutex<Option<Answer>>>;

/// Each question has the time when it was last asked.
#[derive(Default)]
pub struct SharedAnswers(Mutex<HashMap<Uri, (Instant, Slot)>>);

impl SharedAnswers {
    fn slot(&self, question: &Uri) -> Slot {
        let mut slots = self.0.lock().expect("no holder panics");
        let slot = slots.remove(question).map(|(_, slot)| slot).unwrap_or_default();
        if slots.len() >= MAX_QUESTIONS {
            let oldest = slots.iter().min_by_key(|(_, (asked, _))| *asked).map(|(question, _)| question.clone());
            oldest.and_then(|question| slots.remove(&question));
        }
        slots.insert(question.clone(), (Instant::now(), slot.clone()));
        slot
    }
}

fn max_age(request: &Request) -> Option<Duration> {
    let seconds =
        request.headers().get(header::CACHE_CONTROL)?.to_str().ok()?.strip_prefix("max-age=")?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_AGE)).filter(|age| !age.is_zero())
}

pub async fn share(State(answers): State<Arc<SharedAnswers>>, request: Request, next: Next) -> Response {
    let Some(max_age) = max_age(&request) else { return timed(request, next).await };
    let slot = answers.slot(request.uri());
    let mut slot = slot.lock().await;
    if let Some(Answer { made, headers, body }) = slot.as_ref().filter(|answer| answer.made.elapsed() < max_age) {
        return (headers.clone(), [(header::AGE, made.elapsed().as_secs())], body.clone()).into_response();
    }
    let response = timed(request, next).await;
    let is_small = response.body().size_hint().exact().is_some_and(|bytes| bytes <= MAX_ANSWER_BYTES);
    if response.status() != StatusCode::OK || !is_small {
        return response;
    }
    let (parts, body) = response.into_parts();
    // The copy gives the answer's share of the worker's memory back.
    let body = Bytes::copy_from_slice(&axum::body::to_bytes(body, usize::MAX).await.expect("it is in memory"));
    *slot = Some(Answer { made: Instant::now(), headers: parts.headers.clone(), body: body.clone() });
    Response::from_parts(parts, Body::from(body))
}

/// A client that knows what a query costs can repeat a dear one less often.
async fn timed(request: Request, next: Next) -> Response {
    let began = Instant::now();
    let mut response = next.run(request).await;
    let timing = format!("query;dur={}", began.elapsed().as_millis());
    response.headers_mut().insert("server-timing", timing.try_into().expect("it is ASCII"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use hyper::service::Service;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_shared_only_with_those_who_allow_its_age() {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let answer = async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            COUNT.fetch_add(1, Ordering::Relaxed).to_string()
        };
        let layer = axum::middleware::from_fn_with_state(Arc::<SharedAnswers>::default(), share);
        let router = axum::Router::new().route("/", axum::routing::get(answer)).layer(layer);
        let service = hyper_util::service::TowerToHyperService::new(router);
        let ask = async |uri: &str, control: &str| {
            let request = Request::get(uri).header(header::CACHE_CONTROL, control).body(Body::empty()).unwrap();
            axum::body::to_bytes(service.call(request).await.unwrap().into_body(), 10).await.unwrap()
        };
        assert_eq!(futures::future::join_all((0..20).map(|_| ask("/", "max-age=5"))).await, ["0"; 20]);
        assert_eq!([ask("/", "no-cache").await, ask("/?other", "max-age=5").await], ["1", "2"]);
        assert_eq!([ask("/", "max-age=5").await, ask("/", "max-age=1").await], ["0", "3"]);
    }
}
