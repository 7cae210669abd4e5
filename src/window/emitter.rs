//! What is said about a window: the kind of each record, its revision, and the value that it replaces.

use serde::{Deserialize, Serialize};

use super::derived::Raised;
use super::{AlertChange, Assigner, Derived, Extent, KeyWindows, Missed, Partial, Step, WindowRules};
use crate::aggregate::ItemSets;
use crate::config::Corrections;
use crate::time::{Span, Time};

/// What a window costs beside its key and values: the rest of its record, or the time to find that it has none.
const BYTES_FOR_EACH_WINDOW: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordKind {
    Early,
    OnTime,
    Correction,
    Retraction,
    Final,
    /// Events that reached a window which can no longer be corrected. This is no revision of it.
    TooLatePartial,
}

impl RecordKind {
    /// The kinds are in the order of their discriminants.
    pub const ALL: [RecordKind; 6] = [
        RecordKind::Early,
        RecordKind::OnTime,
        RecordKind::Correction,
        RecordKind::Retraction,
        RecordKind::Final,
        RecordKind::TooLatePartial,
    ];

    /// How many values [`RecordKind::write_order`] has.
    pub const WRITE_ORDERS: i64 = 3;

    /// The order of the records that one message can cause for one key and start. They may be stored by separate
    /// requests, so each needs a write timestamp of its own.
    pub fn write_order(self) -> i64 {
        match self {
            RecordKind::Retraction | RecordKind::TooLatePartial => 0,
            RecordKind::Early | RecordKind::OnTime | RecordKind::Correction => 1,
            RecordKind::Final => 2,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            RecordKind::Early => "early",
            RecordKind::OnTime => "on_time",
            RecordKind::Correction => "correction",
            RecordKind::Retraction => "retraction",
            RecordKind::Final => "final",
            RecordKind::TooLatePartial => "too_late_partial",
        }
    }
}

/// One record about one window. `key`, `values` and `previous` are JSON.
pub struct ResultRecord<'a> {
    pub rules: &'a WindowRules,
    pub kind: RecordKind,
    pub key: &'a str,
    pub start: Time,
    pub end: Time,
    pub revision: u32,
    pub values: &'a str,
    pub previous: Option<&'a str>,
    /// The record raises or withdraws these.
    pub alerts: &'a [AlertChange],
}

pub type Sink<'a> = dyn FnMut(ResultRecord<'_>) + 'a;

/// The last record of a window.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastEmitted {
    revision: u32,
    values: Box<str>,
    /// From then on every change is sent at once, so `values` is current.
    pub is_published: bool,
    raised: Raised,
}

impl LastEmitted {
    pub fn heap_bytes(&self) -> usize {
        size_of::<LastEmitted>() + self.values.len() + self.raised.as_ref().map_or(0, |names| 32 * names.len())
    }
}

pub struct Emitter<'a, 'b> {
    pub rules: &'a WindowRules,
    pub assigner: &'a Assigner,
    derived: &'a mut Derived,
    missed: &'a Missed,
    sink: &'a mut Sink<'b>,
    values: &'a mut String,
    pub sets: &'a mut ItemSets,
    room_bytes: usize,
    /// Keys from disk take room too, but only after the next turn. Otherwise a large one might never get a turn.
    pub loaded_bytes: usize,
}

impl<'a, 'b> Emitter<'a, 'b> {
    pub fn new(step: Step<'a, 'b>, values: &'a mut String, sets: &'a mut ItemSets) -> Self {
        let Step { rules, assigner, derived, missed, room_bytes, sink } = step;
        Emitter { rules, assigner, derived, missed, sink, values, sets, room_bytes, loaded_bytes: 0 }
    }

    /// Returns whether there is room for one more window.
    pub fn take_turn(&mut self) -> bool {
        // A short result can take long, where its items are on disk.
        self.room_bytes = self.room_bytes.saturating_sub(self.sets.take_items_scanned());
        let (has_room, loaded_bytes) = (self.room_bytes > 0, std::mem::take(&mut self.loaded_bytes));
        self.room_bytes = self.room_bytes.saturating_sub(BYTES_FOR_EACH_WINDOW + loaded_bytes);
        has_room
    }

    pub fn has_loaded_enough(&self) -> bool {
        self.loaded_bytes > self.room_bytes
    }

    fn is_left_out(&self, window: (Time, Time)) -> bool {
        self.missed.times.ranges().any(|times| self.assigner.could_reach(times, window))
    }

    /// The first window that a partial changes. For a session it is only a part of that.
    fn first_window(&self, Extent { from, to }: Extent) -> (Time, Time) {
        if self.assigner.overlaps() { (self.assigner.start_of(from), from) } else { (from, to) }
    }

