//! Picks the configured fields out of JSON in one pass, without building a tree.

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{Flaw, Json, MOST_EVENT_BYTES};
use crate::config::Field;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Where a [`Picker`] puts one field.
#[derive(Clone, Copy, Debug)]
pub struct Slot(usize);

/// A path that is wanted, or that leads to one that is.
#[derive(Default)]
struct Node {
    path: String,
    children: Vec<(String, usize)>,
}

pub struct Picker {
    /// The first is the event itself.
    nodes: Vec<Node>,
    found: Vec<Range<usize>>,
}

/// A valid JSON object, with the picked fields at hand.
pub struct Event<'a> {
    text: &'a str,
    picker: &'a Picker,
}

impl Default for Picker {
    fn default() -> Picker {
        Picker { nodes: vec![Node::default()], found: Vec::new() }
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
                for &(ancestor, start) in &ancestors {
                    self.nodes[ancestor].children.push((path[start..end].to_owned(), node));
                }
            }
            ancestors.push((node, end + 1));
        }
        Slot(ancestors[ancestors.len() - 1].0)
    }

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
        let mut json = Jiter::new(text.as_bytes());
        let walk = if memchr::memchr(b'\\', text.as_bytes()).is_some() { walk::<true> } else { walk::<false> };
        let walked = json.peek().and_then(|first| walk(&self.nodes, &mut self.found, &mut json, 0, first));
        walked.and_then(|()| json.finish()).map_err(|error| broken(&error))?;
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

/// Names are short and most differ, so a look at one byte saves a call.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.last() == b.last() && (a.len() == 1 || a == b)
}

/// Without `HAS_ESCAPES`, names are compared as they stand, which is much quicker than decoding them.
fn walk<const HAS_ESCAPES: bool>(
    nodes: &[Node],
    found: &mut [Range<usize>],
    json: &mut Jiter<'_>,
    node: usize,
    first: Peek,
) -> Result<(), JiterError> {
    let start = json.current_index();
    let children = &nodes[node].children;
    let child =
        |name: &[u8]| children.iter().find(|(wanted, _)| is_same(wanted.as_bytes(), name)).map(|&(_, child)| child);
    let mut visit = |json: &mut Jiter<'_>, wanted: Option<usize>, first: Peek| match wanted {
        Some(child) => walk::<HAS_ESCAPES>(nodes, found, json, child, first),
        None => json.known_skip(first),
    };
    match first {
        Peek::Object if !children.is_empty() => {
            let mut member =
                if HAS_ESCAPES { json.known_object()?.map(str::as_bytes) } else { json.next_object_bytes()? }
                    .map(child);
            while let Some(wanted) = member {
                let first = json.peek()?;
                visit(json, wanted, first)?;
                member =
                    if HAS_ESCAPES { json.next_key()?.map(str::as_bytes) } else { json.next_key_bytes()? }.map(child);
            }
        }
        Peek::Array if !children.is_empty() => {
            let (mut element, mut index) = (json.known_array()?, 0_usize);
            while let Some(first) = element {
                visit(json, child(itoa::Buffer::new().format(index).as_bytes()), first)?;
                (element, index) = (json.array_step()?, index + 1);
            }
        }
        _ => json.known_skip(first)?,
    }
    found[node] = start..json.current_index();
    Ok(())
}

impl<'a> Event<'a> {
    /// The whole event, as it came.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The field, unless it is missing or null.
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<Json<'a>> {
        let text = &self.text[self.picker.found[slot.0].clone()];
        (!matches!(text.as_bytes().first(), None | Some(b'n'))).then_some(Json(text))
    }

    /// Converts the field, if it is there. A failure names the field and shows its value.
    #[inline]
    pub fn read<T>(&self, slot: Slot, convert: impl FnOnce(Json<'a>) -> Result<T, String>) -> Result<Option<T>, Flaw> {
        let Some(value) = self.get(slot) else { return Ok(None) };
        convert(value).map(Some).map_err(|cause| self.flaw(slot, &format!("is {}, {cause}", value.excerpt())))
    }

    #[cold]
    pub fn flaw(&self, slot: Slot, cause: &str) -> Flaw {
        Flaw(format!("the field `{}` {cause}", self.picker.nodes[slot.0].path))
    }
}
