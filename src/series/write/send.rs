//! Sends statements in unlogged batches.

use futures::{StreamExt, TryStreamExt};
use scylla::cluster::ClusterState;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use uuid::Uuid;

use super::plan::{self, PartitionWrite, Request, Statements};
use super::values::Values;
use crate::Result;
use crate::effect::Row;
use crate::ingest::RowMapper;
use crate::series::table::Table;
use crate::time::Time;

const REQUESTS_IN_FLIGHT: usize = 32;
/// As a write timestamp, it is later than any expiry.
pub const NEVER: i64 = 1 << 40;

/// It counts TTLs from the moment at which it was made.
pub struct Sender<'a> {
    table: &'a Table,
    pub now_seconds: i64,
    pub max_ttl: u32,
}

impl<'a> Sender<'a> {
    pub fn new(table: &'a Table) -> Sender<'a> {
        let now_seconds = Time::now().millis() / 1000;
        let max_ttl = (RowMapper::LAST_EXPIRY.millis() / 1000 - now_seconds - 1).max(1) as u32;
        Sender { table, now_seconds, max_ttl }
    }

    pub fn capped<'r>(&self, row: Row<'r>) -> Row<'r> {
        Row { ttl_seconds: row.ttl_seconds.min(self.max_ttl), ..row }
    }

    pub fn entry<'r>(&self, name: &'r str, index: &'r str, key: i64, expiry: i64) -> Values<'r> {
        let ttl = (expiry - self.now_seconds).max(1);
        let (expiry, ttl_seconds) = if ttl > self.max_ttl.into() { (NEVER, 0) } else { (expiry, ttl as i32) };
        Values::Entry { name, index, key, expiry, ttl_seconds }
    }

    fn statement(&self, values: &Values<'_>) -> &'a PreparedStatement {
        match values {
            Values::Row(Row { item: None, .. }) => &self.table.delete,
            Values::Row(_) | Values::Block(..) => &self.table.put,
            Values::Entry { .. } => &self.table.put_bucket,
        }
    }

    /// Returns the replicas in order.
    fn replicas(&self, piece: &PartitionWrite<'_>, cluster: &ClusterState) -> Option<Vec<Uuid>> {
        let values = match &piece.statements {
            Statements::Rows(rows, range) => Values::Row(rows.range(range.clone()).next()?),
            Statements::Listed(listed) => *listed.first()?,
        };
        let token = self.statement(&values).calculate_token(&values).ok()??;
        let nodes = cluster.get_token_endpoints(&self.table.cassandra.keyspace, &self.table.name.rows, token);
        let mut hosts: Vec<_> = nodes.iter().map(|(node, _)| node.host_id).collect();
        hosts.sort_unstable();
        Some(hosts).filter(|hosts| !hosts.is_empty())
    }

    pub async fn send_all(&self, pieces: Vec<PartitionWrite<'_>>) -> Result<()> {
        let cluster = self.table.cassandra.session.get_cluster_state();
        let mut requests = plan::join(pieces, |piece| self.replicas(piece, &cluster)).into_iter();
        let sends = futures::stream::iter(std::iter::from_fn(|| Some(self.send(requests.next()?))));
        sends.buffer_unordered(REQUESTS_IN_FLIGHT).try_collect().await
    }

    pub async fn send_listed(&self, statements: Vec<Values<'_>>) -> Result<()> {
        let mut pieces = Vec::new();
        plan::gather(statements, &mut pieces);
        self.send_all(pieces).await
    }

    async fn send(&self, request: Request<'_>) -> Result<()> {
        let _turn = match &self.table.gives_way_to {
            Some(live) => Some(live.turn(request.iter().map(|piece| piece.bytes).sum()).await),
            None => None,
        };
        let mut values = Vec::new();
        for piece in request {
            match piece.statements {
                Statements::Rows(rows, range) => {
                    rows.warm(range.clone());
                    values.extend(rows.range(range).map(|row| Values::Row(self.capped(row))));
                }
                Statements::Listed(listed) => values.extend(listed),
            }
        }
        let (session, failed) = (&self.table.cassandra.session, |error| self.table.cassandra.failed(error));
        if let [only] = &values[..] {
            return session.execute_unpaged(self.statement(only), only).await.map(drop).map_err(failed);
        }
        let statements = values.iter().map(|values| self.statement(values).clone().into()).collect();
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, statements);
        batch.set_is_idempotent(true);
        session.batch(&batch, values).await.map(drop).map_err(failed)
    }
}
