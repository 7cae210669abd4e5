//! Accepts connections up to a limit. At the limit, the client that has been silent for longest gives way to the new
//! one, because turning the new one away would turn the probes away too.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use futures::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::timeout;

use super::socket::{LastActivity, Socket};

const MAX_CONNECTIONS: u64 = 512;
const BACKLOG: u32 = 1024;
/// Left to itself, the kernel takes megabytes for each client that does not read.
const SEND_BUFFER_BYTES: u32 = 128 << 10;
/// A request has room for the longest index value and the longest cursor.
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// A new client has at least so long to send its request, however many others wait.
const MIN_SILENCE_TO_EVICT: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// HTTP gets at most a quarter of the process's files, so that the stages can always reach their services.
pub fn allowed() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files / 4).clamp(2, MAX_CONNECTIONS) as usize
}

pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, router: Router, max_connections: usize) {
    let mut connections = Connections::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.shrink_to(max_connections - 1).await;
                connections.add(stream, router.clone());
            }
            // The client has gone already, or the system is out of files for now.
            Err(error) => {
                tracing::debug!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, Arc<LastActivity>)>,
}

impl Connections {
    fn add(&mut self, stream: TcpStream, router: Router) {
        let activity = Arc::new(LastActivity::new());
        let task = self.tasks.spawn(converse(stream, router, activity.clone()));
        self.open.insert(task.id(), (task, activity));
    }

    /// Returns once the surplus sockets are really closed.
    async fn shrink_to(&mut self, count: usize) {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.forget(ended);
        }
        while self.open.len() > count {
            let silent = self.open.values().filter_map(|(task, activity)| Some((activity.silent_since()?, task)));
            if let Some((since, task)) = silent.min_by_key(|(since, _)| *since)
                && since.elapsed() >= MIN_SILENCE_TO_EVICT
            {
                task.abort();
            }
            if let Ok(Some(ended)) = timeout(RETRY_PAUSE, self.tasks.join_next_with_id()).await {
                self.forget(ended);
            }
        }
    }

    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }
}

async fn converse(stream: TcpStream, router: Router, activity: Arc<LastActivity>) {
    let (router, activity) = (TowerToHyperService::new(router), &activity);
    let service = service_fn(|request| {
        activity.begin_request();
        router.call(request).inspect_ok(|response| match response.headers().get(CONTENT_TYPE) {
            Some(kind) if kind == super::live::CONTENT_TYPE => activity.await_listener(),
            _ => activity.await_client(),
        })
    });
    let socket = TokioIo::new(Socket::new(stream, activity.clone()));
    let connection = http1::Builder::new().max_buf_size(MAX_REQUEST_BYTES).serve_connection(socket, service);
    tokio::select! {
        // If this process was the one that stood still, the client may have done its part long ago.
        biased;
        _ = connection => {}
        () = activity.overdue() => {}
    }
}
