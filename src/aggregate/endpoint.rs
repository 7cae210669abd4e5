//! What `first` and `last` keep: a value with its event's time.

use serde::{Deserialize, Serialize};

use super::{Operand, write_number};
use crate::event::{Json, Number, write_json_string};
use crate::time::Time;

/// Of two at one time, the lesser value comes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint(Time, Scalar);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Scalar {
    Flag(bool),
    Number(Number),
    Text(Box<str>),
}

impl Operand {
    /// A string that is spelt as a JSON number is that number. A code such as `"007"` is not, and stays text.
    #[inline]
    pub fn scalar(value: Json<'_>) -> Result<Operand, String> {
        if value.is_number() {
            return value.number().map(Operand::Number);
        }
        let text = value.name()?;
        Ok(match &*text {
            "true" => Operand::Flag(true),
            "false" => Operand::Flag(false),
            digits
                if Json(digits).is_spelt_as_number()
                    && let Ok(number) = Number::parse(digits) =>
            {
                Operand::Number(number)
            }
            _ => Operand::Text(text.as_ref().into()),
        })
    }
}

impl Endpoint {
    /// Returns by how many bytes it has grown.
    #[inline]
    pub fn keep_first(first: &mut Option<Endpoint>, time: Time, operand: &Operand) -> usize {
        if first.as_ref().is_some_and(|known| known.0 < time) {
            return 0;
        }
        Endpoint::replace(first, Endpoint::new(time, operand), Ord::min)
    }

    #[inline]
    pub fn keep_last(last: &mut Option<Endpoint>, time: Time, operand: &Operand) -> usize {
        if last.as_ref().is_some_and(|known| known.0 > time) {
            return 0;
        }
        Endpoint::replace(last, Endpoint::new(time, operand), Ord::max)
    }

    #[inline]
    pub fn replace(kept: &mut Option<Endpoint>, other: Endpoint, choose: fn(Endpoint, Endpoint) -> Endpoint) -> usize {
        let before = kept.as_ref().map_or(0, Endpoint::heap_bytes);
        let chosen = match kept.take() {
            Some(known) => choose(known, other),
            None => other,
        };
        kept.insert(chosen).heap_bytes().saturating_sub(before)
    }

    #[inline]
    fn new(time: Time, operand: &Operand) -> Endpoint {
        match operand {
            Operand::Flag(flag) => Endpoint(time, Scalar::Flag(*flag)),
            Operand::Number(number) => Endpoint(time, Scalar::Number(*number)),
            Operand::Text(text) => Endpoint(time, Scalar::Text(text.as_str().into())),
            _ => unreachable!("an operand is read for its own function"),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        if let Scalar::Text(text) = &self.1 { text.len() } else { 0 }
    }

    pub fn write(endpoint: Option<&Endpoint>, to: &mut String) {
        match endpoint.map(|endpoint| &endpoint.1) {
            None => write_number(None, to),
            Some(Scalar::Flag(flag)) => to.push_str(if *flag { "true" } else { "false" }),
            Some(Scalar::Number(number)) => write_number(Some(*number), to),
            Some(Scalar::Text(text)) => write_json_string(text, to),
        }
    }
}
