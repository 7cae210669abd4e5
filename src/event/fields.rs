//! Picks the configured fields out of JSON in one pass, without building a tree.

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType, Peek};

use super::{Flaw, Json, MOST_EVENT_BYTES, plain};
use crate::config::Field;

const BYTE_ORDER_MARK: &str = "\u{feff}";
const MOST_LEADS: usize = 256;
const LONGEST_LEAD: usize = 256;

/// Where a [`Picker`] puts one field.
#[derive(Clone, Copy, Debug)]
pub struct Slot(usize);

/// A path that is wanted, or that leads to one that is.
#[derive(Default)]
struct Node {
    path: String,
    children: Vec<(String, usize)>,
}

impl Node {
    fn child(&self, name: &str) -> Option<usize> {
        self.children.iter().find(|(wanted, _)| wanted == name).map(|&(_, child)| child)
    }
}

/// What led up to a member's value in the last event, such as `,"page":`, or closed the object. Producers repeat
/// themselves, and comparing these bytes is much quicker than parsing them.
struct Lead {
    text: Vec<u8>,
    /// The first 16 bytes of `text` as one number, and the bits of it that count.
    start: u128,
    mask: u128,
    next: Next,
}

impl Lead {
    /// Most are so short that a call to `memcmp` would cost more than the comparison.
    #[inline]
    fn opens(&self, bytes: &[u8]) -> bool {
        match (bytes.first_chunk(), self.text.len()) {
            (Some(start), ..=16) => u128::from_le_bytes(*start) & self.mask == self.start,
            _ => bytes.starts_with(&self.text),
        }
    }
}

#[derive(Clone, Copy)]
enum Next {
    /// With its node, if it is wanted.
    Member(Option<usize>),
    End,
}

pub struct Picker {
    /// The first is the event itself.
    nodes: Vec<Node>,
    /// For each node, by place in its object.
    leads: Vec<Vec<Lead>>,
    found: Vec<Range<usize>>,
}

/// A valid JSON object, with the picked fields at hand.
pub struct Event<'a> {
    text: &'a str,
    picker: &'a Picker,
}

impl Default for Picker {
    fn default() -> Picker {
        Picker { nodes: vec![Node::default()], leads: vec![Vec::new()], found: Vec::new() }
    }
}

impl Picker {
    pub fn want(&mut self, field: &Field) -> Slot {
        let path = field.path();
        // Each prefix is linked from every shorter one, which finds keys that hold dots themselves.
        let mut ancestors = vec![(0, 0)];
        for end in path.match_indices('.').map(|(at, _)| at).chain([path.len()]) {
            let known = (1..self.nodes.len()).find(|&node| self.nodes[node].path == path[..end]);
            let node = known.unwrap_or(self.nodes.len());
            if known.is_none() {
                self.nodes.push(Node { path: path[..end].to_owned(), children: Vec::new() });
                // A lead knows whether its member is wanted.
                self.leads.clear();
                self.leads.resize_with(self.nodes.len(), Vec::new);
                for &(ancestor, start) in &ancestors {
                    self.nodes[ancestor].children.push((path[start..end].to_owned(), node));
                }
            }
            ancestors.push((node, end + 1));
        }
        Slot(ancestors[ancestors.len() - 1].0)
    }

    #[inline(always)]
    pub fn pick<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Event<'a>, Flaw> {
        if bytes.len() > MOST_EVENT_BYTES {
            return Err(Flaw(format!(
                "the event is larger than the limit of {} MiB; split it",
                MOST_EVENT_BYTES >> 20
            )));
        }
        let text =
            simdutf8::basic::from_utf8(bytes).map_err(|_| Flaw("the event is not UTF-8; send JSON as UTF-8".into()))?;
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii();
        self.found.clear();
        self.found.resize(self.nodes.len(), 0..0);
        let mut walk =
            Walk { nodes: &self.nodes, leads: &mut self.leads, found: &mut self.found, bytes: text.as_bytes() };
        walk.value(Some(0), 0).and_then(|end| walk.step(end, Jiter::finish)).map_err(|error| broken(&error))?;
        if !text.starts_with('{') {
            return Err(Flaw(format!(
                "the event is {}, not a JSON object; send one object a record",
                Json(text).excerpt()
            )));
        }
        Ok(Event { text, picker: self })
    }
}

fn broken(error: &JiterError) -> Flaw {
    Flaw(match error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            "the event nests deeper than the limit of 200 levels; flatten it".into()
        }
        _ => format!(
            "the event is not valid JSON: {} at byte {}; send one object a record, or a line",
            error.error_type,
            error.index + 1
        ),
    })
}

/// One pass over an event. Each step takes the index of a byte, and returns the index after what it read.
struct Walk<'a> {
    nodes: &'a [Node],
    leads: &'a mut [Vec<Lead>],
    found: &'a mut [Range<usize>],
    bytes: &'a [u8],
}

