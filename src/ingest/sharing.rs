//! Lets tumbling and hopping windows with the same filter and key share the work for each event.
//!
//! A pane is a stretch of time in which none of them begins or ends. An event is read once and folded into its pane, and
//! each window gets the panes when the batch ends. Only an event that is too late for one of them goes to each in turn.

use itertools::Itertools;

use super::operands::OperandReader;
use super::partials::PartialFolder;
use super::windows::WindowPreAggregator;
use crate::config::{Stream, Window};
use crate::event::{Event, FieldExtractor};
use crate::time::Time;
use crate::window::{Assigner, Extent};

/// It names a stream's windows by their index.
pub struct WindowSharing {
    groups: Vec<SharedPanes>,
    /// The windows that take the event at hand by themselves. Those that always do come first.
    apart: Vec<usize>,
    always_apart: usize,
}

struct SharedPanes {
    folder: PartialFolder,
    /// Each window comes with the places of its values among the folder's.
    members: Vec<(usize, Vec<usize>)>,
    /// Events near a boundary go back and forth between two panes. The last one is first.
    recent: [Pane; 2],
}

#[derive(Clone, Copy)]
struct Pane {
    times: Extent,
    /// From this watermark on, its events are too late for some window.
    closes_at: Time,
}

impl WindowSharing {
    pub fn new(windows: &[&Window], stream: &Stream, extractor: &mut FieldExtractor) -> WindowSharing {
        let with_panes = (0..windows.len()).filter(|index| Assigner::new(&windows[*index].shape).has_panes());
        let alike =
            with_panes.into_group_map_by(|index| serde_json::json!([windows[*index].filter, windows[*index].key]));
        let groups = Vec::from_iter(alike.into_values().filter(|members| members.len() > 1).sorted());
        let apart = Vec::from_iter((0..windows.len()).filter(|index| !groups.iter().flatten().contains(index)));
        let groups = groups.iter().map(|members| SharedPanes::new(members, windows, stream, extractor)).collect();
        WindowSharing { groups, always_apart: apart.len(), apart }
    }

    pub fn none(windows: usize) -> WindowSharing {
        WindowSharing { groups: Vec::new(), apart: (0..windows).collect(), always_apart: windows }
    }

    /// Takes what the windows need from the event, and changes nothing yet.
    #[inline(always)]
    pub fn read(&mut self, event: &Event<'_>, windows: &mut [WindowPreAggregator]) {
        for index in &self.apart[..self.always_apart] {
            windows[*index].folder.read(event);
        }
        if !self.groups.is_empty() {
            self.read_for_groups(event);
        }
    }

    #[inline(never)]
    fn read_for_groups(&mut self, event: &Event<'_>) {
        self.groups.iter_mut().for_each(|group| group.folder.read(event));
    }

    /// Folds the event that was just read into the panes. Returns the windows that have read it and have yet to add it.
    #[inline(always)]
    pub fn add(
        &mut self,
        event: &Event<'_>,
        time: Time,
        watermark: Option<Time>,
        windows: &mut [WindowPreAggregator],
    ) -> &[usize] {
        if !self.groups.is_empty() {
            self.add_to_groups(event, time, watermark, windows);
        }
        &self.apart
    }

    #[inline(never)]
    fn add_to_groups(
        &mut self,
        event: &Event<'_>,
        time: Time,
        watermark: Option<Time>,
        windows: &mut [WindowPreAggregator],
    ) {
        self.apart.truncate(self.always_apart);
        for group in self.groups.iter_mut().filter(|group| group.folder.passes) {
            let pane = group.pane(time, windows);
            if watermark < Some(pane.closes_at) {
                group.folder.fold(pane.times, time);
            } else {
                group.members.iter().for_each(|(index, _)| windows[*index].folder.read(event));
                self.apart.extend(group.members.iter().map(|(index, _)| index));
            }
        }
    }

    /// What the panes will take, at most, once the windows have them.
    pub fn bytes(&self) -> usize {
        self.groups.iter().map(|group| group.folder.bytes() * group.members.len()).sum()
    }

    pub fn hand_out(&mut self, windows: &mut [WindowPreAggregator]) {
        for SharedPanes { folder, members, .. } in &mut self.groups {
            let (panes, growth) = folder.take();
            for (index, places) in members {
                let window = &mut windows[*index];
                for (number, pane) in panes.iter().enumerate() {
                    let (extent, values) = (window.extent(pane.extent.from), places.iter().map(|at| &pane.values[*at]));
                    window.folder.merge(&pane.key, extent, values, growth.get(number).copied().unwrap_or(0));
                }
            }
        }
    }
}

impl SharedPanes {
    fn new(members: &[usize], windows: &[&Window], stream: &Stream, extractor: &mut FieldExtractor) -> SharedPanes {
        let (mut readers, mut places) = (Vec::<OperandReader>::new(), Vec::new());
        for index in members {
            let place = |reader: OperandReader| {
                readers.iter().position(|known| known.identity == reader.identity).unwrap_or_else(|| {
                    readers.push(reader);
                    readers.len() - 1
                })
            };
            places.push((
                *index,
                OperandReader::all(windows[*index], stream, extractor).into_iter().map(place).collect(),
            ));
        }
        let none = Pane { times: Extent { from: Time::MIN, to: Time::MIN }, closes_at: Time::MIN };
        let folder = PartialFolder::new(windows[members[0]], stream, extractor, |_| readers);
        SharedPanes { folder, members: places, recent: [none; 2] }
    }

    #[inline]
    fn pane(&mut self, time: Time, windows: &[WindowPreAggregator]) -> Pane {
        let holds = |pane: &Pane| (pane.times.from..pane.times.to).contains(&time);
        if !holds(&self.recent[0]) {
            self.recent.swap(0, 1);
            if !holds(&self.recent[0]) {
                self.recent[0] = self.find_pane(time, windows);
            }
        }
        self.recent[0]
    }

    fn find_pane(&self, time: Time, windows: &[WindowPreAggregator]) -> Pane {
        let own = self.members.iter().map(|(index, _)| {
            let window = &windows[*index];
            Pane { times: window.assigner.pane(time), closes_at: window.closes_at(time) }
        });
        let common = |a: Pane, b: Pane| Pane {
            times: Extent { from: a.times.from.max(b.times.from), to: a.times.to.min(b.times.to) },
            closes_at: a.closes_at.min(b.closes_at),
        };
        own.reduce(common).expect("a group has members")
    }
}
