//! What can go wrong. The variant picks the response: wait, start over from what is committed, or stop.

use std::fmt::Display;

/// The result of anything that reads a configuration or talks to a service.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration, an argument or an item is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The configuration has no stream, series, window or analyzer of that name.
    #[error("{0}")]
    Unknown(String),
    /// A service did not answer, or cannot serve for now. Trying again is safe.
    #[error("{service} at {address} is not available: {cause}")]
    Unavailable {
        /// Kafka, Cassandra, Redis or the schema registry.
        service: &'static str,
        /// The address is where the service was looked for. It has no credentials.
        address: String,
        /// What happened.
        cause: String,
    },
    /// What the worker holds in memory no longer matches the services, so it starts over from what is committed.
    #[error("{0}")]
    Stale(String),
    /// Going on would corrupt data or give a wrong answer, or a service refuses in a way that waiting cannot mend.
    #[error("{0}")]
    Refused(String),
    /// The store does not hold all that the answer needs. It may later.
    #[error("{0}")]
    Incomplete(String),
    /// The range has expired.
    #[error("{0}")]
    NotKept(String),
    /// A file, pipe or socket of this machine failed.
    #[error("{context}: {cause}")]
    Io {
        /// What was being done.
        context: String,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl Error {
    pub(crate) fn unavailable(service: &'static str, address: &str, cause: impl Display) -> Error {
        // Some servers' reasons run over several lines.
        let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Error::Unavailable { service, address: address.to_owned(), cause }
    }

    pub(crate) fn io(context: impl Display) -> impl FnOnce(std::io::Error) -> Error {
        move |cause| Error::Io { context: context.to_string(), cause }
    }
}
