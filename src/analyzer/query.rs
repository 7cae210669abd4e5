//! Asking an analyzer. A query never writes, and never passes off missing data as a low figure.

use compact_str::CompactString;

use super::backend::{MAX_AT_ONCE, Scope, cell_id, parse_cell_id};
use super::question::{Answer, Question, When};
use super::{Analyzer, Inner};
use crate::config::AnalyzerKind;
use crate::time::Time;
use crate::{Error, Result};

/// What the fence says of the data.
#[derive(Clone, Copy, Debug)]
pub struct State {
    pub kept_from: Option<Time>,
    pub complete_from: Option<Time>,
    pub newest: Option<Time>,
    /// The newest event that is not from the future.
    pub latest: Option<Time>,
    /// Events that were older than `keep` when they came.
    pub left_out: u64,
}

impl State {
    /// A rebuild may not have found the newest event again, and a range that ends before it would hide that.
    fn just_after(self, newest: Option<Time>) -> Time {
        newest.map(Time::next).max(self.complete_from).unwrap_or_else(Time::now)
    }

    /// Why some of what is kept cannot be asked for.
    pub fn gap(self) -> Option<String> {
        self.complete_from.filter(|from| Some(*from) > self.kept_from).map(incomplete_before)
    }
}

pub(crate) fn incomplete_before(time: Time) -> String {
    format!(
        "is incomplete before {time}, because Kafka no longer held those events, or the stream no longer reads them as it did"
    )
}

impl Analyzer {
    /// Fails as [`Error::Incomplete`] during a rebuild, and as [`Error::NotKept`] for a range that has expired.
    pub async fn query(&self, question: &Question) -> Result<Answer> {
        let inner = &*self.0;
        inner.check(question)?;
        if question.is_broken_down() {
            return Err(Error::Invalid("this question has many answers; ask it through `query_each`".into()));
        }
        let (from, to) = self.range(question).await?;
        let scopes = [Scope { question, from, to, cells: &inner.cells(question, from, to).await? }];
        let (mut values, mut state) = tokio::try_join!(inner.kind.read(&inner.redis, &scopes), self.state())?;
        let keys = match question.key {
            None => Some(scopes[0].keys_with_data(&inner.redis, &*inner.kind).await?.len()),
            Some(_) => None,
        };
        // A longer read may have been overtaken by a sweep or a rebuild.
        if keys.is_some() || matches!(inner.settings.kind, AnalyzerKind::Topk | AnalyzerKind::Quantile) {
            state = self.state().await?;
        }
        inner.ensure_kept(from, state)?;
        let hint = state
            .latest
            .filter(|latest| *latest < from)
            .map(|latest| format!("the newest event is at {latest}; try --at latest"));
        Ok(Answer { key: question.key.clone(), from, to, value: values.remove(0), keys, hint })
    }

    pub(super) async fn range(&self, question: &Question) -> Result<(Time, Time)> {
        let inner = &*self.0;
        // A rolling window needs nothing from the fence first, so for one key both go in one round trip.
        if let When::At(at) = question.when {
            return Ok(inner.rolling(at.unwrap_or_else(Time::now)));
        }
        let state = self.state().await?;
        let (from, to) = match question.when {
            When::Between(from, to) => inner.between(from, to, state).await?,
            _ => inner.rolling(state.just_after(state.latest)),
        };
        inner.ensure_kept(from, state).map(|()| (from, to))
    }

    pub(crate) async fn state(&self) -> Result<State> {
        let state = self.read_state().await;
        // After a failover behind one address, this connection may lead to a server that no worker writes to any more.
        if let Err(Error::Incomplete(_)) = state {
            self.0.redis.disconnect().await;
        }
        state
    }

    async fn read_state(&self) -> Result<State> {
        type Millis = Option<i64>;
        type Reply = Option<(String, String, bool, Millis, Millis, Millis, Option<u64>, Millis)>;
        let Inner { redis, scripts, keys, settings, .. } = &*self.0;
        let incomplete = |why| Error::Incomplete(format!("the analyzer `{}` is incomplete: {why}", settings.name));
        let (version, definition, is_rebuilding, kept_from, newest, complete_from, left_out, latest) =
            redis.run::<Reply>(&scripts.state, scripts.state.call(keys)).await?.ok_or_else(|| {
                incomplete("it is new, or Redis has lost or evicted it; `tidemark run` builds it from Kafka")
            })?;
        self.0.check_stored(&version, &definition)?;
        if is_rebuilding {
            return Err(incomplete(
                "it is being rebuilt from Kafka, or Redis has restarted and no worker has checked it yet",
            ));
        }
        let [kept_from, newest, complete_from] =
            [kept_from, newest, complete_from].map(|millis| millis.map(Time::from_millis));
        let latest = latest.map(Time::from_millis).or_else(|| newest.min(Some(Time::now())));
        Ok(State { kept_from, complete_from, newest, latest, left_out: left_out.unwrap_or(0) })
    }
}

