//! Windows: which ones an event belongs to, when it is too late, and what is sent when.
//!
//! Ingest uses the [`Assigner`] to turn events into [`Partial`]s. Publish merges those in a [`Windows`], which is told
//! how far time has come and answers with [`ResultRecord`]s.

mod assign;
mod derived;
mod disjoint;
mod emitter;
mod event_times;
mod extent;
mod firing;
mod grid;
mod keys;
mod overlapping;
mod runs;
mod short_deque;
mod spilled;
mod timers;
mod watermark;

use std::sync::Arc;

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use assign::Assigner;
pub use derived::{AlertChange, Derived};
pub use emitter::{RecordKind, ResultRecord, Sink};
pub use event_times::{EventTimes, Missed};
pub use extent::Extent;
pub use firing::FiringWatermarks;
pub use watermark::{Among, PartitionWatermark, Silence};

use crate::aggregate::{Accumulator, Accumulators, ItemSets};
use crate::config::{self, Corrections, Field, Function, PortableExpression, Shape};
use crate::spill::{Piece, Scratch};
use crate::time::{Span, Time};
use disjoint::Disjoint;
use emitter::LastEmitted;
use firing::Firing;
use overlapping::Overlapping;

/// A key as JSON: a string, `null`, or a list of those.
pub type Key = CompactString;

/// All that publishing must know of a window. It travels with the partials, so the output follows from the log alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowRules {
    pub name: String,
    /// Changes when the name is given to another definition, whose windows then start afresh.
    pub identity: u64,
    pub shape: Shape,
    /// Each value's name as a JSON string, and its function.
    pub values: Vec<(String, Function)>,
    pub allowed_lateness: Span,
    pub corrections: Corrections,
    pub early: Option<Span>,
    pub store: bool,
    pub ttl: Option<Span>,
    /// These are in the file's order, since each can use those above it.
    pub formulas: Vec<(Field, PortableExpression)>,
    pub alerts: Vec<(String, PortableExpression)>,
}

/// A short stand-in for a window's definition.
pub fn identity(definition: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(definition.as_bytes())
}

impl WindowRules {
    pub fn new(window: &config::Window, stream: &config::Stream) -> WindowRules {
        let quoted = |name: &str| serde_json::Value::from(name).to_string();
        let formula = |(name, value): (&str, &config::Value)| {
            value
                .formula
                .clone()
                .map(|formula| (name.to_owned().try_into().expect("checked with the formula"), formula))
        };
        WindowRules {
            name: window.name.clone(),
            identity: identity(&window.definition(stream).to_string()),
            shape: window.shape.clone(),
            values: window.values.iter().map(|(name, value)| (quoted(name), value.function)).collect(),
            allowed_lateness: window.allowed_lateness,
            corrections: window.corrections,
            early: window.early,
            store: window.store,
            ttl: window.ttl,
            formulas: window.values_as_written().into_iter().filter_map(formula).collect(),
            alerts: window.alerts.clone(),
        }
    }

    /// Returns the JSON object of the values of no events.
    pub fn empty_values(&self) -> String {
        let mut json = String::new();
        Derived::new(self).write_values(self, &mut json, |_, function, to| {
            Accumulator::new(function).write(function, &mut ItemSets::default(), to)
        });
        json
    }
}

/// Events of one key that belong to the same windows, folded together.
#[derive(Clone, Serialize, Deserialize)]
pub struct Partial {
    pub key: Key,
    pub extent: Extent,
    pub values: Accumulators,
}

/// The windows of one key. Each is named by its end, which no two share.
trait KeyWindows: Default + Serialize + DeserializeOwned {
    /// A heavier key leaves its items on disk when it is read back.
    const BYTES_WORTH_SHEDDING: usize;

    /// Returns the first and last end of the windows that changed, and whether any of them may be new.
    /// Sessions that were sent under other bounds go to `replaced`, with their start and end.
    fn add(
        &mut self,
        extent: Extent,
        values: Accumulators,
        assigner: &Assigner,
        replaced: impl FnMut(Time, Time, &LastEmitted),
    ) -> (Extent, bool);

