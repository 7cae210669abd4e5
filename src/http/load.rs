//! Bounds what `/v1` takes from the worker: how many queries run, for how long, and the memory of their answers.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::refusal::Refusal;

const MAX_RUNNING_QUERIES: usize = 16;
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(10);
const MAX_QUERY_TIME: Duration = Duration::from_secs(60);
/// Of the answers that are being built, or that their clients have yet to read.
const MAX_UNSENT_BYTES: usize = 64 << 20;
/// This much of each answer is not counted, so that clients which do not read cannot hold up small answers.
const FREE_BYTES: usize = 64 << 10;

pub struct Load {
    /// A permit for each query that runs or waits.
    admitted: Semaphore,
    running: Semaphore,
    room: AnswerMemory,
}

impl Load {
    /// A connection with a query is never closed to make room, so queries get only half, and a probe always gets in.
    pub fn new(max_connections: usize) -> Load {
        Load {
            admitted: Semaphore::new(max_connections / 2),
            running: Semaphore::new(MAX_RUNNING_QUERIES),
            room: AnswerMemory(Arc::new(Semaphore::new(MAX_UNSENT_BYTES))),
        }
    }
}

fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, message.into())
}

pub async fn take_turn(State(load): State<Arc<Load>>, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let busy = || unavailable("this worker has too many queries waiting; try again, with fewer at a time");
    let _admitted = load.admitted.try_acquire().map_err(|_| busy())?;
    let _turn = timeout(MAX_WAIT_FOR_TURN, load.running.acquire()).await.map_err(|_| busy())?;
    request.extensions_mut().insert(load.room.clone());
    timeout(MAX_QUERY_TIME, next.run(request)).await.map_err(|_| {
        unavailable(format!(
            "the query took more than {} seconds; ask for a shorter range, or use `tidemark query`, which has no such limit",
            MAX_QUERY_TIME.as_secs()
        ))
    })
}

/// The memory that all answers share.
#[derive(Clone)]
pub struct AnswerMemory(Arc<Semaphore>);

/// One answer's part of the [`AnswerMemory`].
pub struct Reservation(OwnedSemaphorePermit);

/// The server drops this once the last byte is written, or the connection is closed.
struct Unsent {
    text: Box<str>,
    _claim: Reservation,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl AnswerMemory {
    pub fn claim(&self) -> Reservation {
        Reservation(self.0.clone().try_acquire_many_owned(0).expect("it is never closed"))
    }
}

impl Reservation {
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        // An answer that is larger than the room can still go out alone.
        let missing = bytes.saturating_sub(FREE_BYTES).min(MAX_UNSENT_BYTES).saturating_sub(self.0.num_permits());
        if missing > 0 {
            self.0.merge(self.0.semaphore().clone().try_acquire_many_owned(missing as u32).map_err(|_| {
                unavailable("this worker holds too many answers that clients have not read yet; try again shortly")
            })?);
        }
        Ok(())
    }

    pub fn respond(self, content_type: &'static str, text: String) -> Response {
        let body = Bytes::from_owner(Unsent { text: text.into(), _claim: self });
        ([(header::CONTENT_TYPE, content_type)], body).into_response()
    }
}

#[cfg(test)]
mod tests {
    use hyper::service::Service;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn queries_that_never_end_are_refused_or_cut_off_with_the_way_out() {
        let layer = axum::middleware::from_fn_with_state(Arc::new(Load::new(40)), take_turn);
        let router = axum::Router::new().route("/", axum::routing::get(std::future::pending::<()>)).layer(layer);
        let service = hyper_util::service::TowerToHyperService::new(router);
        let began = tokio::time::Instant::now();
        let call = async |_| {
            let response = service.call(Request::new(axum::body::Body::empty())).await.unwrap();
            assert_eq!(response.status(), 503);
            let body = axum::body::to_bytes(response.into_body(), 1000).await.unwrap();
            (began.elapsed().as_secs(), String::from_utf8_lossy(&body).contains("shorter range"))
        };
        let ends = futures::future::join_all((0..25).map(call)).await;
        assert_eq!(ends, [[(60, true)].repeat(16), [(10, false)].repeat(4), [(0, false)].repeat(5)].concat());
    }
}
