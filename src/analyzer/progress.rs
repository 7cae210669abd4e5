//! How far a rebuild has yet to go, as the fence tells.

use std::collections::HashMap;

use super::Analyzer;
use crate::Result;

impl Analyzer {
    /// Returns the offsets that are still to be replayed, on the partitions that workers have begun.
    pub(crate) async fn records_to_rebuild(&self) -> Result<i64> {
        let fence: HashMap<String, String> = self.0.redis.command(&redis::Cmd::hgetall(&self.0.keys[0])).await?;
        let left = |(field, goal): (&String, &String)| {
            let next = fence.get(&format!("next:{}", field.strip_prefix("goal:")?))?;
            Some((goal.parse::<i64>().ok()? - next.parse::<i64>().ok()?).max(0))
        };
        Ok(fence.iter().filter_map(left).sum())
    }
}
