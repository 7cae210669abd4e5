//! Cassandra: the session, the schema, and the publishers' snapshots. The time series is built on this.

mod by_key;
mod coverage;
mod expiry;
mod failure;
mod publishers;
mod schema;
mod snapshots;
mod splits;
mod tables;

use std::time::Duration;

use openssl::ssl::{SslConnector, SslContext, SslFiletype, SslMethod};
use openssl::x509::store::X509StoreBuilder;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::ExecutionError;
use scylla::policies::load_balancing::DefaultPolicy;
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;

pub use failure::is_invalid;
pub use snapshots::SnapshotId;
pub use tables::{TableName, TablePlan};

use crate::config::{self, Config};
use crate::failure::{Failure, SEE_DEBUG_LOG, Service};
use crate::{Error, Result};

/// A refusal that may be a node's passing trouble is put to the test this often before it is reported.
const TRIES: usize = 6;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub struct Cassandra {
    pub session: Session,
    pub keyspace: String,
    pub service: Service,
    settings: config::Cassandra,
    deployment: String,
}

fn tls_context(tls: &config::Tls) -> Result<SslContext> {
    let build = || {
        let mut context = SslConnector::builder(SslMethod::tls_client())?;
        if let Some(file) = &tls.ca_file {
            context.set_cert_store(X509StoreBuilder::new()?.build());
            context.set_ca_file(file)?;
        }
        if let (Some(certificate), Some(key)) = (&tls.cert_file, &tls.key_file) {
            context.set_certificate_chain_file(certificate)?;
            context.set_private_key_file(key, SslFiletype::PEM)?;
        }
        Ok::<_, openssl::error::ErrorStack>(context.build().into_context())
    };
    build().map_err(|cause| {
        tracing::debug!("OpenSSL says: {cause}");
        Error::Invalid(format!(
            "a file in the `tls` of [cassandra] cannot be read, is not PEM, or is not the certificate's key; {SEE_DEBUG_LOG}"
        ))
    })
}

/// Repeats `attempt` for a few seconds while its failure is ambiguous.
async fn confirmed<T, Attempt: Future<Output = Result<T, Failure>>>(
    attempt: impl Fn() -> Attempt,
) -> Result<T, Failure> {
    for _ in 1..TRIES {
        match attempt().await {
            Err(Failure::Ambiguous(_)) => tokio::time::sleep(BETWEEN_TRIES).await,
            outcome => return outcome,
        }
    }
    attempt().await
}

impl Cassandra {
    pub async fn connect(config: &Config) -> Result<Cassandra> {
        let settings = config.cassandra.clone();
        let consistency = match settings.consistency {
            config::Consistency::LocalQuorum => Consistency::LocalQuorum,
            config::Consistency::Quorum => Consistency::Quorum,
            config::Consistency::All => Consistency::All,
        };
        let mut balancing = DefaultPolicy::builder();
        if let Some(datacenter) = &settings.datacenter {
            balancing = balancing.prefer_datacenter(datacenter.clone());
        }
        let profile = ExecutionProfile::builder()
            .consistency(consistency)
            .load_balancing_policy(balancing.build())
            .request_timeout(Some(Duration::from_secs(15)));
        let mut builder = SessionBuilder::new()
            .known_nodes(&settings.nodes)
            .default_execution_profile_handle(profile.build().into_handle())
            .keyspaces_to_fetch([config.keyspace()])
            .fetch_full_schema_metadata(false)
            .refresh_metadata_on_auto_schema_agreement(false)
            .schema_agreement_interval(Duration::from_millis(10))
            .keepalive_interval(Duration::from_secs(10));
        if let (Some(username), Some(password)) = (&settings.username, &settings.password) {
            builder = builder.user(username, password.expose());
        }
        let builder = builder.tls_context(settings.tls.as_ref().map(tls_context).transpose()?);
        let service = Service::new("Cassandra", settings.nodes.join(","));
        let session =
            confirmed(|| async { Ok(builder.build().await?) }).await.map_err(|failure| service.error(failure))?;
        let (keyspace, deployment) = (config.keyspace(), config.name.clone());
        let cassandra = Cassandra { session, keyspace, service, settings, deployment };
        cassandra.check_datacenter()?;
        Ok(cassandra)
    }

    /// Where there are several datacenters, a local quorum in one could miss what another acknowledged.
    fn check_datacenter(&self) -> Result<()> {
        let names: Vec<String> = self.nodes_by_datacenter().into_keys().collect();
        let is_settled = self.settings.datacenter.as_ref().map_or(names.len() <= 1, |chosen| names.contains(chosen));
        if is_settled {
            return Ok(());
        }
        Err(Error::Invalid(format!("set `datacenter` in [cassandra] to one of {names:?}")))
    }

    pub fn partition_size(&self) -> bytesize::ByteSize {
        self.settings.partition_size
    }

    /// Takes one of the driver's errors, or a passing cause in plain words.
    pub fn failed(&self, failure: impl Into<Failure>) -> Error {
        self.service.error(failure.into())
    }

    /// Makes a request that is safe to repeat, and does not take a node's passing trouble for a refusal.
    async fn request<T, Attempt: Future<Output = Result<T, ExecutionError>>>(
        &self,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T> {
        let outcome = confirmed(|| async {
            match attempt().await {
                Err(error) if failure::is_invalid(&error) => match self.session.check_schema_agreement().await? {
                    // The nodes may have come to agree only just now. What fails after that is not repeated.
                    Some(_) => Ok(attempt().await),
                    None => Err(failure::SCHEMA_DISAGREES.into()),
                },
                outcome => Ok(Ok(outcome?)),
            }
        });
        outcome.await.map_err(|failure| self.failed(failure))?.map_err(|error| self.failed(error))
    }

    /// A table of the keyspace, quoted for CQL. Names are checked with the configuration, so none holds a quote.
    pub fn qualified(&self, table: &str) -> String {
        format!("\"{}\".\"{table}\"", self.keyspace)
    }

    pub async fn prepare(&self, cql: String) -> Result<PreparedStatement> {
        let mut statement = self.request(|| async { Ok(self.session.prepare(cql.as_str()).await?) }).await?;
        statement.set_is_idempotent(true);
        Ok(statement)
    }

    /// `None` if Cassandra calls the statement invalid, as a guardrail does.
    pub async fn prepare_if_allowed(&self, cql: String) -> Result<Option<PreparedStatement>> {
        match self.session.prepare(cql).await.map_err(ExecutionError::from) {
            Ok(mut statement) => {
                statement.set_is_idempotent(true);
                Ok(Some(statement))
            }
            Err(error) if is_invalid(&error) => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }

    async fn run(&self, cql: String, values: impl SerializeRow) -> Result<()> {
        self.request(|| self.session.query_unpaged(cql.as_str(), &values)).await.map(drop)
    }

    /// For results that are known to be few.
    pub async fn select<Row>(&self, cql: String, values: impl SerializeRow) -> Result<Vec<Row>>
    where
        Row: for<'a, 'b> DeserializeRow<'a, 'b>,
    {
        self.rows(self.request(|| self.session.query_unpaged(cql.as_str(), &values)).await?)
    }

    pub fn rows<Row: for<'a, 'b> DeserializeRow<'a, 'b>>(&self, result: QueryResult) -> Result<Vec<Row>> {
        let rows = result.into_rows_result().map_err(|error| self.failed(error))?;
        rows.rows().map_err(|error| self.failed(error))?.map(|row| row.map_err(|error| self.failed(error))).collect()
    }
}
