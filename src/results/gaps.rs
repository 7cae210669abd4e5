//! Puts a record with the values of no events wherever a key has no stored window.

use futures::stream::{Fuse, try_unfold};
use futures::{StreamExt, TryStreamExt};

use super::Results;
use crate::Result;
use crate::series::{Item, Range, Runs};
use crate::time::{Span, Time};
use crate::window::Assigner;

const MAX_RUN_ITEMS: usize = 1000;

struct Gaps {
    stored: Fuse<Runs>,
    /// These have been read and not yet returned. The next is last.
    waiting: Vec<Item>,
    assigner: Assigner,
    /// The next window that may be empty ends here.
    end: Time,
    /// A window is known to be empty only if it starts before the first of these, and ends by the second.
    limits: (Time, Time),
    /// The window's name and the key come before a record's times, and the values after them.
    window: String,
    key: String,
    values: String,
}

impl Results {
    /// An absent window may have expired if it ends by this.
    pub(crate) async fn expired_until(&self, now: Time) -> Result<Option<Time>> {
        Ok(self.table.cassandra.expiry(&self.table.name).await?.until(now))
    }

    /// `key` is JSON, and the range has both its times.
    pub(super) async fn with_gaps_filled(self, key: String, range: Range) -> Result<Runs> {
        let (assigner, now) = (Assigner::new(&self.rules.shape), Time::now());
        let after = range.after.as_ref().map(|cursor| cursor.time.next());
        let from = range.from.max(after).max(self.coverage().await?.complete_from).unwrap_or(Time::MIN);
        let first_end = assigner.end_of_first_after(from - Span::MILLISECOND);
        let gaps = Gaps {
            stored: self.history(&key, &range).fuse(),
            waiting: Vec::new(),
            end: self.expired_until(now).await?.map_or(first_end, |until| first_end.max(assigner.end_after(until))),
            assigner,
            limits: (range.to.unwrap_or(Time::MAX), now - self.watermark_delay),
            window: self.rules.name.clone(),
            key,
            values: self.rules.empty_values(),
        };
        Ok(try_unfold(gaps, async |mut gaps| Ok(gaps.next_run().await?.map(|run| (run, gaps)))).boxed())
    }
}

impl Gaps {
    async fn next_run(&mut self) -> Result<Option<Vec<Item>>> {
        let mut run = Vec::new();
        while run.len() < MAX_RUN_ITEMS {
            while self.waiting.is_empty()
                && let Some(items) = self.stored.try_next().await?
            {
                self.waiting.extend(items.into_iter().rev());
            }
            let start = Some(self.assigner.start_of(self.end))
                .filter(|start| *start < self.limits.0 && self.end <= self.limits.1);
            let item = match (self.waiting.pop_if(|item| start.is_none_or(|start| item.time <= start)), start) {
                (Some(stored), _) => stored,
                (None, Some(start)) => self.empty(start),
                (None, None) => break,
            };
            if Some(item.time) == start {
                self.end = self.assigner.end_after(self.end);
            }
            run.push(item);
        }
        Ok((!run.is_empty()).then_some(run))
    }

    fn empty(&self, start: Time) -> Item {
        let Gaps { window, key, end, values, .. } = self;
        let json = format!(
            r#"{{"kind":"empty","window":"{window}","key":{key},"start":"{start}","end":"{end}","revision":0,"values":{values}}}"#
        );
        Item { time: start, id: key.clone(), json }
    }
}
