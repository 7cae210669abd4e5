//! An Avro schema, as a table of types that refer to each other by their place in it.

mod decode;
mod encode;
mod parse;
mod pick;

use std::collections::HashMap;

pub use pick::Picks;

use super::{Need, path_below};

#[derive(Clone, Debug)]
pub struct Avro {
    types: Vec<Type>,
    root: usize,
}

#[derive(Clone, Debug)]
enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Text,
    /// An integer counts this many ticks a second.
    Time(Clock, i64),
    Date,
    /// There is a size if it is a `fixed`.
    Bytes(Option<u64>, Content),
    /// Each symbol is a JSON string.
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
}

#[derive(Clone, Copy, Debug)]
enum Clock {
    Instant,
    Local,
    TimeOfDay,
}

#[derive(Clone, Copy, Debug)]
enum Content {
    Opaque,
    Decimal {
        scale: i64,
    },
    /// The bytes hold their own scale.
    BigDecimal,
    Uuid,
}

#[derive(Clone, Debug)]
struct Field {
    name: String,
    /// The lead is what goes before the value in JSON. A field that is not wanted has none.
    lead: Option<Box<[u8]>>,
    of_type: usize,
    /// The default is in Avro's own JSON.
    default: Option<String>,
}

impl Avro {
    /// A registry's serializers write such a value with no length in front.
    #[inline]
    pub fn is_plain_bytes(&self) -> bool {
        matches!(self.types[self.root], Type::Bytes(None, Content::Opaque))
    }

    pub fn narrowed(&self, need: &dyn Fn(&str) -> Need) -> Avro {
        let mut narrowed = self.clone();
        narrowed.root = narrowed.narrow(self.root, "", need, &mut HashMap::new());
        narrowed
    }

    /// Adds a copy of the type for the value at `path`.
    fn narrow(
        &mut self,
        place: usize,
        path: &str,
        need: &dyn Fn(&str) -> Need,
        copies: &mut HashMap<(usize, String), usize>,
    ) -> usize {
        if let Some(copy) = copies.get(&(place, path.to_owned())) {
            return *copy;
        }
        let mut copy = self.types[place].clone();
        match &mut copy {
            Type::Union(branches) => branches.iter_mut().for_each(|one| *one = self.narrow(*one, path, need, copies)),
            Type::Record(fields) => {
                for field in fields {
                    let path = path_below(path, &field.name);
                    match need(&path) {
                        Need::Nothing => field.lead = None,
                        Need::Part => field.of_type = self.narrow(field.of_type, &path, need, copies),
                        Need::All => {}
                    }
                }
            }
            _ => return place,
        }
        copies.insert((place, path.to_owned()), self.types.len());
        self.types.push(copy);
        self.types.len() - 1
    }
}
