//! The keys with the greatest value in each window.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use futures::{StreamExt, TryStreamExt};

use crate::series::{Cursor, Item, Runs};
use crate::sheet::values_of;
use crate::{Error, Result};

/// The text settles a tie between the nearest floats.
struct Score {
    nearest: f64,
    text: Box<str>,
}

/// The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    score: Reverse<Score>,
    key: String,
}

#[derive(Clone)]
pub(super) struct Ranking {
    pub count: usize,
    pub value: String,
    /// If not, all the items are ranked together.
    pub is_by_start: bool,
    pub after: Option<Cursor>,
}

/// The ranking of one start so far.
#[derive(Default)]
struct Leaders {
    best: BTreeMap<Rank, Item>,
    /// An earlier page ended with this.
    shown_until: Option<Rank>,
}

impl Ranking {
    pub fn of(self, runs: Runs) -> Runs {
        let (ranking, mut leaders, mut start) = (self, Leaders::default(), None);
        let mut rank = move |run: Option<Vec<Item>>| {
            let Some(run) = run else { return Ok(leaders.take().collect()) };
            let mut ranked = Vec::new();
            for item in run {
                if start.replace(item.time) != Some(item.time) && ranking.is_by_start {
                    ranked.extend(leaders.take());
                }
                ranking.enter(item, &mut leaders)?;
            }
            Ok(ranked)
        };
        runs.map_ok(Some).chain(futures::stream::iter([Ok(None)])).map(move |run| rank(run?)).boxed()
    }

    fn enter(&self, item: Item, leaders: &mut Leaders) -> Result<()> {
        let values = values_of(&item)?;
        let Some(text) = values.get(&self.value).map(|json| json.get()).filter(|text| *text != "null") else {
            return Ok(());
        };
        let nearest = text.parse().map_err(|_| {
            Error::Invalid(format!(
                "the value `{}` of the key {} is not a number; rank by one that is",
                self.value, item.id
            ))
        })?;
        let rank = || Rank { score: Reverse(Score { nearest, text: text.into() }), key: item.id.clone() };
        if self
            .after
            .as_ref()
            .is_some_and(|after| after.id == item.id && (after.time == item.time || !self.is_by_start))
        {
            leaders.shown_until = Some(rank());
        }
        if leaders.best.len() < self.count
            || leaders.best.keys().next_back().is_some_and(|worst| worst.score.0.nearest <= nearest)
        {
            leaders.best.insert(rank(), item);
            if leaders.best.len() > self.count {
                leaders.best.pop_last();
            }
        }
        Ok(())
    }
}

impl Leaders {
    fn take(&mut self) -> impl Iterator<Item = Item> + use<> {
        let Leaders { best, shown_until } = std::mem::take(self);
        let unshown = move |(rank, item)| shown_until.as_ref().is_none_or(|shown| rank > *shown).then_some(item);
        best.into_iter().filter_map(unshown)
    }
}

impl Ord for Score {
    fn cmp(&self, other: &Score) -> Ordering {
        let exact = |score: &Score| score.text.parse::<BigDecimal>().ok();
        let by_digits = || if self.text == other.text { Ordering::Equal } else { exact(self).cmp(&exact(other)) };
        self.nearest.total_cmp(&other.nearest).then_with(by_digits)
    }
}

impl PartialOrd for Score {
    fn partial_cmp(&self, other: &Score) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Score {
    fn eq(&self, other: &Score) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Score {}
