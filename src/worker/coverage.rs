//! Copies from when each table is complete from the journal to Cassandra, where queries find it.

use super::services::Services;
use crate::Result;
use crate::backfill::Table;
use crate::cassandra::TableName;
use crate::config::Stream;
use crate::effect::Topic;
use crate::kafka::OffsetSpec;
use crate::position::Partition;

fn table_name(table: &Table) -> TableName {
    if table.is_window() { TableName::window(&table.name) } else { TableName::series(&table.name) }
}

impl Services {
    pub async fn record_coverage(&self, stream: &Stream) -> Result<()> {
        if self.tables.is_none() {
            return Ok(());
        }
        // Of several workers' copies, the one that was made from the longest journal stands.
        let log = Partition::new(&Topic::Journal.name(&self.config.name), 0);
        let version = self.broker.offsets(&[log], OffsetSpec::End).await?[0];
        let journal = self.journal().await?;
        for table in Table::all(&self.config, stream, &journal) {
            let (name, coverage) = (table_name(&table), table.coverage(stream, &journal));
            self.store("Cassandra", || self.tables().set_coverage(&name, coverage, version)).await?;
        }
        Ok(())
    }
}
