//! `/v1/live`: the status and the corrections, as server-sent events.
//!
//! All listeners share one feed, which exists only while there are any. It never waits for a listener: one that falls
//! behind is told of the gap.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::json;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::corrections;
use crate::query::Queries;
use crate::time::Time;
use crate::worker::Metrics;

pub const CONTENT_TYPE: &str = "text/event-stream";
/// Some corrections were not sent, so the listener must query again what it shows.
pub const GAP: Bytes = Bytes::from_static(b"event: gap\ndata: {}\n\n");
const STILL_HERE: Bytes = Bytes::from_static(b": still here\n\n");
/// A connection on which nothing is written for ten seconds is closed.
const MAX_QUIET: Duration = Duration::from_secs(3);
const STATUS_EVERY: Duration = Duration::from_secs(2);
const MAX_STATUS_PAUSE: Duration = Duration::from_secs(10);
const FRAMES_KEPT: usize = 32;

pub struct Live {
    queries: Arc<Queries>,
    metrics: Arc<Metrics>,
    feed: Mutex<Weak<Feed>>,
}

struct Feed {
    status: watch::Receiver<Bytes>,
    corrections: broadcast::Sender<Bytes>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

struct Listener {
    status: watch::Receiver<Bytes>,
    corrections: broadcast::Receiver<Bytes>,
    _feed: Arc<Feed>,
}

/// The JSON must be on one line.
pub fn frame(event: &str, json: impl std::fmt::Display) -> Bytes {
    format!("event: {event}\ndata: {json}\n\n").into()
}

impl Live {
    pub fn new(queries: Arc<Queries>, metrics: Arc<Metrics>) -> Live {
        Live { queries, metrics, feed: Mutex::default() }
    }

    pub fn listen(&self) -> Response {
        let frames = futures::stream::unfold(Listener::of(self.feed()), async |mut listener| {
            Some((Ok::<_, Infallible>(listener.next().await?), listener))
        });
        // The last header keeps nginx from holding the events back.
        let headers = [(header::CONTENT_TYPE.as_str(), CONTENT_TYPE), ("x-accel-buffering", "no")];
        (headers, Body::from_stream(frames)).into_response()
    }

    fn feed(&self) -> Arc<Feed> {
        let mut known = self.feed.lock().expect("no holder panics");
        known.upgrade().unwrap_or_else(|| {
            let ((reports, status), corrections) = (watch::channel(STILL_HERE), broadcast::Sender::new(FRAMES_KEPT));
            let tasks = [
                tokio::spawn(report_status(self.queries.clone(), self.metrics.clone(), reports)),
                tokio::spawn(corrections::follow(self.queries.clone(), corrections.clone())),
            ];
            let feed = Arc::new(Feed { status, corrections, _tasks: tasks.map(AbortOnDropHandle::new) });
            *known = Arc::downgrade(&feed);
            feed
        })
    }
}

impl Listener {
    fn of(feed: Arc<Feed>) -> Listener {
        let mut status = feed.status.clone();
        status.mark_changed();
        Listener { status, corrections: feed.corrections.subscribe(), _feed: feed }
    }

    async fn next(&mut self) -> Option<Bytes> {
        tokio::select! {
            changed = self.status.changed() => changed.ok().map(|()| self.status.borrow_and_update().clone()),
            received = self.corrections.recv() => Some(received.unwrap_or(GAP)),
            () = tokio::time::sleep(MAX_QUIET) => Some(STILL_HERE),
        }
    }
}

async fn report_status(queries: Arc<Queries>, metrics: Arc<Metrics>, to: watch::Sender<Bytes>) {
    loop {
        let (began, at) = (Instant::now(), Time::now());
        to.send_replace(match queries.status().await {
            Ok(status) => frame("status", json!({ "at": at, "obstacle": metrics.obstacle(), "status": status })),
            Err(error) => {
                frame("status", json!({ "at": at, "obstacle": metrics.obstacle(), "error": error.to_string() }))
            }
        });
        // A status that is slow to find is found less often.
        tokio::time::sleep((began.elapsed() * 10).clamp(STATUS_EVERY, MAX_STATUS_PAUSE)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_listener_that_stalls_holds_nothing_back_and_is_told_of_the_gap() {
        let ((_reports, status), corrections) = (watch::channel(STILL_HERE), broadcast::Sender::new(FRAMES_KEPT));
        let _tasks = [(); 2].map(|()| AbortOnDropHandle::new(tokio::spawn(async {})));
        let mut listener = Listener::of(Arc::new(Feed { status, corrections: corrections.clone(), _tasks }));
        assert_eq!(listener.next().await, Some(STILL_HERE));
        (0..1000).for_each(|number| drop(corrections.send(frame("corrections", number))));
        assert_eq!(corrections.len(), FRAMES_KEPT);
        assert_eq!(listener.next().await, Some(GAP));
        assert_eq!(listener.next().await, Some(frame("corrections", 1000 - FRAMES_KEPT)));
    }
}
