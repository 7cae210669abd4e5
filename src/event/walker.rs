//! One pass over JSON that notes where the wanted values are, without building a tree.

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterResult, Peek};
use wide::u8x16;

use super::plain;

const MAX_LEADS: usize = 256;
const MAX_LEAD: usize = 256;

/// A path that is wanted, or that leads to one that is.
#[derive(Default)]
pub struct Node {
    pub path: String,
    /// This is the computed field that the path starts in, or 0 for the event.
    pub root: usize,
    /// Each node below this one comes with the rest of its path.
    pub children: Vec<(String, usize)>,
}

impl Node {
    fn child(&self, name: &str) -> Option<usize> {
        self.children.iter().find(|(wanted, _)| wanted == name).map(|&(_, child)| child)
    }
}

/// What led up to a member's value in the last event, such as `,"page":`, or closed the object. Producers repeat
/// themselves, and comparing these bytes is much quicker than parsing them.
pub struct MemberPrefix {
    text: Vec<u8>,
    /// The first 16 bytes of `text`, and a bit for each of those places that it does not fill.
    start: u8x16,
    unfilled: u32,
    next: Next,
}

impl MemberPrefix {
    /// Most are so short that a call to `memcmp` would cost more than the comparison.
    #[inline(always)]
    fn strip_from<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if let Some(start) = bytes.first_chunk()
            && u8x16::from_array(*start).simd_eq(self.start).to_bitmask() | self.unfilled == u32::MAX
            && self.text.len() <= 16
        {
            return Some(&bytes[self.text.len()..]);
        }
        std::hint::cold_path();
        if let [only] = self.text[..] { bytes.strip_prefix(&[only]) } else { bytes.strip_prefix(&self.text[..]) }
    }
}

#[derive(Clone, Copy)]
enum Next {
    /// With its node, if it is wanted.
    Member(Option<usize>),
    End,
}

/// Why a node has no value, where the event does not simply lack it.
#[derive(Clone, Copy)]
pub enum Obstacle {
    /// The path needs an object at this node, which is a list.
    List(usize),
    /// The path goes on into the string at this node, which is not valid JSON.
    BrokenJson(usize),
    NotFinite,
}

/// One pass over an event. Each step takes the index of a byte, and returns the index after what it read.
pub struct JsonWalker<'a> {
    pub nodes: &'a [Node],
    pub leads: &'a mut [Vec<MemberPrefix>],
    pub found: &'a mut [Range<usize>],
    pub obstacles: &'a mut Vec<(usize, Obstacle)>,
    pub bytes: &'a [u8],
    /// What is added to each index in `found`.
    pub base: usize,
}

impl<'a> JsonWalker<'a> {
    /// Reads all of `bytes` as the value of `node`.
    #[inline(always)]
    pub fn whole(&mut self, node: usize) -> JiterResult<()> {
        let end = match self.bytes.first() {
            Some(b'{') => self.object(node, 0)?,
            Some(b'[') => self.array(node, 0)?,
            _ => self.step(0, Jiter::next_skip)?.1,
        };
        if end == self.bytes.len() { Ok(()) } else { self.step(end, Jiter::finish).map(drop) }
    }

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
            let earlier = std::mem::replace(&mut self.found[node], self.base + value.start..self.base + value.end);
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
        let mut place = 0;
        loop {
            let next;
            (next, at) = match self.repeated_members(node, &mut place, at) {
                (Some(next), at) => (next, at),
                (None, at) => self.learn_lead(node, place, at)?,
            };
            let Next::Member(child) = next else { return Ok(at) };
            (at, place) = (self.member(child, at)?, place + 1);
        }
    }

    #[inline(never)]
    fn member(&mut self, child: Option<usize>, at: usize) -> JiterResult<usize> {
        match plain::skip(self.bytes, &self.bytes[at..]) {
            Some(rest) => Ok(self.note(child, at..self.bytes.len() - rest.len())),
            None => self.value(child, at),
        }
    }

    /// Passes the members that begin as in the last event and have plain values, with all that it needs in registers.
    /// Returns where it stopped, and what comes there if the lead to that was known.
    #[inline(always)]
    fn repeated_members(&mut self, node: usize, place: &mut usize, at: usize) -> (Option<Next>, usize) {
        let (bytes, end) = (self.bytes, self.base + self.bytes.len());
        let (mut rest, mut leads) = (&bytes[at..], self.leads[node].get(*place..).unwrap_or_default().iter());
        let count = leads.len();
        let next = loop {
            let Some(lead) = leads.as_slice().first() else { break None };
            let Some(value) = lead.strip_from(rest) else { break None };
            rest = value;
            let Next::Member(child) = lead.next else { break Some(Next::End) };
            let Some(after) = plain::skip(bytes, value) else { break Some(lead.next) };
            if let Some(child) = child {
                let found = &mut self.found[child];
                if found.start < found.end {
                    break Some(lead.next);
                }
                *found = end - value.len()..end - after.len();
            }
            rest = after;
            leads.next();
        };
        *place += count - leads.len();
        (next, bytes.len() - rest.len())
    }

    #[inline(never)]
    fn learn_lead(&mut self, node: usize, place: usize, at: usize) -> JiterResult<(Next, usize)> {
        let (next, end) = self.step(at, |json| {
            let name = if place == 0 { json.known_object() } else { json.next_key() }?;
            Ok(name.map_or(Next::End, |name| Next::Member(self.nodes[node].child(name))))
        })?;
        // Python puts a space after each colon.
        let end = end + usize::from(matches!((next, self.bytes.get(end)), (Next::Member(_), Some(b' '))));
        let leads = &mut self.leads[node];
        if place < MAX_LEADS && end - at <= MAX_LEAD {
            let text = &self.bytes[at..end];
            let start = u8x16::from_array(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)));
            if place == leads.len() {
                leads.push(MemberPrefix { text: Vec::new(), start, unfilled: 0, next });
            }
            if let Some(lead) = leads.get_mut(place) {
                text.clone_into(&mut lead.text);
                (lead.start, lead.unfilled, lead.next) = (start, u32::MAX << text.len().min(16), next);
            }
        }
        Ok((next, end))
    }

    fn array(&mut self, node: usize, at: usize) -> JiterResult<usize> {
        let ((mut element, mut at), mut index) = (self.step(at, Jiter::known_array)?, 0_usize);
        if element.is_some() {
            let is_index = |rest: &str| rest.starts_with(|first: char| first == '[' || first.is_ascii_digit());
            let members = self.nodes[node].children.iter().filter(|(rest, _)| !is_index(rest));
            self.obstacles.extend(members.map(|&(_, child)| (child, Obstacle::List(node))));
        }
        while element.is_some() {
            let end = self.value(self.nodes[node].child(itoa::Buffer::new().format(index)), at)?;
            ((element, at), index) = (self.step(end, Jiter::array_step)?, index + 1);
        }
        Ok(at)
    }
}
