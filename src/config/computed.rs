//! `[stream.*.fields]`: fields that expressions compute from the event.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::{Expression, Field};

/// The fields are in the file's order, since each can use those above it.
#[derive(Clone, Debug, Default)]
pub struct ComputedFields(pub Vec<(Field, Expression)>);

impl<'de> Deserialize<'de> for ComputedFields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<ComputedFields, D::Error> {
        let mut fields = Vec::from_iter(BTreeMap::<String, Spanned<Expression>>::deserialize(from)?);
        fields.sort_by_key(|(_, expression)| expression.span().start);
        let named = fields.into_iter().map(|(name, expression)| Ok((name.try_into()?, expression.into_inner())));
        named.collect::<Result<_, String>>().map(ComputedFields).map_err(D::Error::custom)
    }
}

impl ComputedFields {
    /// Returns those that the `wanted` fields rest on, directly or through others.
    pub fn behind<'a>(&'a self, wanted: impl IntoIterator<Item = &'a Field>) -> ComputedFields {
        let (mut wanted, mut behind) = (Vec::from_iter(wanted), Vec::new());
        for (name, expression) in self.0.iter().rev() {
            if wanted.extract_if(.., |field| field.is_within(name.path())).count() > 0 {
                wanted.extend(expression.fields());
                behind.push((name.clone(), expression.clone()));
            }
        }
        behind.reverse();
        ComputedFields(behind)
    }

    /// Returns their part of a definition, which is null if there are none.
    pub fn definition(&self) -> serde_json::Value {
        // Order matters only where a field is hidden after its use, so each names the computed fields that it sees.
        let described = self.0.iter().enumerate().map(|(place, (name, expression))| {
            let above = ComputedFields(self.0[..place].to_vec()).behind(expression.fields());
            let mut uses: Vec<&str> = above.0.iter().map(|(name, _)| name.path()).collect();
            uses.sort_unstable();
            let uses = if uses.is_empty() { String::new() } else { format!(" after {}", uses.join(", ")) };
            (name.path(), format!("{expression}{uses}"))
        });
        serde_json::json!(Some(described.collect::<BTreeMap<_, _>>()).filter(|fields| !fields.is_empty()))
    }

    pub fn reads_record(&self) -> bool {
        self.0.iter().any(|(_, expression)| expression.reads_record())
    }
}
