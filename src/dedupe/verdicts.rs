//! What the judges have said of one input partition, from where it is being read.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use crate::format::{CLAIM_PARTITIONS, Place, Stretch};
use crate::position::Offset;

pub struct PartitionVerdicts {
    /// `dedupe` was turned on at the first of these offsets, off at the second, and so on.
    switches: Vec<Offset>,
    /// Each judge has spoken of all offsets before this one.
    judged: [Offset; CLAIM_PARTITIONS as usize],
    judged_by_all: Offset,
    /// Some judge's verdicts on these offsets are not in the log.
    lost: Vec<Range<Offset>>,
    duplicates: BinaryHeap<Reverse<Place>>,
    /// Each message that is still needed has its offset here, and the input offset before which all that it says lies.
    needed: VecDeque<(Offset, Offset)>,
}

impl PartitionVerdicts {
    pub fn new(switches: Vec<Offset>, position: Offset) -> PartitionVerdicts {
        PartitionVerdicts {
            switches,
            judged: [position; _],
            judged_by_all: position,
            lost: Vec::new(),
            duplicates: BinaryHeap::new(),
            needed: VecDeque::new(),
        }
    }

    #[inline]
    fn applies_to(&self, offset: Offset) -> bool {
        self.switches.partition_point(|switch| *switch <= offset) % 2 == 1
    }

    /// Takes a stretch of the message at `at` in the log of verdicts. The partition is read up to `position`.
    pub fn hear(&mut self, judge: usize, stretch: &Stretch<Place>, at: Offset, position: Offset) {
        let Stretch { offsets, entries, .. } = stretch;
        let end = entries.last().map_or(offsets.end, |last| offsets.end.max(last.offset().next()));
        if end <= position {
            return;
        }
        self.pass_over(judge, offsets.start);
        self.judged[judge] = self.judged[judge].max(offsets.end);
        self.judged_by_all = self.judged.into_iter().min().unwrap_or(position);
        self.duplicates.extend(entries.iter().copied().map(Reverse));
        self.needed.push_back((at, end));
        self.forget_before(position);
    }

    fn pass_over(&mut self, judge: usize, offset: Offset) {
        if offset > self.judged[judge] {
            self.lost.push(std::mem::replace(&mut self.judged[judge], offset)..offset);
        }
    }

    /// The log is read to its end, and every verdict on the offsets before this one was written before that.
    pub fn expect_none_before(&mut self, offset: Offset) {
        (0..self.judged.len()).for_each(|judge| self.pass_over(judge, offset));
        self.judged_by_all = self.judged_by_all.max(offset);
    }

    fn forget_before(&mut self, position: Offset) {
        while self.needed.pop_front_if(|(_, end)| *end <= position).is_some() {}
        self.lost.retain(|lost| lost.end > position);
    }

    /// Whether there is nothing more to wait for before the record is taken.
    #[inline]
    pub fn is_settled(&self, offset: Offset) -> bool {
        offset < self.judged_by_all || !self.applies_to(offset)
    }

    #[inline]
    pub fn is_lost(&self, offset: Offset) -> bool {
        self.lost.iter().any(|lost| lost.contains(&offset)) && self.applies_to(offset)
    }

    /// The places that are asked for must never go back.
    #[inline]
    pub fn is_duplicate(&mut self, place: Place) -> bool {
        while self.duplicates.peek().is_some_and(|first| first.0 < place) {
            self.duplicates.pop();
        }
        self.duplicates.peek() == Some(&Reverse(place)) && self.applies_to(place.offset())
    }

    /// Returns the first message that an owner who starts at `position` needs, of those that have been heard.
    pub fn first_needed(&mut self, position: Offset) -> Option<Offset> {
        self.forget_before(position);
        self.needed.front().map(|(at, _)| *at)
    }

    /// How many verdicts and messages are remembered.
    pub fn len(&self) -> usize {
        self.duplicates.len() + self.needed.len()
    }
}
