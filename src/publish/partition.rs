//! One internal partition while this worker owns it: its publisher, and how far its output has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::publisher::Publisher;
use super::shared_progress::SharedProgress;
use crate::format::{Message, PublishState, WindowNews};
use crate::position::{Offset, Partition};
use crate::spill::{Piece, Scratch};
use crate::window::{ResultRecord, WindowRules};
use crate::{Error, Result};

/// About how much output a message may cause before the worker looks up again.
pub const STEP_BYTES: usize = if cfg!(test) { 300 } else { 1 << 20 };
/// A snapshot is saved once a replay would read this much, and twice what the last snapshot weighs.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = if cfg!(test) { 4 << 10 } else { 4 << 20 };
/// Replaying a step takes about as long as reading this much of the log.
const STEP_REPLAY_BYTES: usize = STEP_BYTES / 16;

/// A place in a partition's output: after all messages before `offset`, so many `windows` of the one there, and so many
/// `results` of its next window.
///
/// Each window's results are counted apart, so that a place keeps its meaning when another window is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutputPlace {
    pub offset: Offset,
    pub windows: u32,
    pub results: u64,
}

impl OutputPlace {
    pub fn committed(offset: Offset, PublishState { windows, results, .. }: PublishState) -> OutputPlace {
        OutputPlace { offset, windows, results }
    }
}

