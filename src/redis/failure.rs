//! What each of Redis's error codes means.

use std::sync::Arc;

use redis::{ErrorKind, RedisError};

use crate::failure::{CONNECTION_CUT, Failure, SEE_DEBUG_LOG};

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Failure {
        tracing::debug!("the Redis client says: {error}");
        // A pipeline's error shows only some of the codes that it holds.
        if let Some([(_, first), ..]) = error.clone().into_server_errors().as_deref() {
            return of_code(first.code(), first.details().unwrap_or_default());
        }
        if let Some(code) = error.code() {
            return of_code(code, error.detail().unwrap_or_default());
        }
        // The client shares the cause, which hides its type.
        let cause = std::error::Error::source(&error)
            .and_then(|shared| shared.downcast_ref::<Arc<dyn std::error::Error + Send + Sync>>());
        match (error.kind(), cause) {
            (ErrorKind::AuthenticationFailed, _) => of_code("WRONGPASS", ""),
            (ErrorKind::Io | ErrorKind::Client, Some(cause)) => {
                Failure::of_connection(&**cause, "name its authority in SSL_CERT_FILE")
            }
            (ErrorKind::Io, None) => CONNECTION_CUT.into(),
            _ => Failure::Ambiguous(format!("it gave an answer that Tidemark did not expect; {SEE_DEBUG_LOG}")),
        }
    }
}

fn of_code(code: &str, reason: &str) -> Failure {
    let lasting = |cause: &str| Failure::Lasting(cause.to_owned());
    match code {
        "NOAUTH" | "WRONGPASS" => lasting("it refused the user or the password; check the `url` of [redis]"),
        "NOPERM" => lasting("it does not let this user run what Tidemark needs; `tidemark provision` prints the ACL"),
        "CROSSSLOT" => lasting("it is a cluster; set cluster = true in [redis], and put any `prefix` in braces"),
        "DENIED" => lasting("it is in protected mode; give it a password, and put that in the `url` of [redis]"),
        "OOM" => "it is out of memory (OOM); raise its maxmemory, or shorten `keep`".into(),
        "LOADING" => "it is still loading its data".into(),
        "BUSY" => "it is busy with a long script".into(),
        "READONLY" | "MASTERDOWN" => "it is a replica, and not the master".into(),
        "MOVED" | "ASK" | "TRYAGAIN" => "the analyzer's keys are moving to another node".into(),
        "CLUSTERDOWN" => "its cluster is down".into(),
        "NOREPLICAS" => "too few replicas are up".into(),
        "MISCONF" => "it takes no writes, because it cannot save to its disk".into(),
        "NOSCRIPT" => "it has forgotten a script".into(),
        // The script that writes has this code and these words of its own.
        "FOREIGN" => reason.into(),
        "WRONGTYPE" => "another program wrote one of the analyzer's keys; give the analyzer another `prefix`".into(),
        // An unknown command gives ERR, and so does a server that has too many clients.
        _ => Failure::Ambiguous(format!("it refused a command, saying {reason:?}")),
    }
}
