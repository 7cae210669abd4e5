//! `where`: an expression, or a table of conditions that an event must all meet.

use std::collections::BTreeMap;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};

use super::source::Form;
use super::{Expression, Field};

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Filter {
    Table(Vec<(Field, Condition)>),
    Expression(Expression),
}

impl Default for Filter {
    fn default() -> Filter {
        Filter::Table(Vec::new())
    }
}

impl Filter {
    pub fn fields(&self) -> Vec<&Field> {
        match self {
            Filter::Table(conditions) => conditions.iter().map(|(field, _)| field).collect(),
            Filter::Expression(expression) => expression.fields(),
        }
    }

    pub fn reads_record(&self) -> bool {
        matches!(self, Filter::Expression(expression) if expression.reads_record())
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    In(Vec<Literal>),
    Not(Literal),
    Compare(Comparison, Literal),
    Exists(bool),
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Gt,
    Gte,
    Lt,
    Lte,
}

/// A boolean is held as its spelling, as it is in a key.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Literal {
    Text(String),
    Integer(i64),
    Float(f64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operators {
    eq: Option<Literal>,
    ne: Option<Literal>,
    gt: Option<Literal>,
    gte: Option<Literal>,
    lt: Option<Literal>,
    lte: Option<Literal>,
    r#in: Option<Vec<Literal>>,
    exists: Option<bool>,
}

impl<Long> Form<Long> {
    fn literal(self) -> Result<Literal, Option<Long>> {
        match self {
            Form::Text(text) => Ok(Literal::Text(text)),
            Form::Integer(number) => Ok(Literal::Integer(number)),
            Form::Float(number) if number.is_finite() => Ok(Literal::Float(number)),
            Form::Float(_) => Err(None),
            Form::Boolean(flag) => Ok(Literal::Text(flag.to_string())),
            Form::Long(long) => Err(Some(long)),
        }
    }
}

const NOT_A_LITERAL: &str = "expected a string, a finite number or a boolean";

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Literal, D::Error> {
        Form::<IgnoredAny>::deserialize(from)?.literal().map_err(|_| D::Error::custom(NOT_A_LITERAL))
    }
}

impl Operators {
    fn conditions(self) -> Vec<Condition> {
        use Comparison::{Gt, Gte, Lt, Lte};
        let compared = [(Gt, self.gt), (Gte, self.gte), (Lt, self.lt), (Lte, self.lte)]
            .map(|(comparison, bound)| bound.map(|bound| Condition::Compare(comparison, bound)));
        let others = [
            self.eq.map(|one| Condition::In(vec![one])),
            self.r#in.map(Condition::In),
            self.ne.map(Condition::Not),
            self.exists.map(Condition::Exists),
        ];
        others.into_iter().chain(compared).flatten().collect()
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Filter, D::Error> {
        let table = match Form::<BTreeMap<String, Form<Operators>>>::deserialize(from)? {
            Form::Long(table) => table,
            Form::Text(text) => return Expression::condition(text).map(Filter::Expression).map_err(D::Error::custom),
            _ => return Err(D::Error::custom("expected an expression in quotes, or a table of conditions")),
        };
        let mut filter = Vec::new();
        // The conditions are sorted, so that their order in the file is no part of a definition.
        for (path, form) in table {
            let conditions = match form.literal() {
                Ok(one) => vec![Condition::In(vec![one])],
                Err(operators) => operators.ok_or_else(|| D::Error::custom(NOT_A_LITERAL))?.conditions(),
            };
            if conditions.is_empty() {
                return Err(D::Error::custom(format!(
                    "{path:?} has no condition; give a value, or such as {{ gte = 500 }}"
                )));
            }
            let field = Field::try_from(path).map_err(D::Error::custom)?;
            filter.extend(conditions.into_iter().map(|condition| (field.clone(), condition)));
        }
        Ok(Filter::Table(filter))
    }
}
