//! A Protobuf file, as a table of messages that refer to each other by their place in it.

mod builtin;
mod compile;
mod decode;
mod encode;
mod pick;
mod well_known;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use prost::encoding::WireType;

pub use pick::Picks;

use super::{Need, path_below};
use well_known::WellKnown;

#[derive(Clone, Debug)]
pub struct Protobuf {
    messages: Vec<Message>,
    /// These are the file's own messages, in the order in which message indexes count them.
    declared: Vec<Declared>,
    /// Records that name no message hold the one at these indexes, which is at this place.
    chosen: (Vec<usize>, usize),
}

#[derive(Clone, Debug)]
struct Declared {
    place: usize,
    nested: Vec<Declared>,
}

#[derive(Clone, Debug, Default)]
struct Message {
    full_name: String,
    /// The fields are in the order of their numbers.
    fields: Vec<Field>,
    well_known: Option<WellKnown>,
    is_map_entry: bool,
}

#[derive(Clone, Debug)]
struct Field {
    number: u32,
    name: String,
    json_name: String,
    /// The lead is what goes before the value in JSON. A field that is not wanted has none.
    lead: Option<Box<[u8]>>,
    kind: Kind,
    wire_type: WireType,
    label: Label,
    /// The members of one `oneof` have the same number here.
    oneof: Option<usize>,
}

#[derive(Clone, Debug)]
enum Kind {
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Float,
    Double,
    Boolean,
    Text,
    Bytes,
    /// Each number comes with its JSON, and they are in order.
    Enum(Arc<[(i32, String)]>),
    Message(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Label {
    /// The field has its type's default when it is not on the wire.
    Implicit,
    Optional,
    List {
        is_packed: bool,
    },
    Map,
}

impl Message {
    /// Fields mostly come in order, so `guess` is tried first.
    #[inline(always)]
    fn place_of(&self, number: u32, guess: usize) -> Option<usize> {
        match self.fields.get(guess) {
            Some(field) if field.number == number => Some(guess),
            _ => self.fields.binary_search_by_key(&number, |field| field.number).ok(),
        }
    }
}

impl Protobuf {
    pub fn choose(&mut self, name: Option<&str>) -> Result<(), String> {
        let mut all = Vec::new();
        self.list(&self.declared, &[], &mut all);
        let names = |all: &[(Vec<usize>, usize)]| {
            all.iter().map(|(_, place)| format!("{:?}", self.messages[*place].full_name)).collect::<Vec<_>>().join(", ")
        };
        let Some(name) = name.map(|name| name.trim_start_matches('.')) else {
            return match self.declared.len() {
                1 => Ok(()),
                _ => Err(format!("it has several messages; set `message` to one of {}", names(&all))),
            };
        };
        let ending = format!(".{name}");
        let find = |is_it: &dyn Fn(&str) -> bool| -> Vec<_> {
            all.iter().filter(|(_, place)| is_it(&self.messages[*place].full_name)).collect()
        };
        match (&find(&|full| full == name)[..], &find(&|full| full.ends_with(&ending))[..]) {
            ([one], _) | ([], [one]) => self.chosen = (*one).clone(),
            _ => return Err(format!("it has no one message {name:?}; set `message` to one of {}", names(&all))),
        }
        Ok(())
    }

    fn list(&self, declared: &[Declared], above: &[usize], to: &mut Vec<(Vec<usize>, usize)>) {
        for (index, one) in declared.iter().enumerate().filter(|(_, one)| !self.messages[one.place].is_map_entry) {
            let indexes = [above, &[index]].concat();
            to.push((indexes.clone(), one.place));
            self.list(&one.nested, &indexes, to);
        }
    }

    pub fn narrowed(&self, need: &dyn Fn(&str) -> Need) -> Protobuf {
        let mut narrower = Narrower { messages: self.messages.clone(), need, copies: HashMap::new() };
        let (declared, chosen) = (narrower.declared(&self.declared), narrower.narrow(self.chosen.1, ""));
        Protobuf { messages: narrower.messages, declared, chosen: (self.chosen.0.clone(), chosen) }
    }
}

struct Narrower<'a> {
    messages: Vec<Message>,
    need: &'a dyn Fn(&str) -> Need,
    copies: HashMap<(usize, String), usize>,
}

impl Narrower<'_> {
    fn declared(&mut self, declared: &[Declared]) -> Vec<Declared> {
        let narrow =
            |one: &Declared| Declared { place: self.narrow(one.place, ""), nested: self.declared(&one.nested) };
        declared.iter().map(narrow).collect()
    }

    /// Adds a copy of the message for the value at `path`.
    fn narrow(&mut self, place: usize, path: &str) -> usize {
        if self.messages[place].well_known.is_some() {
            return place;
        }
        if let Some(copy) = self.copies.get(&(place, path.to_owned())) {
            return *copy;
        }
        let mut copy = self.messages[place].clone();
        for field in &mut copy.fields {
            let path = path_below(path, &field.name);
            match ((self.need)(&path), &mut field.kind, field.label) {
                (Need::Nothing, ..) => field.lead = None,
                (Need::Part, Kind::Message(inner), Label::Optional) => *inner = self.narrow(*inner, &path),
                _ => {}
            }
        }
        self.copies.insert((place, path.to_owned()), self.messages.len());
        self.messages.push(copy);
        self.messages.len() - 1
    }
}