impl Inner {
    pub(super) fn check(&self, question: &Question) -> Result<()> {
        let (name, kind) = (&self.settings.name, self.settings.kind);
        let wrong = match question {
            Question { q: Some(q), .. } if q.is_nan() => "needs a number from 0 to 1 as --q",
            Question { q: Some(_), .. } if kind != AnalyzerKind::Quantile => "is no quantile; leave --q out",
            Question { item: Some(_), .. } if kind != AnalyzerKind::Topk => "is no topk; leave --item out",
            Question { key: Some(_), is_by_key: true, .. } => {
                "is asked for one key and for each; leave --key or --by-key out"
            }
            Question { key: Some(key), .. } if self.settings.key.is_none() && key != crate::effect::ONLY_KEY => {
                "has no `key`, so its one key is \"all\""
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!("the analyzer `{name}` {wrong}")))
    }

    fn rolling(&self, at: Time) -> (Time, Time) {
        let to = self.widen(at, at).1;
        self.widen(to - self.settings.window, to)
    }

    fn widen(&self, from: Time, to: Time) -> (Time, Time) {
        if self.settings.is_bucketed() {
            (from.floor(self.settings.bucket), to.ceil(self.settings.bucket))
        } else {
            (from, to)
        }
    }

    async fn between(&self, from: Option<Time>, to: Option<Time>, state: State) -> Result<(Time, Time)> {
        let end = to.unwrap_or_else(|| state.just_after(state.newest).max(from.unwrap_or(Time::MIN)));
        let start = match from.or(state.kept_from.max(state.complete_from.map(|from| from.ceil(self.settings.bucket))))
        {
            Some(start) => start,
            None => self.buckets().await?.into_iter().min().unwrap_or(end),
        };
        Ok(self.widen(start.min(end), end))
    }

    pub(super) fn ensure_kept(&self, from: Time, state: State) -> Result<()> {
        let (name, keep) = (&self.settings.name, self.settings.keep);
        if let Some(kept) = state.kept_from.filter(|kept| from < *kept) {
            return Err(Error::NotKept(format!(
                "the analyzer `{name}` no longer keeps {from}: it has data from {kept} on; ask for a later range, or raise `keep` from {keep}"
            )));
        }
        if let Some(complete) = state.complete_from.filter(|complete| from < *complete) {
            return Err(Error::Incomplete(format!(
                "the analyzer `{name}` {}; ask for a later range",
                incomplete_before(complete)
            )));
        }
        Ok(())
    }

    /// The starts of the buckets that have been written and have not timed out.
    pub(super) async fn buckets(&self) -> Result<Vec<Time>> {
        let starts: Vec<i64> = self.redis.command(&redis::Cmd::zrange(&self.keys[2], 0, -1)).await?;
        Ok(starts.into_iter().map(Time::from_millis).collect())
    }

    pub(super) async fn cells(&self, question: &Question, from: Time, to: Time) -> Result<Vec<(Time, CompactString)>> {
        let (bucket, first) = (self.settings.bucket, from.floor(self.settings.bucket));
        let Some(key) = question.key.as_deref() else { return self.all_cells(first, to).await };
        let buckets: Vec<Time> = if to - from <= self.settings.keep {
            (first.millis()..to.millis()).step_by(bucket.millis() as usize).map(Time::from_millis).collect()
        } else {
            self.buckets().await?.into_iter().filter(|start| (first..to).contains(start)).collect()
        };
        Ok(buckets.into_iter().map(|start| (start, key.into())).collect())
    }

    async fn all_cells(&self, from: Time, to: Time) -> Result<Vec<(Time, CompactString)>> {
        const PAGE: usize = 5 * MAX_AT_ONCE;
        let (mut cells, mut after, before) =
            (Vec::new(), format!("[{}", cell_id(from, "")), format!("({}", cell_id(to, "")));
        loop {
            let page: Vec<String> = self
                .redis
                .command(&redis::Cmd::zrangebylex_limit(&self.keys[1], &after, &before, 0, PAGE as isize))
                .await?;
            cells.extend(page.iter().filter_map(|id| parse_cell_id(id)));
            let Some(last) = page.get(PAGE - 1) else { return Ok(cells) };
            after = format!("({last}");
        }
    }
}
