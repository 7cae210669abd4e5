//! Cassandra: the session, the schema, and the publishers' snapshots. The time series is built on this.

mod schema;
mod snapshots;
mod tables;

use std::fmt::Display;
use std::time::Duration;

use openssl::ssl::{SslConnector, SslContext, SslFiletype, SslMethod};
use openssl::x509::store::X509StoreBuilder;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::policies::load_balancing::DefaultPolicy;
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;

pub use snapshots::SnapshotId;
pub use tables::{TableName, TablePlan};

use crate::config::{self, Config};
use crate::{Error, Result};

pub struct Cassandra {
    pub session: Session,
    pub keyspace: String,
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
    build().map_err(|cause| Error::Invalid(format!("the `tls` files of [cassandra] cannot be used: {cause}")))
}

/// The driver wraps its causes in many types, none of which tells what waiting cannot mend. Their text does.
fn explain(settings: &config::Cassandra, error: impl Display) -> Error {
    let hopeless = [
        ("Authentication failed", "refused the `username` or the `password` of [cassandra]"),
        ("Authentication is required", "needs a `username` and a `password` in [cassandra]"),
        (
            "certificate verify failed",
            "has a certificate that is not trusted for its IP address; check the `tls` of [cassandra]",
        ),
        (
            "have the right to perform",
            "does not let this user do what Tidemark needs; `tidemark provision` prints what to create and grant",
        ),
    ];
    Error::of_service("Cassandra", &settings.nodes.join(","), error, &hopeless)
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
        let session = builder.build().await.map_err(|error| explain(&settings, error))?;
        let cassandra = Cassandra { session, keyspace: config.keyspace(), settings, deployment: config.name.clone() };
        cassandra.check_datacenter()?;
        Ok(cassandra)
    }

    /// With several, a local quorum in one of them could miss what another acknowledged.
    fn check_datacenter(&self) -> Result<()> {
        let names: Vec<String> = self.nodes_by_datacenter().into_keys().collect();
        let is_settled = self.settings.datacenter.as_ref().map_or(names.len() <= 1, |chosen| names.contains(chosen));
        if is_settled {
            return Ok(());
        }
        Err(Error::Invalid(format!("set `datacenter` in [cassandra] to one of {names:?}")))
    }

    pub fn failed(&self, error: impl Display) -> Error {
        explain(&self.settings, error)
    }

    /// A table of the keyspace, quoted for CQL. Names are checked with the configuration, so none holds a quote.
    pub fn qualified(&self, table: &str) -> String {
        format!("\"{}\".\"{table}\"", self.keyspace)
    }

    pub async fn prepare(&self, cql: String) -> Result<PreparedStatement> {
        let mut statement = self.session.prepare(cql).await.map_err(|error| self.failed(error))?;
        statement.set_is_idempotent(true);
        Ok(statement)
    }

    async fn run(&self, cql: String, values: impl SerializeRow) -> Result<()> {
        self.session.query_unpaged(cql, values).await.map(drop).map_err(|error| self.failed(error))
    }

    /// For results that are known to be few.
    pub async fn select<Row>(&self, cql: String, values: impl SerializeRow) -> Result<Vec<Row>>
    where
        Row: for<'a, 'b> DeserializeRow<'a, 'b>,
    {
        self.rows(self.session.query_unpaged(cql, values).await.map_err(|error| self.failed(error))?)
    }

    pub fn rows<Row: for<'a, 'b> DeserializeRow<'a, 'b>>(&self, result: QueryResult) -> Result<Vec<Row>> {
        let rows = result.into_rows_result().map_err(|error| self.failed(error))?;
        rows.rows().map_err(|error| self.failed(error))?.map(|row| row.map_err(|error| self.failed(error))).collect()
    }
}
