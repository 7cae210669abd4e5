//! What a failed request to Kafka, Cassandra or Redis means. Each client sorts its errors into these by their codes.

use std::io::ErrorKind;
use std::sync::Mutex;
use std::time::Duration;

use openssl::error::ErrorStack;
use tokio::time::Instant;

use crate::Error;

/// How long a service that has worked may go on refusing before the refusal counts as final.
const MAX_DOUBT: Duration = Duration::from_secs(60);
/// A refusal after this long without one is a new matter. Kafka's client repeats a complaint every 30 seconds.
pub const MAX_GAP: Duration = Duration::from_secs(45);

pub const TIMED_OUT: &str = "it did not answer in time";
pub const CONNECTION_CUT: &str = "the connection was cut";
pub const UNRESOLVED: &str = "the name does not resolve";
/// Where a message has no words for the cause, it points to the client's own.
pub const SEE_DEBUG_LOG: &str = "TIDEMARK_LOG=tidemark=debug shows more";

/// Each holds a clause in plain words, in which "it" is the service.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// Waiting may mend this failure.
    Passing(String),
    /// The worker must start again from what is committed.
    Stale(String),
    /// Only a person can mend this failure.
    Lasting(String),
    /// The code stands both for a lasting refusal and for a passing one, so only time can tell.
    Ambiguous(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Failure {
        Failure::Passing(cause)
    }
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Failure {
        Failure::Passing(cause.to_owned())
    }
}

impl Failure {
    /// Adds what was being done, such as "creating the topic views".
    pub fn during(mut self, task: &str) -> Failure {
        let (Failure::Passing(cause) | Failure::Stale(cause) | Failure::Lasting(cause) | Failure::Ambiguous(cause)) =
            &mut self;
        *cause = format!("when {task}, {cause}");
        self
    }

    pub fn into_cause(self) -> String {
        let (Failure::Passing(cause) | Failure::Stale(cause) | Failure::Lasting(cause) | Failure::Ambiguous(cause)) =
            self;
        cause
    }

    /// Looks for a socket's or OpenSSL's error among the causes. `tls_advice` says where TLS is set up.
    pub fn of_connection(error: &(dyn std::error::Error + 'static), tls_advice: &str) -> Failure {
        if let Some(stack) = error.downcast_ref::<ErrorStack>() {
            return Failure::of_tls(stack, tls_advice);
        }
        let inner = match error.downcast_ref::<std::io::Error>() {
            Some(error) => match error.kind() {
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => return "nothing listens there".into(),
                ErrorKind::TimedOut | ErrorKind::WouldBlock => return TIMED_OUT.into(),
                ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => {
                    return "the network has no route to it".into();
                }
                ErrorKind::ConnectionReset
                | ErrorKind::ConnectionAborted
                | ErrorKind::BrokenPipe
                | ErrorKind::UnexpectedEof => return CONNECTION_CUT.into(),
                // The `source` of an I/O error passes over the error that it wraps.
                _ => error.get_ref().map(|inner| inner as &(dyn std::error::Error + 'static)),
            },
            None => error.source(),
        };
        inner.map_or_else(
            || format!("the connection failed; {SEE_DEBUG_LOG}").into(),
            |inner| Failure::of_connection(inner, tls_advice),
        )
    }

    fn of_tls(stack: &ErrorStack, advice: &str) -> Failure {
        // These are the SSL_R_ codes of OpenSSL's sslerr.h.
        const CERTIFICATE_VERIFY_FAILED: i32 = 134;
        const UNEXPECTED_EOF_WHILE_READING: i32 = 294;
        let has = |code| stack.errors().iter().any(|error| error.reason_code() == code);
        if has(CERTIFICATE_VERIFY_FAILED) {
            Failure::Lasting(format!("its certificate is not trusted for that address; {advice}"))
        } else if has(UNEXPECTED_EOF_WHILE_READING) {
            CONNECTION_CUT.into()
        } else {
            Failure::Ambiguous(format!("the TLS handshake failed; check that this port speaks TLS, and {advice}"))
        }
    }
}

/// One service at one address. It turns failures into errors, and remembers enough to judge the ambiguous ones.
pub struct Service {
    name: &'static str,
    address: String,
    history: Mutex<Outcomes>,
}

#[derive(Default)]
struct Outcomes {
    is_trusted: bool,
    /// The first and the latest of a run of ambiguous refusals.
    refusals: Option<(Instant, Instant)>,
}

impl Service {
    pub fn new(name: &'static str, address: String) -> Service {
        Service { name, address, history: Mutex::default() }
    }

    /// From now on an ambiguous refusal is waited out for a while, because the settings are known to be right.
    pub fn trust_settings(&self) {
        self.history.lock().expect("no holder panics").is_trusted = true;
    }

    pub fn error(&self, failure: Failure) -> Error {
        let Service { name, address, .. } = self;
        match failure {
            Failure::Passing(cause) => Error::unavailable(name, address, cause),
            Failure::Ambiguous(cause) if self.may_pass() => Error::unavailable(name, address, cause),
            Failure::Stale(cause) => Error::Stale(format!("{name} at {address}: {cause}")),
            Failure::Lasting(cause) | Failure::Ambiguous(cause) => {
                Error::Refused(format!("{name} at {address} cannot be used: {}", cause.replace('\n', " ")))
            }
        }
    }

    fn may_pass(&self) -> bool {
        let (mut history, now) = (self.history.lock().expect("no holder panics"), Instant::now());
        let first = history.refusals.filter(|(_, latest)| now - *latest < MAX_GAP).map_or(now, |(first, _)| first);
        history.refusals = Some((first, now));
        history.is_trusted && now - first < MAX_DOUBT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_ambiguous_refusal_is_waited_out_only_by_settings_that_have_worked_and_not_for_ever() {
        let service = Service::new("Kafka", "broker:9092".into());
        let waits_after = async |seconds| {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            matches!(service.error(Failure::Ambiguous("it refused".into())), Error::Unavailable { .. })
        };
        assert!(!waits_after(0).await);
        service.trust_settings();
        assert!(waits_after(100).await && waits_after(30).await && waits_after(29).await);
        assert!(!waits_after(1).await);
        assert!(waits_after(100).await);
    }
}
