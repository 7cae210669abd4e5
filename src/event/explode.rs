//! `explode`: unnests each list along a path, so that one record gives an event for each element.
//!
//! Every event repeats what surrounds its element. So that this does not cost the square of the record's size, an event
//! has a slim text too, whose surroundings hold only the fields that the configuration names.

use std::borrow::Cow;

use jiter::JiterResult;

use super::decoder::need;
use super::members::{Member, is_valid, members};
use super::shape::{MAX_ELEMENTS, decoded, elements, too_large};
use super::{Contents, DeadLetterReason, FieldExtractor, Json, Rejection, contents, mend};
use crate::config::Field;
use crate::position::Headers;
use crate::schema::{MAX_JSON_BYTES, Need};

pub const LONE_ELEMENT_HEADER: &str = "tidemark_lone_element";

/// The events of one record may take this much where they are kept, and this much where they are only read.
const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_READ_BYTES: usize = 256 << 20;
/// The parser's own limit starts again inside each string.
const MAX_DEPTH: usize = 200;

/// How much an event has of what surrounds its element.
#[derive(Clone, Copy, PartialEq)]
enum Width {
    Whole,
    Slim,
    Bare,
}

pub struct Exploder {
    path: Field,
    /// It is `None` where whole events are needed.
    wanted: Option<Vec<Field>>,
}

/// An object on the path, without the value in which the path goes on.
struct Frame {
    outer: Option<usize>,
    before: String,
    after: String,
    slim_before: String,
    bare_before: String,
    /// These two lengths include the outer frames.
    whole_bytes: usize,
    slim_bytes: usize,
}

/// The events of one record.
#[derive(Default)]
pub struct Exploded {
    frames: Vec<Frame>,
    /// Each element comes with its innermost frame.
    elements: Vec<(Option<usize>, String)>,
    /// Each object of the record has the index of its first element here.
    firsts: Vec<u32>,
    had_list: bool,
    /// This says why the path cannot be followed, if somewhere it cannot.
    obstacle: Option<Rejection>,
    is_slim: bool,
    whole_bytes: usize,
    slim_bytes: usize,
}

impl Exploder {
    pub fn whole(path: &Field) -> Exploder {
        Exploder { path: path.clone(), wanted: None }
    }

    /// Its events need only have the fields that `extractor` expects.
    pub fn slim(path: &Field, extractor: &FieldExtractor) -> Exploder {
        Exploder { path: path.clone(), wanted: Some(extractor.expected_fields()) }
    }

    pub fn explode(&self, contents: &Contents<'_>) -> Result<Exploded, Rejection> {
        let mut exploded = Exploded { is_slim: self.wanted.is_some(), ..Exploded::default() };
        for (index, text) in contents.events() {
            if text.len() > MAX_JSON_BYTES {
                return Err(too_large());
            }
            exploded.had_list |= index.is_some();
            exploded.firsts.push(exploded.elements.len() as u32);
            if text.starts_with('{') {
                let unnested = self.unnest(&mend::lone_surrogates(&text), 0, 0, None, &mut exploded);
                unnested.map_err(|error| Rejection::of_syntax(&error, &text))?;
            } else {
                // The extractor will say what is wrong with it.
                exploded.push(None, &text);
            }
        }
        if let Some(rejection) = exploded.obstacle {
            return Err(rejection);
        }
        let (bytes, limit) = if exploded.is_slim {
            (exploded.slim_bytes, MAX_READ_BYTES)
        } else {
            (exploded.whole_bytes, MAX_KEPT_BYTES)
        };
        let excess = if exploded.elements.len() > MAX_ELEMENTS {
            format!("{MAX_ELEMENTS} events")
        } else if bytes > limit {
            format!("{} MiB of events", limit >> 20)
        } else {
            return Ok(exploded);
        };
        Err(DeadLetterReason::TooLarge
            .because(format!("the record explodes into more than the limit of {excess}; split it")))
    }

    /// `value` is what lies at the first `passed` bytes of the path.
    fn unnest(
        &self,
        value: &str,
        passed: usize,
        depth: usize,
        frame: Option<usize>,
        to: &mut Exploded,
    ) -> JiterResult<()> {
        let (path, prefix) = (self.path.path(), &self.path.path()[..passed]);
        // A string holds JSON only if it is valid. At the path's end it is the element, unless it holds a list.
        let inner = Some(decoded(value.into())).filter(|inner| {
            inner.len() != value.len() && (prefix != path || inner.starts_with('[')) && is_valid(inner)
        });
        let value = inner.as_deref().unwrap_or(value);
        if depth > MAX_DEPTH {
            let cause = format!("the lists at `{prefix}` nest deeper than the limit of {MAX_DEPTH}; flatten them");
            to.obstacle = Some(DeadLetterReason::TooLarge.because(cause));
        } else if value.starts_with('[') {
            to.had_list = true;
            for element in elements(value)? {
                if to.elements.len() <= MAX_ELEMENTS && to.obstacle.is_none() {
                    self.unnest(&value[element], passed, depth + 1, frame, to)?;
                }
            }
        } else if prefix == path {
            to.push(frame, value);
        } else if value.starts_with('{') {
            let members = members(value)?;
            // A name may hold dots itself, so the longest one wins. Of a repeated one, the last does.
            let on_path = members.iter().filter(|member| self.path.is_within(&member.path(prefix)));
            let next = on_path.max_by_key(|member| member.name.len());
            if let Some(next) = next.filter(|next| &value[next.value.clone()] != "null") {
                let inner = self.frame(value, &members, next, prefix, frame.map(|outer| (outer, &to.frames[outer])))?;
                to.frames.push(inner);
                self.unnest(
                    &value[next.value.clone()],
                    next.path(prefix).len(),
                    depth + 1,
                    Some(to.frames.len() - 1),
                    to,
                )?;
            }
        } else if value != "null" {
            let found = Json(value).excerpt();
            let cause =
                format!("`explode` needs an object or a list at `{prefix}`, which is {found}; mend the producer");
            to.obstacle = Some(DeadLetterReason::NotJson.because(cause));
        }
        Ok(())
    }

