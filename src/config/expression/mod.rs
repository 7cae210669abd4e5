//! SQL's scalar expressions, parsed and checked. `event/expression/` evaluates them.

mod check;
mod lexer;
mod operation;
mod parser;
mod portable;

use std::fmt;

use jiff::tz::TimeZone;
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

pub use operation::Operation;
pub use portable::PortableExpression;

use super::{Field, TimeFormat};

const MAX_BYTES: usize = 64 << 10;
const QUOTED_CHARS: usize = 24;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Expression {
    Null,
    Boolean(bool),
    /// The number is kept as it was written, so that no digit is lost.
    Number(String),
    Text(String),
    Field(Field),
    Call(Operation, Vec<Expression>),

    // The checks turn an operand in quotes into one of these, where its operation needs that.
    Pattern(String, Regex),
    Format(Box<TimeFormat>),
    Zone(String, TimeZone),
}

/// A mistake has the byte of the expression at which it stands, and its cause.
struct Mistake(usize, String);

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Expression, String> {
        if text.len() > MAX_BYTES {
            return Err("the expression is longer than 64 KiB; split it into computed fields".into());
        }
        parser::parse(&text).map_err(|Mistake(at, cause)| {
            let found: String = text[at..].trim_end().chars().take(QUOTED_CHARS).collect();
            if found.is_empty() {
                return format!("at the end of the expression: {cause}");
            }
            format!("at character {} of the expression, {found:?}: {cause}", text[..at].chars().count() + 1)
        })
    }
}

impl Expression {
    pub fn condition(text: String) -> Result<Expression, String> {
        let expression = Expression::try_from(text)?;
        check::ensure_condition(&expression)?;
        Ok(expression)
    }

    /// Returns the fields that it reads, from left to right.
    pub fn fields(&self) -> Vec<&Field> {
        match self {
            Expression::Field(field) => vec![field],
            Expression::Call(_, operands) => operands.iter().flat_map(Expression::fields).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it reads something that only a Kafka record has.
    pub fn reads_record(&self) -> bool {
        use Operation::{Header, RecordKey, RecordTime, Topic};
        let Expression::Call(operation, operands) = self else { return false };
        matches!(operation, Header | RecordKey | RecordTime | Topic) || operands.iter().any(Expression::reads_record)
    }

    /// Returns the same expression, with each field inside `parent`.
    pub fn inside(&self, parent: &Field) -> Expression {
        match self {
            Expression::Field(field) => Expression::Field(field.inside(Some(parent))),
            Expression::Call(operation, operands) => {
                Expression::Call(*operation, operands.iter().map(|operand| operand.inside(parent)).collect())
            }
            other => other.clone(),
        }
    }
}

/// Stored definitions hold this spelling, so it must not change. Spacing, comments and the case of keywords are not in it.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expression::Null => f.write_str("null"),
            Expression::Boolean(flag) => write!(f, "{flag}"),
            Expression::Number(number) => f.write_str(number),
            Expression::Text(text) | Expression::Pattern(text, _) | Expression::Zone(text, _) => {
                write!(f, "'{}'", text.replace('\'', "''"))
            }
            Expression::Format(format) => Expression::Text(format.as_written.clone()).fmt(f),
            Expression::Field(field) => write!(f, "`{}`", field.path().replace('`', "``")),
            Expression::Call(operation, operands) => {
                let operands: Vec<String> = operands.iter().map(Expression::to_string).collect();
                write!(f, "{}({})", operation.name(), operands.join(", "))
            }
        }
    }
}

impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}
