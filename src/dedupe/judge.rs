//! One partition of the claims: it remembers their ids, and names the duplicates.
//!
//! The log is its snapshot. A new owner reads the claims that have not expired, and says nothing of those that are committed.

use std::collections::{BTreeMap, VecDeque};

use super::ids::Ids;
use super::second_of;
use crate::effect::{Outbox, Topic};
use crate::format::{Claim, Claims, Expiry, JudgeState, Place, PublishState, Stretch, Verdicts};
use crate::position::{Offset, Partition};
use crate::spill::Scratch;
use crate::time::Time;

const LOOKUP_GROUP_SIZE: usize = 32;
/// Memory is freed once one id in so many has expired.
const SWEEP_SHARE: usize = 8;
/// So many stay under a broker's default limit.
const DUPLICATES_A_MESSAGE: usize = if cfg!(test) { 2 } else { 50_000 };

/// The claims before `end` have all expired by `expiry`. So many of them lie after the milestone before.
struct Milestone {
    end: Offset,
    expiry: Expiry,
    claims: usize,
}

pub struct Judge {
    pub partition: Partition,
    /// The next message to read.
    pub position: Offset,
    /// The verdicts on the messages before this have been sent.
    pub committed: Offset,
    pub is_changed: bool,
    pub scratch: Scratch,
    ids: Ids,
    /// Each input partition has been claimed before this offset, and up to this place. An event that is claimed again
    /// is no copy of itself.
    claimed: BTreeMap<Partition, (Offset, Option<Place>)>,
    milestones: VecDeque<Milestone>,
    replay_from: Offset,
    expired_claims: usize,
    heard_at: Option<Time>,
    unsent: Vec<Stretch<Place>>,
    unsent_duplicates: usize,
}

impl Judge {
    pub fn new(partition: Partition, committed: Offset, state: JudgeState, scratch: Scratch) -> Judge {
        let mut ids = Ids::default();
        ids.forgotten = state.forgotten;
        Judge {
            partition,
            position: state.replay_from,
            committed,
            is_changed: true,
            scratch,
            ids,
            claimed: BTreeMap::new(),
            milestones: VecDeque::new(),
            replay_from: state.replay_from,
            expired_claims: 0,
            heard_at: state.load.heard_at,
            unsent: Vec::new(),
            unsent_duplicates: 0,
        }
    }

    pub fn accept(&mut self, offset: Offset, claims: Claims, outbox: &mut Outbox) {
        let (mut expiry, mut count) = (self.milestones.back().map_or(0, |last| last.expiry), 0);
        for Stretch { partition, offsets, entries } in claims.stretches {
            let (mut duplicates, claimed) = (Vec::new(), self.claimed.entry(partition.clone()).or_default());
            let is_repeated = |claim: &Claim| claim.place.offset() < claimed.0 || Some(claim.place) <= claimed.1;
            let entries = &entries[entries.partition_point(is_repeated)..];
            *claimed = (offsets.end.max(claimed.0), entries.last().map(|last| last.place).or(claimed.1));
            for group in entries.chunks(LOOKUP_GROUP_SIZE) {
                self.ids.warm(group.iter().map(|claim| &claim.id));
                for claim in group {
                    // Only an old owner's claim can have expired, and after a replay nothing else shows it to be a repeat.
                    if claim.expiry <= self.ids.forgotten {
                        continue;
                    }
                    expiry = expiry.max(claim.expiry);
                    duplicates.extend(self.ids.insert(claim.id, claim.expiry).then_some(claim.place));
                }
            }
            count += entries.len();
            if offset >= self.committed {
                self.note_verdicts(Stretch { partition, offsets, entries: duplicates }, outbox);
            }
        }
        let earlier = self.milestones.pop_back_if(|last| last.expiry == expiry).map_or(0, |last| last.claims);
        self.milestones.push_back(Milestone { end: offset.next(), expiry, claims: earlier + count });
        self.forget(claims.lowest_watermark.map_or(0, second_of));
        self.heard_at = self.heard_at.max(Some(claims.at));
        self.reach(offset.next());
    }

    fn note_verdicts(&mut self, stretch: Stretch<Place>, outbox: &mut Outbox) {
        self.unsent_duplicates += stretch.entries.len();
        let last = self.unsent.iter_mut().rfind(|last| last.partition == stretch.partition);
        match last.filter(|last| last.offsets.end == stretch.offsets.start) {
            Some(last) => {
                last.offsets.end = stretch.offsets.end;
                last.entries.extend(stretch.entries);
            }
            None => self.unsent.push(stretch),
        }
        if self.unsent_duplicates >= DUPLICATES_A_MESSAGE {
            self.send(outbox);
        }
    }

    fn forget(&mut self, until: Expiry) {
        self.ids.forgotten = self.ids.forgotten.max(until);
        while let Some(oldest) = self.milestones.pop_front_if(|oldest| oldest.expiry <= self.ids.forgotten) {
            (self.replay_from, self.expired_claims) = (oldest.end, self.expired_claims + oldest.claims);
        }
        if self.expired_claims > self.ids.len_in_memory() / SWEEP_SHARE {
            self.ids.free_expired();
            self.expired_claims = 0;
        }
    }

    /// The partition has no messages before `position` that are still to come.
    pub fn reach(&mut self, position: Offset) {
        self.position = self.position.max(position);
        self.is_changed |= self.position > self.committed;
    }

    pub fn has_verdicts(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn send(&mut self, outbox: &mut Outbox) {
        let verdicts = Verdicts { judge: self.partition.number, stretches: std::mem::take(&mut self.unsent) };
        outbox.push(Topic::Verdicts, None, &verdicts.encode());
        self.unsent_duplicates = 0;
    }

    pub fn heap_bytes(&self) -> usize {
        self.ids.heap_bytes()
    }

    pub fn spill(&mut self) {
        self.ids.spill(&self.scratch);
    }

    /// Returns whether there was anything to merge.
    pub fn merge_step(&mut self) -> bool {
        self.ids.merge_step(&self.scratch)
    }

    /// Sends the verdicts so far, and returns what to commit with them.
    pub fn seal(&mut self, is_crowded: bool, outbox: &mut Outbox) -> (Offset, JudgeState) {
        if self.has_verdicts() {
            self.send(outbox);
        }
        (self.is_changed, self.committed) = (false, self.committed.max(self.position));
        let (state_bytes, scratch_bytes) = (self.heap_bytes(), self.scratch.bytes());
        let load =
            PublishState { state_bytes, scratch_bytes, is_crowded, heard_at: self.heard_at, ..PublishState::default() };
        let (ids, replay_from, forgotten) = (self.ids.len(), self.replay_from, self.ids.forgotten);
        (self.committed, JudgeState { load, ids, replay_from, forgotten })
    }
}
