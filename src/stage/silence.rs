//! What ingest does about partitions that have no events: idleness, ticks and dormancy.
//!
//! Only the broker's word that a partition is read to its end counts as silence. Lag, a stalled store and a lost
//! broker do not, however long they last.

use super::{Checkpoint, Ingest, Silence};
use crate::position::Offset;
use crate::time::Time;

impl Ingest {
    /// Takes the broker's answer to where each partition ended at `at`, or `None` if it gave none.
    pub fn probed(&mut self, ends: Option<&[Offset]>, at: Time) {
        for (index, source) in self.sources.iter_mut().enumerate() {
            let lags = source.probe.is_some_and(|(end, _)| source.position < end);
            if lags || ends.is_none() {
                source.silent = None;
            }
            if source.probe.is_some_and(|(end, _)| source.next < end) {
                source.set_silence(Silence::Active);
            }
            source.probe = ends.map(|ends| (ends[index], at));
        }
        self.confirm_silence();
    }

    pub(super) fn confirm_silence(&mut self) {
        let mut confirmed = None;
        for source in &mut self.sources {
            let Some((_, at)) = source.probe.take_if(|(end, _)| source.position >= *end) else { continue };
            let since = source.silent.map_or(at, |(since, _)| since);
            source.silent = Some((since, at));
            let silence = match at - since {
                length if length >= self.stream.dormant_after() => Silence::Dormant,
                length if length >= self.stream.idle_after => Silence::Idle,
                _ => Silence::Active,
            };
            source.set_silence(silence.max(source.checkpoint.silence));
            confirmed = Some(at);
        }
        let all_idle =
            self.sources.iter().all(|source| source.silent.is_some() && source.checkpoint.silence != Silence::Active);
        if let Some(at) = confirmed.filter(|at| all_idle && self.tick_could_publish(*at)) {
            self.tick(at);
        }
    }

    /// Ticks stop once every window of these partitions' events is due, so a quiet stream causes no transactions.
    fn tick_could_publish(&self, at: Time) -> bool {
        let Some(ticked) = self.ticked else { return true };
        let Some(newest) = self.sources.iter().filter_map(|source| source.checkpoint.newest).max() else {
            return false;
        };
        let (reached, due) = (ticked - self.stream.watermark_delay, at - self.stream.watermark_delay);
        at - ticked >= self.stream.idle_after
            && self
                .folds
                .iter()
                .any(|fold| fold.assigner.end_after(reached) <= due.min(fold.assigner.extent(newest).to))
    }

    fn tick(&mut self, at: Time) {
        self.ticked = Some(at);
        self.tick = Some(at - self.stream.watermark_delay);
    }

    /// Treats all partitions as idle from `now`, without waiting for them to become so.
    pub fn settle(&mut self, now: Time) {
        self.sources.iter_mut().for_each(|source| source.set_silence(Silence::Idle.max(source.checkpoint.silence)));
        self.tick(now);
    }

    pub fn has_dormant(&self) -> bool {
        self.sources.iter().any(|source| source.checkpoint.silence == Silence::Dormant)
    }

    /// Raises the watermarks of dormant partitions. `others` are the stream's partitions that other workers own.
    pub fn follow(&mut self, others: &[Checkpoint]) {
        let all = || self.sources.iter().map(|source| &source.checkpoint).chain(others);
        let lowest_awake = all().filter(|one| one.silence != Silence::Dormant).map(|one| one.watermark).min();
        let siblings = lowest_awake.unwrap_or_else(|| all().filter_map(|one| one.watermark).max());
        for source in &mut self.sources {
            let Some((_, at)) = source.silent.filter(|_| source.checkpoint.silence == Silence::Dormant) else {
                continue;
            };
            let own = source.checkpoint.watermark;
            // The wall clock always moves, so it is followed in steps.
            let wall = Some(at - self.stream.watermark_delay)
                .filter(|wall| self.stream.finalize_idle && Some(*wall - self.stream.idle_after) >= own);
            let target = if self.stream.finalize_idle { wall } else { siblings };
            if target > own {
                source.checkpoint.watermark = target;
                source.announce();
            }
        }
    }
}