/// Takes a result that is not committed yet, with its Cassandra write timestamp.
pub trait NewResults: FnMut(ResultRecord<'_>, i64) {}

impl<T: FnMut(ResultRecord<'_>, i64)> NewResults for T {}

/// A message that has more to send.
struct Unfinished {
    shared: SharedProgress,
    /// This window has begun, and has more to send.
    firing: Option<Arc<WindowRules>>,
    /// These have not begun.
    waiting: smallvec::IntoIter<WindowNews, 1>,
    output: Output,
}

struct Output {
    place: OutputPlace,
    written_micros: i64,
}

impl Output {
    fn pass_on(&mut self, output: ResultRecord<'_>, committed: OutputPlace, send: &mut impl NewResults) {
        if self.place >= committed {
            let written_micros = self.written_micros + output.kind.write_order();
            send(output, written_micros);
        }
        self.place.results += 1;
    }
}

pub struct PublishPartition {
    pub partition: Partition,
    /// This name is on the partition's snapshots, so that none is taken for another topic's.
    pub log: String,
    pub publisher: Publisher,
    pub scratch: Scratch,
    /// The next message to read.
    pub position: Offset,
    unfinished: Option<Unfinished>,
    /// Results before this have had their effects, and are only replayed.
    pub committed: OutputPlace,
    pub is_changed: bool,
    /// For each window that was dropped, the offset before which its messages are void.
    dropped: BTreeMap<String, Offset>,
    /// An earlier owner may still be saving a snapshot at up to this offset, so this one's must come after it.
    taken_over_at: Offset,
    last_snapshot: Option<Offset>,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    /// Whether a snapshot was due in the middle of a message, where none can be taken.
    has_missed_snapshot: bool,
    /// Each window has an estimate here of what it takes in memory.
    weights: Vec<(String, usize)>,
    pub bytes_since_weighing: usize,
    may_need_merging: bool,
}

/// A partition's state at `offset`. It is saved once that offset is committed.
pub struct Snapshot {
    pub partition: Partition,
    pub log: String,
    pub offset: Offset,
    pub bytes: Vec<u8>,
    pub pieces: Vec<Arc<Piece>>,
    pub scratch: Scratch,
    pub previous: Option<Offset>,
}

impl PublishPartition {
    /// Makes a partition that is at the start of its log.
    pub fn new(partition: Partition, log: String, committed: OutputPlace, scratch: Scratch) -> PublishPartition {
        PublishPartition {
            partition,
            log,
            publisher: Publisher::default(),
            scratch,
            position: Offset(0),
            unfinished: None,
            committed,
            is_changed: true,
            dropped: BTreeMap::new(),
            taken_over_at: committed.offset,
            last_snapshot: None,
            snapshot_bytes: 0,
            bytes_since_snapshot: 0,
            has_missed_snapshot: false,
            weights: Vec::new(),
            bytes_since_weighing: 0,
            may_need_merging: true,
        }
    }

    pub fn restored(self, publisher: Publisher, position: Offset, snapshot_bytes: usize) -> PublishPartition {
        let last_snapshot = Some(position);
        PublishPartition {
            publisher,
            position,
            last_snapshot,
            snapshot_bytes,
            bytes_since_weighing: snapshot_bytes,
            ..self
        }
    }

    /// The word of a drop comes through the journal, because the log before it may be more than a worker can get through.
    pub fn honour_drops(&mut self, dropped: BTreeMap<String, Offset>) {
        for (window, _) in dropped.iter().filter(|(_, end)| self.position <= **end) {
            self.publisher.forget(window);
        }
        self.dropped = dropped;
    }

    pub fn place(&self) -> OutputPlace {
        let between_messages = OutputPlace { offset: self.position, ..OutputPlace::default() };
        self.unfinished.as_ref().map_or(between_messages, |message| message.output.place)
    }

    /// The window that the next step is for. No other message may begin while there is one.
    pub fn unfinished(&self) -> Option<Arc<WindowRules>> {
        let Unfinished { firing, waiting, .. } = self.unfinished.as_ref()?;
        firing.as_ref().or(waiting.as_slice().first().map(|news| &news.rules)).cloned()
    }

    /// Whether the next step is a window's first.
    pub fn is_between_windows(&self) -> bool {
        self.unfinished.as_ref().is_some_and(|message| message.firing.is_none())
    }

    pub fn is_busy(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Takes on the message at `offset`, which weighs `bytes`. [`PublishPartition::carry_on`] takes all its steps.
    pub fn begin(&mut self, offset: Offset, message: Message, bytes: usize) -> Result<()> {
        assert!(!self.is_busy(), "the last message is not finished");
        message.windows.iter().try_for_each(|news| self.ensure_same_spread(offset, news))?;
        let place = OutputPlace { offset, ..OutputPlace::default() };
        let output = Output { place, written_micros: self.publisher.next_write_micros(&message) };
        let (shared, waiting) = SharedProgress::of(message);
        self.unfinished = (waiting.len() > 0).then_some(Unfinished { shared, firing: None, waiting, output });
        self.bytes_since_snapshot += bytes;
        self.bytes_since_weighing += bytes;
        self.reach(offset.next());
        Ok(())
    }

    fn is_void(&self, offset: Offset, window: &str) -> bool {
        self.dropped.get(window).is_some_and(|end| offset < *end)
    }

    /// Two publishers would each have a part of one key, and send it as the whole.
    fn ensure_same_spread(&self, offset: Offset, news: &WindowNews) -> Result<()> {
        let (name, now) = (&news.rules.name, news.publishers);
        let Some(before) = self.publisher.other_spread(news).filter(|_| !self.is_void(offset, name)) else {
            return Ok(());
        };
        Err(Error::Refused(format!(
            "the window `{name}` was spread over {before} publishers, and a worker has spread it over {now}, as when Cassandra \
             has lost the table `definitions`; its results would be wrong, so run `tidemark drop window {name} --yes`"
        )))
    }

    /// Takes the next step of the unfinished message.
    pub fn carry_on(&mut self, mut send: impl NewResults) {
        let Some(mut current) = self.unfinished.take() else { return };
        let offset = current.output.place.offset;
        let sink = &mut |output: ResultRecord<'_>| current.output.pass_on(output, self.committed, &mut send);
        let is_finished = if let Some(rules) = &current.firing {
            self.bytes_since_snapshot += STEP_REPLAY_BYTES;
            // A published window is remembered until it is final, so results are state too.
            self.bytes_since_weighing += STEP_BYTES / 2;
            self.publisher.carry_on(rules, STEP_BYTES, sink)
        } else {
            let news = current.waiting.next().expect("a message with no window left is finished");
            let name = &current.firing.insert(news.rules.clone()).name;
            self.is_void(offset, name) || self.publisher.begin(&mut current.shared, news, STEP_BYTES, sink)
        };
        if is_finished {
            current.firing = None;
            current.output.place = OutputPlace { offset, windows: current.output.place.windows + 1, results: 0 };
        }
        self.unfinished = (!is_finished || current.waiting.len() > 0).then_some(current);
        self.reach(self.position);
    }

    /// The partition has no messages before `position` that are still to come.
    pub fn reach(&mut self, position: Offset) {
        self.position = self.position.max(position);
        self.is_changed |= self.place() > self.committed;
    }

    /// Returns an estimate of what each window takes in memory.
    pub fn weigh(&mut self) -> &[(String, usize)] {
        if std::mem::take(&mut self.bytes_since_weighing) > 0 {
            self.weights = self.publisher.heap_bytes().map(|(window, bytes)| (window.into(), bytes)).collect();
        }
        &self.weights
    }

    pub fn state_bytes(&self) -> usize {
        self.weights.iter().map(|(_, bytes)| bytes).sum()
    }

    /// `window` is an index into what [`PublishPartition::weigh`] returned.
    pub fn spill(&mut self, window: usize) {
        let (name, bytes) = &mut self.weights[window];
        self.publisher.spill(name, &self.scratch);
        (*bytes, self.may_need_merging) = (0, true);
    }

    /// Returns whether there was anything to merge.
    pub fn merge_step(&mut self) -> bool {
        self.may_need_merging = self.may_need_merging && self.publisher.merge_step(&self.scratch);
        self.may_need_merging
    }

    /// Returns the place to commit.
    pub fn seal(&mut self) -> OutputPlace {
        (self.is_changed, self.committed) = (false, self.committed.max(self.place()));
        self.has_missed_snapshot |= self.is_busy() && self.is_snapshot_due();
        self.committed
    }

    fn is_snapshot_due(&self) -> bool {
        self.bytes_since_snapshot >= (2 * self.snapshot_bytes).max(MIN_BYTES_BETWEEN_SNAPSHOTS)
            && self.position > self.taken_over_at
    }

    /// Where every message takes many steps, a batch would hardly ever end between two by chance.
    pub fn needs_batch_to_end(&self) -> bool {
        self.has_missed_snapshot && self.is_changed && !self.is_busy()
    }

    /// Takes a snapshot if one is due and can be taken.
    pub fn snapshot(&mut self, is_defined: impl Fn(&str) -> bool) -> Option<Snapshot> {
        if self.is_busy() || !self.is_snapshot_due() {
            return None;
        }
        self.publisher.forget_removed(is_defined);
        let bytes = self.publisher.snapshot();
        (self.snapshot_bytes, self.bytes_since_snapshot, self.has_missed_snapshot) = (bytes.len(), 0, false);
        let (offset, previous) = (self.position, self.last_snapshot.replace(self.position));
        let (pieces, scratch) = (self.publisher.pieces(), self.scratch.clone());
        Some(Snapshot {
            partition: self.partition.clone(),
            log: self.log.clone(),
            offset,
            bytes,
            pieces,
            scratch,
            previous,
        })
    }
}