    /// The earliest window that ends at `from` or later.
    fn end_from(&self, from: Time, assigner: &Assigner) -> Option<Time>;

    fn start(&self, end: Time, assigner: &Assigner) -> Time;

    fn write_values(
        &mut self,
        end: Time,
        rules: &WindowRules,
        assigner: &Assigner,
        derived: &mut Derived,
        sets: &mut ItemSets,
        to: &mut String,
    );

    /// What was last sent for the window.
    fn sent(&self, end: Time) -> Option<&LastEmitted>;

    fn set_sent(&mut self, end: Time, sent: LastEmitted, assigner: &Assigner);

    /// Whether the window shares what was last sent with the one just before it.
    fn repeats_previous(&self, _: Time) -> bool {
        false
    }

    /// Frees all that no window after `end` needs. Returns when to call again, if no window's own close will.
    fn close(&mut self, end: Time, assigner: &Assigner, sets: &mut ItemSets) -> Option<Time>;

    /// Moves the items of its large accumulators to the sets.
    fn shed(&mut self, sets: &mut ItemSets);

    fn is_empty(&self) -> bool;

    fn heap_bytes(&self) -> usize;
}

/// The open windows of one definition, for all keys.
#[derive(Serialize, Deserialize)]
pub struct Windows(Store);

#[derive(Serialize, Deserialize)]
enum Store {
    Disjoint(Firing<Disjoint>),
    Overlapping(Firing<Overlapping>),
}

macro_rules! either_store {
    ($store:expr, $firing:ident => $call:expr) => {
        match $store {
            Store::Disjoint($firing) => $call,
            Store::Overlapping($firing) => $call,
        }
    };
}

/// A bounded share of what one message causes.
pub struct Step<'a, 'b> {
    pub rules: &'a WindowRules,
    pub assigner: &'a Assigner,
    pub derived: &'a mut Derived,
    pub missed: &'a Missed,
    /// The step ends once its results weigh about this much.
    pub room_bytes: usize,
    pub sink: &'a mut Sink<'b>,
}

impl Windows {
    pub fn new(assigner: &Assigner) -> Windows {
        Windows(if assigner.overlaps() {
            Store::Overlapping(Firing::default())
        } else {
            Store::Disjoint(Firing::default())
        })
    }

    /// Takes one message's news. Returns whether this step has sent all that follows from it.
    pub fn begin(&mut self, partials: Vec<Partial>, marks: FiringWatermarks, step: Step<'_, '_>) -> bool {
        either_store!(&mut self.0, firing => firing.begin(partials, marks, step))
    }

    /// Goes on where the last step ended. Returns whether the message is finished.
    pub fn carry_on(&mut self, step: Step<'_, '_>) -> bool {
        either_store!(&mut self.0, firing => firing.carry_on(step))
    }

    /// No window that ends after this is published.
    pub fn frontier(&self) -> Option<Time> {
        either_store!(&self.0, firing => firing.frontier())
    }

    /// Frees every window, and remembers only how far time had come.
    pub fn clear(&mut self) {
        either_store!(&mut self.0, firing => firing.clear())
    }

    /// An estimate, which takes a pass over all keys in memory.
    pub fn heap_bytes(&self) -> usize {
        either_store!(&self.0, firing => firing.heap_bytes())
    }

    /// Moves the keys to disk, from where each comes back when it is needed.
    pub fn spill(&mut self, scratch: &Scratch) {
        either_store!(&mut self.0, firing => firing.spill(scratch))
    }

    /// Merges a little of what is on disk, and returns whether there was anything to merge.
    pub fn merge_step(&mut self, scratch: &Scratch) -> bool {
        either_store!(&mut self.0, firing => firing.merge_step(scratch))
    }

    /// Returns all that is on disk.
    pub fn pieces(&self) -> Vec<Arc<Piece>> {
        either_store!(&self.0, firing => firing.pieces())
    }
}
