//! An expression that travels to the publishers with its window's rules.

use serde::{Deserialize, Serialize, Serializer};

use super::{Expression, Operation};
use crate::config::{Field, Value};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PortableExpression {
    pub text: String,
    pub expression: Expression,
}

impl TryFrom<String> for PortableExpression {
    type Error = String;

    fn try_from(text: String) -> Result<PortableExpression, String> {
        Ok(PortableExpression { expression: text.clone().try_into()?, text })
    }
}

impl PartialEq for PortableExpression {
    fn eq(&self, other: &PortableExpression) -> bool {
        self.text == other.text
    }
}

/// A definition has the spelling that ignores spacing. A message has the text, which can be parsed again.
impl Serialize for PortableExpression {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { self.expression.serialize(to) } else { self.text.serialize(to) }
    }
}

impl PortableExpression {
    pub fn ensure_condition(&self) -> Result<(), String> {
        super::check::ensure_condition(&self.expression)
    }

    /// `which` says what the `values` are, as in "the values above it".
    pub fn ensure_reads_only(&self, values: &[(&str, &Value)], which: &str) -> Result<(), String> {
        if self.expression.reads_record() {
            return Err(format!("this can read only {which}, and not a record; make a value of what it needs"));
        }
        let is_list = |field: &&Field| {
            values.iter().any(|(name, value)| *name == field.path() && value.function.top_items().is_some())
        };
        if let Some(list) = plain_operands(&self.expression).into_iter().find(is_list) {
            return Err(format!("`{0}` is a list; name a part of it, as in {0}[0].item", list.path()));
        }
        let mut fields = self.expression.fields().into_iter();
        let Some(unknown) = fields.find(|field| !values.iter().any(|(name, _)| field.is_within(name))) else {
            return Ok(());
        };
        let known = if values.is_empty() {
            "none".into()
        } else {
            crate::config::names::list(values.iter().map(|(name, _)| name))
        };
        Err(format!("`{}` is not among {which}, which are {known}; name one of those, or add it", unknown.path()))
    }
}

/// Returns the fields that are compared or calculated with.
fn plain_operands(expression: &Expression) -> Vec<&Field> {
    use Operation::{Add, Between, Divide, Eq, Gt, Gte, In, Lt, Lte, Multiply, Ne, Remainder, Subtract};
    let Expression::Call(operation, operands) = expression else { return Vec::new() };
    let is_plain = matches!(
        operation,
        Eq | Ne | Lt | Lte | Gt | Gte | Between | In | Add | Subtract | Multiply | Divide | Remainder
    );
    let fields = operands.iter().flat_map(|operand| match operand {
        Expression::Field(field) if is_plain => vec![field],
        _ => plain_operands(operand),
    });
    fields.collect()
}