    fn frame(
        &self,
        object: &str,
        members: &[Member],
        next: &Member,
        prefix: &str,
        outer: Option<(usize, &Frame)>,
    ) -> JiterResult<Frame> {
        let (name, mut slim_before) = (&object[next.start..next.value.start], String::from("{"));
        self.write_wanted(object, members.iter().filter(|member| member.name != next.name), prefix, &mut slim_before)?;
        slim_before.push_str(name);
        Ok(Frame {
            outer: outer.map(|(place, _)| place),
            before: object[..next.value.start].into(),
            after: object[next.value.end..].into(),
            whole_bytes: outer.map_or(0, |(_, outer)| outer.whole_bytes) + object.len() - next.value.len(),
            slim_bytes: outer.map_or(0, |(_, outer)| outer.slim_bytes) + slim_before.len() + 1,
            slim_before,
            bare_before: ["{", name].concat(),
        })
    }

    /// Appends what is wanted of these members of `object`, each with a comma after it.
    fn write_wanted<'a>(
        &self,
        object: &str,
        members: impl Iterator<Item = &'a Member>,
        prefix: &str,
        to: &mut String,
    ) -> JiterResult<()> {
        let Some(wanted) = &self.wanted else { return Ok(()) };
        for member in members {
            let (path, value) = (member.path(prefix), &object[member.value.clone()]);
            let need = need(wanted, &path);
            if need == Need::Nothing {
                continue;
            }
            to.push_str(&object[member.start..member.value.start]);
            if need == Need::All || !value.starts_with('{') {
                to.extend([value, ","]);
                continue;
            }
            to.push('{');
            self.write_wanted(value, self::members(value)?.iter(), &path, to)?;
            to.truncate(to.trim_end_matches(',').len());
            to.push_str("},");
        }
        Ok(())
    }
}

/// Returns each event of a record whole, for a caller to whom speed matters less.
pub fn whole_events(record: &[u8], explode: Option<&Field>) -> Result<Vec<String>, Rejection> {
    let (contents, text) = (contents(record)?, |(_, text): (_, Cow<'_, str>)| text.into_owned());
    Ok(match explode {
        Some(path) => Exploder::whole(path).explode(&contents)?.events().map(text).collect(),
        None => contents.events().map(text).collect(),
    })
}

impl Exploded {
    fn push(&mut self, frame: Option<usize>, element: &str) {
        let around = frame.map(|frame| &self.frames[frame]);
        self.whole_bytes += element.len() + around.map_or(0, |frame| frame.whole_bytes);
        self.slim_bytes += element.len() + around.map_or(0, |frame| frame.slim_bytes);
        self.elements.push((frame, element.into()));
    }

    /// Takes the list away from an element that is in one only because its schema has no other way.
    pub fn heed(mut self, headers: &dyn Headers) -> Exploded {
        self.had_list &= self.elements.len() != 1 || headers.last_value(LONE_ELEMENT_HEADER).is_none();
        self
    }

    /// Whether it is one event that came with no list, as a mended dead letter does. If so, returns its element.
    pub fn lone_element(&self) -> Option<&str> {
        self.elements.first().filter(|_| !self.had_list).map(|(_, element)| element.as_str())
    }

    /// Returns the first element that came from the same object as this one.
    pub fn first_sibling(&self, index: u32) -> u32 {
        self.firsts[self.firsts.partition_point(|first| *first <= index) - 1]
    }

    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// Each event's text comes with its index, unless the record had no list.
    pub fn events(&self) -> impl Iterator<Item = (Option<u32>, Cow<'_, str>)> {
        (0..self.elements.len() as u32).map(|index| {
            let width = if self.is_slim { Width::Slim } else { Width::Whole };
            (self.had_list.then_some(index), self.text(index, width).into())
        })
    }

    /// Returns the event for a dead letter or a too-late record. It is whole unless all of those could pass the limit.
    pub fn whole(&self, index: u32) -> String {
        let widths = [(self.whole_bytes, Width::Whole), (self.slim_bytes, Width::Slim)];
        self.text(
            index,
            widths.iter().find(|(bytes, _)| *bytes <= MAX_KEPT_BYTES).map_or(Width::Bare, |fitting| fitting.1),
        )
    }

    fn text(&self, index: u32, width: Width) -> String {
        let (innermost, element) = &self.elements[index as usize];
        let mut text = String::new();
        self.write_before(*innermost, width, &mut text);
        text.push_str(element);
        let frames = std::iter::successors(*innermost, |frame| self.frames[*frame].outer);
        text.extend(frames.map(|frame| if width == Width::Whole { &self.frames[frame].after } else { "}" }));
        text
    }

    fn write_before(&self, frame: Option<usize>, width: Width, to: &mut String) {
        if let Some(frame) = frame.map(|frame| &self.frames[frame]) {
            self.write_before(frame.outer, width, to);
            to.push_str(match width {
                Width::Whole => &frame.before,
                Width::Slim => &frame.slim_before,
                Width::Bare => &frame.bare_before,
            });
        }
    }
}
