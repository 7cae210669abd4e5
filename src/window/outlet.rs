//! What is said about a window: the kind of each record, its revision, and the value that it replaces.

use serde::{Deserialize, Serialize};

use super::{Assigner, Extent, KeyWindows, Missed, Partial, Rules, Step};
use crate::config::Corrections;
use crate::time::{Span, Time};

/// What a window costs beside its key and values: the rest of its record, or the time to find that it has none.
const BYTES_FOR_EACH_WINDOW: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Early,
    OnTime,
    Correction,
    Retraction,
    Final,
    /// Events that reached a window which can no longer be corrected. This is no revision of it.
    TooLatePartial,
}

impl Kind {
    /// In the order of their discriminants.
    pub const ALL: [Kind; 6] =
        [Kind::Early, Kind::OnTime, Kind::Correction, Kind::Retraction, Kind::Final, Kind::TooLatePartial];

    /// How many values [`Kind::write_order`] has.
    pub const WRITE_ORDERS: i64 = 3;

    /// The order of the records that one message can cause for one key and start. They may be stored by separate
    /// requests, so each needs a write timestamp of its own.
    pub fn write_order(self) -> i64 {
        match self {
            Kind::Retraction | Kind::TooLatePartial => 0,
            Kind::Early | Kind::OnTime | Kind::Correction => 1,
            Kind::Final => 2,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Kind::Early => "early",
            Kind::OnTime => "on_time",
            Kind::Correction => "correction",
            Kind::Retraction => "retraction",
            Kind::Final => "final",
            Kind::TooLatePartial => "too_late_partial",
        }
    }
}

/// One record about one window. `key`, `values` and `previous` are JSON.
pub struct Output<'a> {
    pub rules: &'a Rules,
    pub kind: Kind,
    pub key: &'a str,
    pub start: Time,
    pub end: Time,
    pub revision: u32,
    pub values: &'a str,
    pub previous: Option<&'a str>,
}

pub type Sink<'a> = dyn FnMut(Output<'_>) + 'a;

/// The last record of a window.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    revision: u32,
    values: Box<str>,
    /// From then on every change is sent at once, so `values` is current.
    pub is_published: bool,
}

impl Sent {
    pub fn heap_bytes(&self) -> usize {
        size_of::<Sent>() + self.values.len()
    }
}

pub struct Outlet<'a, 'b> {
    pub rules: &'a Rules,
    pub assigner: &'a Assigner,
    missed: &'a Missed,
    sink: &'a mut Sink<'b>,
    values: &'a mut String,
    room_bytes: usize,
}

impl<'a, 'b> Outlet<'a, 'b> {
    pub fn new(step: Step<'a, 'b>, values: &'a mut String) -> Self {
        let Step { rules, assigner, missed, room_bytes, sink } = step;
        Outlet { rules, assigner, missed, sink, values, room_bytes }
    }

    /// Returns whether there is room for one more window.
    pub fn take_turn(&mut self) -> bool {
        let has_room = self.room_bytes > 0;
        self.room_bytes = self.room_bytes.saturating_sub(BYTES_FOR_EACH_WINDOW);
        has_room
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

    fn emit(&mut self, kind: Kind, key: &str, (start, end): (Time, Time), revision: u32, old: Option<&str>) {
        if self.is_left_out((start, end)) {
            return;
        }
        let (values, previous) = match (kind, old) {
            (Kind::Retraction | Kind::Final, Some(old)) => (old, None),
            _ => (self.values.as_str(), old),
        };
        self.room_bytes = self.room_bytes.saturating_sub(key.len() + values.len() + previous.map_or(0, str::len));
        (self.sink)(Output { rules: self.rules, kind, key, start, end, revision, values, previous });
    }

    fn read(&mut self, windows: &mut impl KeyWindows, end: Time) {
        self.values.clear();
        windows.write_values(end, self.rules, self.assigner, self.values);
    }

    /// Sends the window's present values as `kind`: early, on time, or a correction.
    pub fn send(&mut self, kind: Kind, key: &str, windows: &mut impl KeyWindows, end: Time) {
        self.read(windows, end);
        let bounds = (windows.start(end, self.assigner), end);
        let is_published = kind != Kind::Early;
        // With no lateness allowed, nothing but the final value may pass for a published one.
        let kind = if self.rules.allowed_lateness == Span::ZERO { Kind::Early } else { kind };
        let last = windows.sent(end);
        if let Some(sent) = last.filter(|sent| kind != Kind::OnTime && *sent.values == **self.values) {
            if is_published && !sent.is_published {
                windows.set_sent(end, Sent { is_published, ..sent.clone() }, self.assigner);
            }
            return;
        }
        let mut revision = last.map_or(0, |sent| sent.revision + 1);
        let previous = last.filter(|_| kind == Kind::Correction).map(|sent| &*sent.values);
        if previous.is_some() && self.rules.corrections == Corrections::Retract {
            self.emit(Kind::Retraction, key, bounds, revision, previous);
            revision += 1;
        }
        self.emit(kind, key, bounds, revision, previous);
        windows.set_sent(end, Sent { revision, values: self.values.as_str().into(), is_published }, self.assigner);
    }

    pub fn send_final(&mut self, key: &str, windows: &mut impl KeyWindows, end: Time) {
        if !windows.sent(end).is_some_and(|sent| sent.is_published) {
            self.read(windows, end);
        }
        let sent = windows.sent(end);
        let current = sent.filter(|sent| sent.is_published).map(|sent| &*sent.values);
        let revision = sent.map_or(0, |sent| sent.revision + 1);
        self.emit(Kind::Final, key, (windows.start(end, self.assigner), end), revision, current);
    }

    pub fn retract(&mut self, key: &str, start: Time, end: Time, sent: &Sent) {
        self.emit(Kind::Retraction, key, (start, end), sent.revision + 1, Some(&sent.values));
    }

    pub fn refuse(&mut self, partial: &mut Partial) {
        self.values.clear();
        self.rules.write_values(self.values, |index, function, to| partial.values[index].write(function, to));
        let (start, end) = self.first_window(partial.extent);
        let (rules, key, values) = (self.rules, partial.key.as_str(), self.values.as_str());
        (self.sink)(Output { rules, kind: Kind::TooLatePartial, key, start, end, revision: 0, values, previous: None });
    }
}
