//! What an expression gives, unless it gives NULL. A conversion fails with a clause, as those of [`Json`] do.

use std::borrow::Cow;

use super::numeric::Numeric;
use crate::event::{Json, Number, write_json_string};
use crate::time::Time;

#[derive(Clone)]
pub enum Value<'a> {
    Boolean(bool),
    Number(Numeric),
    Text(Cow<'a, str>),
    Time(Time),
    /// A number, list or object stays as the event wrote it until something needs more.
    Written(Json<'a>),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn of(json: Json<'a>) -> Option<Value<'a>> {
        match json.0.as_bytes()[0] {
            b'n' => None,
            b't' => Some(Value::Boolean(true)),
            b'f' => Some(Value::Boolean(false)),
            b'"' => json.text().ok().map(Value::Text),
            _ => Some(Value::Written(json)),
        }
    }

    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Text(text) => Value::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    #[inline]
    pub fn is_number(&self) -> bool {
        matches!(self, Value::Number(_)) || matches!(self, Value::Written(json) if json.is_number())
    }

    #[inline]
    pub fn number(&self) -> Result<Numeric, String> {
        match self {
            Value::Number(number) => Ok(*number),
            Value::Text(text) => Numeric::parse(text.trim_ascii()),
            Value::Written(json) => Numeric::parse(json.0),
            Value::Boolean(_) => Err("which is not a number; CAST it AS INTEGER".into()),
            Value::Time(_) => Err(format!("{}, or use epoch_ms", Number::NOT_A_NUMBER)),
        }
    }

    pub fn boolean(&self) -> Result<bool, String> {
        match self {
            Value::Boolean(flag) => Ok(*flag),
            Value::Text(text) if text.eq_ignore_ascii_case("true") => Ok(true),
            Value::Text(text) if text.eq_ignore_ascii_case("false") => Ok(false),
            _ => Err("which is neither true nor false; compare it with something".into()),
        }
    }

    /// A number, a boolean or a time gives its spelling. A list or an object is handed back.
    #[inline]
    pub fn into_text(self) -> Result<Cow<'a, str>, (Value<'a>, String)> {
        match self {
            Value::Text(text) => Ok(text),
            Value::Boolean(flag) => Ok(if flag { "true" } else { "false" }.into()),
            Value::Number(number) => Ok(number.to_string().into()),
            Value::Time(time) => Ok(time.to_string().into()),
            Value::Written(json) => json.text().map_err(|cause| (self, cause)),
        }
    }

    #[inline]
    pub fn write_json(&self, to: &mut String) {
        match self {
            Value::Boolean(flag) => to.push_str(if *flag { "true" } else { "false" }),
            Value::Number(number) => number.write(to),
            Value::Text(text) => write_json_string(text, to),
            Value::Time(time) => write_json_string(&time.to_string(), to),
            Value::Written(json) => to.push_str(json.0),
        }
    }
}