impl<'a> Walk<'a> {
    #[inline]
    fn step<T>(&self, at: usize, read: impl FnOnce(&mut Jiter<'a>) -> JiterResult<T>) -> JiterResult<(T, usize)> {
        let mut json = Jiter::new(&self.bytes[at..]);
        match read(&mut json) {
            Ok(value) => Ok((value, at + json.current_index())),
            Err(error) => Err(JiterError { index: at + error.index, ..error }),
        }
    }

    fn value(&mut self, node: Option<usize>, at: usize) -> JiterResult<usize> {
        let (first, start) = self.step(at, Jiter::peek)?;
        let end = match (node.filter(|node| !self.nodes[*node].children.is_empty()), first) {
            (Some(node), Peek::Object) => self.object(node, start)?,
            (Some(node), Peek::Array) => self.array(node, start)?,
            _ => self.step(start, |json| json.known_skip(first))?.1,
        };
        Ok(self.note(node, start..end))
    }

    #[inline]
    fn note(&mut self, node: Option<usize>, value: Range<usize>) -> usize {
        if let Some(node) = node {
            let earlier = std::mem::replace(&mut self.found[node], value.clone());
            if !earlier.is_empty() {
                self.forget(earlier);
            }
        }
        value.end
    }

    /// Of a member that is repeated, the last one counts, and nothing inside the others does.
    #[cold]
    fn forget(&mut self, earlier: Range<usize>) {
        self.found.iter_mut().filter(|found| earlier.contains(&found.start)).for_each(|found| *found = 0..0);
    }

    fn object(&mut self, node: usize, mut at: usize) -> JiterResult<usize> {
        for place in 0.. {
            let known = self.leads[node].get(place).filter(|lead| lead.opens(&self.bytes[at..]));
            let next;
            (next, at) = match known {
                Some(lead) => (lead.next, at + lead.text.len()),
                None => self.learn_lead(node, place, at)?,
            };
            let Next::Member(child) = next else { break };
            at = match plain::length(&self.bytes[at..]) {
                Some(length) => self.note(child, at..at + length),
                None => self.value(child, at)?,
            };
        }
        Ok(at)
    }

    fn learn_lead(&mut self, node: usize, place: usize, at: usize) -> JiterResult<(Next, usize)> {
        let (next, end) = self.step(at, |json| {
            let name = if place == 0 { json.known_object() } else { json.next_key() }?;
            Ok(name.map_or(Next::End, |name| Next::Member(self.nodes[node].child(name))))
        })?;
        let leads = &mut self.leads[node];
        if place < MOST_LEADS && end - at <= LONGEST_LEAD {
            let text = &self.bytes[at..end];
            let start = text.iter().take(16).rfold(0, |start, byte| start << 8 | u128::from(*byte));
            if place == leads.len() {
                leads.push(Lead { text: Vec::new(), start, mask: 0, next });
            }
            if let Some(lead) = leads.get_mut(place) {
                text.clone_into(&mut lead.text);
                (lead.start, lead.mask, lead.next) = (start, u128::MAX >> (128 - 8 * text.len().min(16)), next);
            }
        }
        Ok((next, end))
    }

    fn array(&mut self, node: usize, at: usize) -> JiterResult<usize> {
        let ((mut element, mut at), mut index) = (self.step(at, Jiter::known_array)?, 0_usize);
        while element.is_some() {
            let end = self.value(self.nodes[node].child(itoa::Buffer::new().format(index)), at)?;
            ((element, at), index) = (self.step(end, Jiter::array_step)?, index + 1);
        }
        Ok(at)
    }
}

impl<'a> Event<'a> {
    /// The whole event, as it came.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The field, unless it is missing or null.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<Json<'a>> {
        let text = &self.text[self.picker.found[slot.0].clone()];
        (!matches!(text.as_bytes().first(), None | Some(b'n'))).then_some(Json(text))
    }

    /// Converts the field, if it is there. A failure names the field and shows its value.
    #[inline(always)]
    pub fn read<T>(&self, slot: Slot, convert: impl FnOnce(Json<'a>) -> Result<T, String>) -> Result<Option<T>, Flaw> {
        let Some(value) = self.get(slot) else { return Ok(None) };
        match convert(value) {
            Ok(converted) => Ok(Some(converted)),
            Err(cause) => Err(self.unfit(slot, value, cause)),
        }
    }

    #[cold]
    fn unfit(&self, slot: Slot, value: Json<'_>, cause: String) -> Flaw {
        self.flaw(slot, &format!("is {}, {cause}", value.excerpt()))
    }

    #[cold]
    pub fn flaw(&self, slot: Slot, cause: &str) -> Flaw {
        Flaw(format!("the field `{}` {cause}", self.picker.nodes[slot.0].path))
    }
}