    /// Whether a partial changes a window that may have been published, and has been left out since.
    pub fn is_for_abandoned_window(&self, extent: Extent) -> bool {
        self.missed.published_until.is_some_and(|until| self.assigner.earliest_end(extent) <= until)
            && self.is_left_out(self.first_window(extent))
    }

    /// If the record is to be judged, `raised` has the alerts that stand for its window.
    fn emit(
        &mut self,
        kind: RecordKind,
        key: &str,
        (start, end): (Time, Time),
        (revision, old): (u32, Option<&str>),
        raised: Option<&mut Raised>,
    ) {
        if self.is_left_out((start, end)) {
            return;
        }
        let (values, previous) = match (kind, old) {
            (RecordKind::Retraction | RecordKind::Final, Some(old)) => (old, None),
            _ => (self.values.as_str(), old),
        };
        let mut alerts = Vec::new();
        match (kind, raised) {
            (RecordKind::Early, _) | (_, None) => {}
            (RecordKind::Retraction, Some(raised)) => alerts.extend(
                raised.take().into_iter().flat_map(|names| *names).map(|alert| AlertChange { alert, is_raised: false }),
            ),
            (_, Some(raised)) => self.derived.judge(values, raised, &mut alerts),
        }
        let bytes = (key.len() + values.len()) * (1 + alerts.len()) + previous.map_or(0, str::len);
        self.room_bytes = self.room_bytes.saturating_sub(bytes);
        (self.sink)(ResultRecord {
            rules: self.rules,
            kind,
            key,
            start,
            end,
            revision,
            values,
            previous,
            alerts: &alerts,
        });
    }

    fn read(&mut self, windows: &mut impl KeyWindows, end: Time) {
        windows.write_values(end, self.rules, self.assigner, self.derived, self.sets, self.values);
    }

    /// Sends the window's present values as `kind`: early, on time, or a correction.
    pub fn send(&mut self, kind: RecordKind, key: &str, windows: &mut impl KeyWindows, end: Time) {
        self.read(windows, end);
        let bounds = (windows.start(end, self.assigner), end);
        let is_published = kind != RecordKind::Early;
        // With no lateness allowed, nothing but the final value may pass for a published one.
        let kind = if self.rules.allowed_lateness == Span::ZERO { RecordKind::Early } else { kind };
        let last = windows.sent(end);
        if let Some(sent) = last.filter(|sent| kind != RecordKind::OnTime && *sent.values == **self.values) {
            if is_published && !sent.is_published {
                windows.set_sent(end, LastEmitted { is_published, ..sent.clone() }, self.assigner);
            }
            return;
        }
        let mut revision = last.map_or(0, |sent| sent.revision + 1);
        let previous = last.filter(|_| kind == RecordKind::Correction).map(|sent| &*sent.values);
        if previous.is_some() && self.rules.corrections == Corrections::Retract {
            self.emit(RecordKind::Retraction, key, bounds, (revision, previous), None);
            revision += 1;
        }
        let mut raised = last.and_then(|sent| sent.raised.clone());
        self.emit(kind, key, bounds, (revision, previous), Some(&mut raised));
        windows.set_sent(
            end,
            LastEmitted { revision, values: self.values.as_str().into(), is_published, raised },
            self.assigner,
        );
    }

    pub fn send_final(&mut self, key: &str, windows: &mut impl KeyWindows, end: Time) {
        if !windows.sent(end).is_some_and(|sent| sent.is_published) {
            self.read(windows, end);
        }
        let sent = windows.sent(end);
        let current = sent.filter(|sent| sent.is_published).map(|sent| &*sent.values);
        let revision = sent.map_or(0, |sent| sent.revision + 1);
        let (bounds, mut raised) =
            ((windows.start(end, self.assigner), end), sent.and_then(|sent| sent.raised.clone()));
        self.emit(RecordKind::Final, key, bounds, (revision, current), Some(&mut raised));
    }

    pub fn retract(&mut self, key: &str, start: Time, end: Time, sent: &LastEmitted) {
        let (last, mut raised) = ((sent.revision + 1, Some(&*sent.values)), sent.raised.clone());
        self.emit(RecordKind::Retraction, key, (start, end), last, Some(&mut raised));
    }

    pub fn refuse(&mut self, partial: &mut Partial) {
        self.derived.write_values(self.rules, self.values, |index, function, to| {
            partial.values[index].write(function, self.sets, to)
        });
        let (start, end) = self.first_window(partial.extent);
        let (rules, key, values) = (self.rules, partial.key.as_str(), self.values.as_str());
        (self.sink)(ResultRecord {
            rules,
            kind: RecordKind::TooLatePartial,
            key,
            start,
            end,
            revision: 0,
            values,
            previous: None,
            alerts: &[],
        });
    }
}
