//! A client's socket, and the record of how long that client has kept the server waiting.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

/// The time that a client has to send a whole request, or to read any more of an answer.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// The time that it has to read a whole answer.
const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Wait {
    /// A stream of events has no end, and so no time by which it must be read.
    read_by: Option<Instant>,
    /// Bytes of a request are no progress, or a client could send one now and then for ever.
    last_progress: Instant,
}

/// A connection has no wait while the server works on its request.
pub struct LastActivity(Mutex<Option<Wait>>);

impl LastActivity {
    pub fn new() -> LastActivity {
        let activity = LastActivity(Mutex::new(None));
        activity.await_client();
        activity
    }

    fn wait(&self) -> MutexGuard<'_, Option<Wait>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn await_client(&self) {
        let now = Instant::now();
        *self.wait() = Some(Wait { read_by: Some(now + MAX_DOWNLOAD_TIME), last_progress: now });
    }

    pub fn await_listener(&self) {
        *self.wait() = Some(Wait { read_by: None, last_progress: Instant::now() });
    }

    pub fn begin_request(&self) {
        *self.wait() = None;
    }

    fn note_progress(&self) {
        if let Some(wait) = &mut *self.wait() {
            wait.last_progress = Instant::now();
        }
    }

    pub fn silent_since(&self) -> Option<Instant> {
        self.wait().map(|wait| wait.last_progress)
    }

    /// Returns when the client has taken too long.
    pub async fn overdue(&self) {
        loop {
            let (now, wait) = (Instant::now(), *self.wait());
            let deadline = wait.map_or(now + MAX_SILENCE, |wait| {
                let silence_ends = wait.last_progress + MAX_SILENCE;
                wait.read_by.map_or(silence_ends, |read_by| read_by.min(silence_ends))
            });
            if deadline <= now {
                return;
            }
            tokio::time::sleep_until(deadline).await;
        }
    }
}

pub struct Socket {
    stream: TcpStream,
    activity: Arc<LastActivity>,
    is_blocked: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: Arc<LastActivity>) -> Socket {
        stream.set_nodelay(true).ok();
        Socket { stream, activity, is_blocked: false }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The kernel would otherwise keep offering half an answer to a client that does not read.
        if self.is_blocked {
            self.stream.set_zero_linger().ok();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, to)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.is_blocked = written.is_pending();
        if !self.is_blocked {
            self.activity.note_progress();
        }
        written
    }

    /// Without this, hyper would copy each answer to a buffer of its own, whose memory nothing counts.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_server_may_take_its_time_but_a_client_that_trickles_may_not() {
        let activity = LastActivity::new();
        activity.begin_request();
        assert!(timeout(2 * MAX_DOWNLOAD_TIME, activity.overdue()).await.is_err());
        activity.await_client();
        let began = Instant::now();
        while timeout(Duration::from_secs(7), activity.overdue()).await.is_err() {
            activity.note_progress();
        }
        assert_eq!(began.elapsed(), MAX_DOWNLOAD_TIME);
    }

    #[tokio::test(start_paused = true)]
    async fn a_listener_may_stay_for_as_long_as_it_reads() {
        let activity = LastActivity::new();
        activity.await_listener();
        for _ in 0..100 {
            assert!(timeout(Duration::from_secs(7), activity.overdue()).await.is_err());
            activity.note_progress();
        }
        assert!(timeout(2 * MAX_SILENCE, activity.overdue()).await.is_ok());
    }
}
