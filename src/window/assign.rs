//! Which windows an instant belongs to, and whether it comes too late for them.

use super::Extent;
use super::grid::Grid;
use crate::config::Shape;
use crate::time::{Span, Time};

#[derive(Clone, Debug)]
pub enum Assigner {
    Tumbling(Grid),
    /// A tumbling window with `fill` is one of these, since an event then reaches several windows too.
    Hopping(Grid),
    Sliding(Span),
    Session(Span),
}

impl Assigner {
    /// The shape must have passed its check.
    pub fn new(shape: &Shape) -> Assigner {
        match *shape {
            Shape::Grid(ref grid) if grid.size == grid.every && grid.fill.is_none() => {
                Assigner::Tumbling(Grid::new(grid))
            }
            Shape::Grid(ref grid) => Assigner::Hopping(Grid::new(grid)),
            Shape::Sliding(size) => Assigner::Sliding(size),
            Shape::Session(gap) => Assigner::Session(gap),
        }
    }

    pub fn overlaps(&self) -> bool {
        matches!(self, Assigner::Hopping(_) | Assigner::Sliding(_))
    }

    #[inline]
    pub fn extent(&self, time: Time) -> Extent {
        match self {
            Assigner::Tumbling(grid) => grid.last_window(time),
            Assigner::Hopping(grid) => Extent { from: grid.end_after(time), to: grid.last_window(time).to },
            Assigner::Sliding(size) => Extent { from: time.next(), to: time + *size },
            Assigner::Session(gap) => Extent { from: time, to: time + *gap },
        }
    }

    /// Whether its windows end only where others begin.
    pub fn has_panes(&self) -> bool {
        matches!(self, Assigner::Tumbling(grid) | Assigner::Hopping(grid) if grid.has_whole_steps())
    }

    /// Returns the instants that have the same extent as `time`. It must have panes.
    pub fn pane(&self, time: Time) -> Extent {
        let (Assigner::Tumbling(grid) | Assigner::Hopping(grid)) = self else { unreachable!("only a grid has panes") };
        Extent { from: grid.last_window(time).from, to: grid.end_after(time) }
    }

    /// Returns the end of the last window that is sent for an event at `time`, even an empty one.
    pub fn last_end(&self, time: Time) -> Time {
        self.filled_until(self.extent(time).to)
    }

    /// An event before this is in no window that holds `time`, and is not why one of those is sent.
    pub fn first_cause(&self, time: Time) -> Time {
        let fill = if let Assigner::Hopping(grid) = self { grid.fill.unwrap_or_default() } else { Span::ZERO };
        self.start_of(self.end_after(time - fill))
    }

    pub fn filled_until(&self, end: Time) -> Time {
        if let Assigner::Hopping(grid) = self { grid.filled_until(end) } else { end }
    }

    /// Whether a window that `extent` would change may be final, given that all which end by `closed` are.
    ///
    /// `closed` is a watermark less the allowed lateness.
    #[inline]
    pub fn is_too_late(&self, extent: Extent, closed: Time) -> bool {
        self.earliest_end(extent) <= closed
    }

    /// No window that ends before this can be changed by `extent`.
    #[inline]
    pub fn earliest_end(&self, extent: Extent) -> Time {
        match self {
            Assigner::Tumbling(_) => extent.to,
            Assigner::Hopping(_) | Assigner::Sliding(_) => extent.from,
            Assigner::Session(_) => extent.from.next(),
        }
    }

    /// Of an extent that is too late, the hopping windows that are still open.
    pub fn still_open(&self, extent: Extent, closed: Time) -> Option<Extent> {
        match self {
            Assigner::Hopping(grid) if extent.to > closed => {
                Some(Extent { from: grid.end_after(closed), to: extent.to })
            }
            _ => None,
        }
    }

    /// The first instant after `time` at which a window can end.
    pub fn end_after(&self, time: Time) -> Time {
        match self {
            Assigner::Tumbling(grid) | Assigner::Hopping(grid) => grid.end_after(time),
            Assigner::Sliding(_) | Assigner::Session(_) => time.next(),
        }
    }

    /// Returns the end of the first window that starts after `time`.
    pub fn end_of_first_after(&self, time: Time) -> Time {
        self.end_after(self.extent(time).to)
    }

    /// The start of the window with this end; for a session, of one with a single event.
    pub fn start_of(&self, end: Time) -> Time {
        match self {
            Assigner::Tumbling(grid) | Assigner::Hopping(grid) => grid.start_of(end),
            Assigner::Sliding(length) | Assigner::Session(length) => end - *length,
        }
    }

    /// Whether an event from `first` to `last`, both inclusive, could belong to the window with these bounds.
    pub fn could_reach(&self, (first, last): (Time, Time), (start, end): (Time, Time)) -> bool {
        match self {
            Assigner::Session(gap) => start < last + *gap && first < end,
            _ => start <= last && first < end,
        }
    }
}
