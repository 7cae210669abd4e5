//! What each of the Cassandra driver's error types, and each of the server's codes, means.

use scylla::errors::{
    BrokenConnectionError, BrokenConnectionErrorKind, ConnectionError, ConnectionPoolError,
    ConnectionSetupRequestErrorKind, DbError, DeserializationError, ExecutionError, IntoRowsResultError, MetadataError,
    MetadataFetchErrorKind, NewSessionError, NextPageError, NextRowError, PrepareError, RequestAttemptError, RowsError,
    SchemaAgreementError, TypeCheckError,
};

use crate::failure::{CONNECTION_CUT, Failure, SEE_DEBUG_LOG, TIMED_OUT, UNRESOLVED};

pub const SCHEMA_DISAGREES: &str = "its nodes disagree on the schema; `nodetool describecluster` shows which";

/// The driver's own text goes to the debug log here, and nowhere else.
macro_rules! failure_from {
    ($($error:ty => $meaning:expr,)*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Failure {
                tracing::debug!("the Cassandra driver says: {error}");
                $meaning(&error)
            }
        }
    )*};
}

failure_from! {
    NewSessionError => of_new_session,
    ExecutionError => of_execution,
    PrepareError => of_preparation,
    SchemaAgreementError => of_agreement,
    NextRowError => of_next_row,
    IntoRowsResultError => |_| unexpected(),
    RowsError => |_| foreign_table(),
    TypeCheckError => |_| foreign_table(),
    DeserializationError => |_| foreign_table(),
    tokio::task::JoinError => |_| Failure::from("a read was cut short"),
}

/// Whether the server called the statement invalid, as a node does that has not heard of a new table yet.
pub fn is_invalid(error: &ExecutionError) -> bool {
    use RequestAttemptError::DbError as Said;
    matches!(
        error,
        ExecutionError::LastAttemptError(Said(DbError::Invalid, _))
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
                first_attempt: Said(DbError::Invalid, _)
            })
    )
}

fn unexpected() -> Failure {
    Failure::Ambiguous(format!("it gave an answer that Tidemark did not expect; {SEE_DEBUG_LOG}"))
}

fn foreign_table() -> Failure {
    Failure::Lasting(
        "a table does not have the columns or the values that Tidemark gives it; `tidemark provision` prints them"
            .into(),
    )
}

fn of_new_session(error: &NewSessionError) -> Failure {
    match error {
        NewSessionError::FailedToResolveAnyHostname(_) => UNRESOLVED.into(),
        NewSessionError::MetadataError(error) => of_metadata(error),
        _ => unexpected(),
    }
}

fn of_metadata(error: &MetadataError) -> Failure {
    match error {
        MetadataError::ConnectionPoolError(error) => of_pool(error),
        MetadataError::FetchError(fetch) => match &fetch.error {
            MetadataFetchErrorKind::PrepareError(error) => of_attempt(error),
            MetadataFetchErrorKind::NextRowError(error) => of_next_row(error),
            _ => unexpected(),
        },
        MetadataError::Peers(_) => "it has not joined its cluster yet".into(),
        _ => unexpected(),
    }
}

fn of_next_row(error: &NextRowError) -> Failure {
    match error {
        NextRowError::NextPageError(NextPageError::RequestFailure(error)) => {
            of_execution(&error.clone().into_execution_error())
        }
        _ => unexpected(),
    }
}

fn of_execution(error: &ExecutionError) -> Failure {
    match error {
        ExecutionError::LastAttemptError(error) => of_attempt(error),
        ExecutionError::ConnectionPoolError(error) => of_pool(error),
        ExecutionError::PrepareError(error) => of_preparation(error),
        ExecutionError::SchemaAgreementError(error) => of_agreement(error),
        ExecutionError::MetadataError(error) => of_metadata(error),
        ExecutionError::RequestTimeout(_) => TIMED_OUT.into(),
        ExecutionError::EmptyPlan => "no node of the datacenter is up".into(),
        ExecutionError::BadQuery(_) => foreign_table(),
        _ => unexpected(),
    }
}

