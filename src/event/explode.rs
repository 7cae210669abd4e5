//! `explode`: unnests each list along a path, so that one record gives an event for each element.
//!
//! Every event repeats what surrounds its element. So that this does not cost the square of the record's size, an event
//! has a slim text too, whose surroundings hold only the fields that the configuration names.

use std::borrow::Cow;
use std::ops::Range;

use jiter::{Jiter, JiterResult};

use super::shape::{MAX_ELEMENTS, decoded, elements, too_large};
use super::{Contents, DeadLetterReason, FieldExtractor, MAX_EVENT_BYTES, Rejection, contents, mend};
use crate::config::Field;

/// The most that the events of one record may take together.
const MAX_EXPLODED_BYTES: usize = 64 << 20;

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
    had_list: bool,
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
        let paths =
            extractor.expected().iter().filter_map(|slot| Field::try_from(extractor.path(*slot).to_owned()).ok());
        Exploder { path: path.clone(), wanted: Some(paths.collect()) }
    }

    pub fn explode(&self, contents: &Contents<'_>) -> Result<Exploded, Rejection> {
        let mut exploded = Exploded { is_slim: self.wanted.is_some(), ..Exploded::default() };
        for (index, text) in contents.events() {
            if text.len() > MAX_EVENT_BYTES {
                return Err(too_large());
            }
            exploded.had_list |= index.is_some();
            if text.starts_with('{') {
                let unnested = self.unnest(&mend::lone_surrogates(&text), 0, None, &mut exploded);
                unnested.map_err(|error| Rejection::of_syntax(&error, &text))?;
            } else {
                // The extractor will say what is wrong with it.
                exploded.push(None, &text);
            }
        }
        let excess = if exploded.elements.len() > MAX_ELEMENTS {
            format!("{MAX_ELEMENTS} events")
        } else if (if exploded.is_slim { exploded.slim_bytes } else { exploded.whole_bytes }) > MAX_EXPLODED_BYTES {
            format!("{} MiB of events", MAX_EXPLODED_BYTES >> 20)
        } else {
            return Ok(exploded);
        };
        Err(DeadLetterReason::TooLarge
            .because(format!("the record explodes into more than the limit of {excess}; split it")))
    }

    /// `value` is what lies at the first `passed` bytes of the path.
    fn unnest(&self, value: &str, passed: usize, frame: Option<usize>, to: &mut Exploded) -> JiterResult<()> {
        let is_at_end = passed == self.path.path().len();
        // A string holds JSON only if it is valid. At the path's end it is the element, unless it holds a list.
        let inner = Some(decoded(value.into())).filter(|inner| {
            inner.len() != value.len() && if is_at_end { elements(inner).is_ok() } else { is_valid(inner) }
        });
        let value = inner.as_deref().unwrap_or(value);
        if value.starts_with('[') {
            to.had_list = true;
            for element in elements(value)? {
                if to.elements.len() <= MAX_ELEMENTS {
                    self.unnest(&value[element], passed, frame, to)?;
                }
            }
        } else if is_at_end {
            to.push(frame, value);
        } else if value.starts_with('{') {
            let (members, prefix) = (members(value)?, &self.path.path()[..passed]);
            let Some(next) = members.iter().rfind(|member| self.path.is_within(&member.path(prefix))) else {
                return Ok(());
            };
            let inside = &value[next.value.clone()];
            if inside == "null" {
                return Ok(());
            }
            let mut slim_before = String::from("{");
            self.write_wanted(
                value,
                members.iter().filter(|member| member.name != next.name),
                prefix,
                &mut slim_before,
            )?;
            slim_before.push_str(&value[next.start..next.value.start]);
            let outer = frame.map(|outer| &to.frames[outer]);
            to.frames.push(Frame {
                outer: frame,
                before: value[..next.value.start].into(),
                after: value[next.value.end..].into(),
                whole_bytes: outer.map_or(0, |outer| outer.whole_bytes) + value.len() - inside.len(),
                slim_bytes: outer.map_or(0, |outer| outer.slim_bytes) + slim_before.len() + 1,
                slim_before,
            });
            self.unnest(inside, next.path(prefix).len(), Some(to.frames.len() - 1), to)?;
        }
        Ok(())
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
            let is_all_wanted = wanted.iter().any(|field| field.holds(&path));
            if !is_all_wanted && !wanted.iter().any(|field| field.is_within(&path)) {
                continue;
            }
            to.push_str(&object[member.start..member.value.start]);
            if is_all_wanted || !value.starts_with('{') {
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

    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// Each event's text comes with its index, unless the record had no list. The first is never slim, so that a misspelt
    /// field can be compared with all that the events have.
    pub fn events(&self) -> impl Iterator<Item = (Option<u32>, Cow<'_, str>)> {
        (0..self.elements.len() as u32)
            .map(|index| (Some(index).filter(|_| self.had_list), self.text(index, self.is_slim && index > 0).into()))
    }

    /// Returns the event for a dead letter or a too-late record. It is slim only if whole ones would pass the limit.
    pub fn whole(&self, index: u32) -> String {
        self.text(index, self.whole_bytes > MAX_EXPLODED_BYTES)
    }

    fn text(&self, index: u32, is_slim: bool) -> String {
        let (innermost, element) = &self.elements[index as usize];
        let mut text = String::new();
        self.write_before(*innermost, is_slim, &mut text);
        text.push_str(element);
        let frames = std::iter::successors(*innermost, |frame| self.frames[*frame].outer);
        text.extend(frames.map(|frame| if is_slim { "}" } else { &self.frames[frame].after }));
        text
    }

    fn write_before(&self, frame: Option<usize>, is_slim: bool, to: &mut String) {
        if let Some(frame) = frame.map(|frame| &self.frames[frame]) {
            self.write_before(frame.outer, is_slim, to);
            to.push_str(if is_slim { &frame.slim_before } else { &frame.before });
        }
    }
}

struct Member {
    name: String,
    /// The member starts with the quote before its name.
    start: usize,
    value: Range<usize>,
}

impl Member {
    fn path(&self, prefix: &str) -> String {
        if prefix.is_empty() { self.name.clone() } else { [prefix, ".", &self.name].concat() }
    }
}

fn members(object: &str) -> JiterResult<Vec<Member>> {
    let (mut json, mut members) = (Jiter::new(object.as_bytes()).with_allow_inf_nan(), Vec::<Member>::new());
    let mut next = json.next_object()?.map(str::to_owned);
    while let Some(name) = next {
        let after_last = members.last().map_or(0, |last| last.value.end);
        let (first, from) = (json.peek()?, json.current_index());
        json.known_skip(first)?;
        let start = after_last + object[after_last..].find('"').expect("a name has quotes");
        members.push(Member { name, start, value: from..json.current_index() });
        next = json.next_key()?.map(str::to_owned);
    }
    json.finish().map(|()| members)
}

fn is_valid(text: &str) -> bool {
    let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    json.next_skip().and_then(|()| json.finish()).is_ok()
}