fn of_preparation(error: &PrepareError) -> Failure {
    match error {
        PrepareError::ConnectionPoolError(error) => of_pool(error),
        PrepareError::AllAttemptsFailed { first_attempt } => of_attempt(first_attempt),
        _ => SCHEMA_DISAGREES.into(),
    }
}

fn of_agreement(error: &SchemaAgreementError) -> Failure {
    match error {
        SchemaAgreementError::ConnectionPoolError(error) => of_pool(error),
        SchemaAgreementError::PrepareError(error) => of_preparation(error),
        SchemaAgreementError::RequestError(error) => of_attempt(error),
        _ => SCHEMA_DISAGREES.into(),
    }
}

fn of_pool(error: &ConnectionPoolError) -> Failure {
    let ConnectionPoolError::Broken { last_connection_error } = error else {
        return "no connection to it is open yet".into();
    };
    match last_connection_error {
        ConnectionError::ConnectTimeout => TIMED_OUT.into(),
        ConnectionError::IoError(error) => Failure::of_connection(&**error, "check the `tls` of [cassandra]"),
        ConnectionError::BrokenConnection(error) => of_broken(error),
        ConnectionError::ConnectionSetupRequestError(setup) => match &setup.error {
            ConnectionSetupRequestErrorKind::DbError(code, reason) => of_code(code, reason),
            ConnectionSetupRequestErrorKind::BrokenConnection(error) => of_broken(error),
            ConnectionSetupRequestErrorKind::MissingAuthentication => {
                Failure::Lasting("it needs a `username` and a `password` in [cassandra]".into())
            }
            _ => unexpected(),
        },
        _ => format!("the connection failed; {SEE_DEBUG_LOG}").into(),
    }
}

fn of_broken(error: &BrokenConnectionError) -> Failure {
    match error.downcast_ref() {
        Some(
            BrokenConnectionErrorKind::KeepaliveTimeout(_) | BrokenConnectionErrorKind::TooManyOrphanedStreamIds(_),
        ) => TIMED_OUT.into(),
        _ => CONNECTION_CUT.into(),
    }
}

fn of_attempt(error: &RequestAttemptError) -> Failure {
    match error {
        RequestAttemptError::DbError(code, reason) => of_code(code, reason),
        RequestAttemptError::BrokenConnectionError(error) => of_broken(error),
        RequestAttemptError::UnableToAllocStreamId => "too many requests are waiting for it".into(),
        RequestAttemptError::SerializationError(_) => foreign_table(),
        _ => unexpected(),
    }
}

fn of_code(code: &DbError, reason: &str) -> Failure {
    match code {
        DbError::Unavailable { required, alive, .. } => {
            format!("too few replicas are up: {alive} of the {required} that are needed").into()
        }
        DbError::ReadTimeout { .. } | DbError::WriteTimeout { .. } => "too few replicas answered in time".into(),
        DbError::Overloaded | DbError::RateLimitReached { .. } => "it is overloaded".into(),
        DbError::IsBootstrapping => "it is still joining its cluster".into(),
        DbError::Unprepared { .. } | DbError::AlreadyExists { .. } => "its schema has just changed".into(),
        DbError::WriteFailure { .. } => format!("a replica failed to write, saying {reason:?}").into(),
        DbError::SyntaxError | DbError::ConfigError | DbError::ProtocolError => {
            Failure::Lasting(format!("it does not take a statement, saying {reason:?}"))
        }
        // A node gives these two codes also while the replicas that hold its users are down.
        DbError::AuthenticationError => Failure::Ambiguous(format!(
            "it refused the login, saying {reason:?}; check the `username` and the `password` of [cassandra]"
        )),
        DbError::Unauthorized => Failure::Ambiguous(format!(
            "it denied a request, saying {reason:?}; `tidemark provision` prints what to create and grant"
        )),
        // A guardrail gives this code, and so does a node that has not heard of a new table yet.
        DbError::Invalid => Failure::Ambiguous(format!("it does not take a statement, saying {reason:?}")),
        // Too many tombstones give this code, and so does a replica that is shutting down.
        DbError::ReadFailure { .. } => Failure::Ambiguous(format!("a replica failed to read, saying {reason:?}")),
        _ => format!("it failed, saying {reason:?}").into(),
    }
}
