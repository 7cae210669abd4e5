//! The operators and functions that an expression can use.

use std::ops::RangeInclusive;

use serde::Serialize;

/// A variant's name, in snake case, is part of stored definitions. For a function it is also what users write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    And,
    Or,
    Not,
    IsNull,
    IsDistinct,
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
    Between,
    In,
    Like,
    Ilike,
    /// The operands are each condition with its result, and last the `ELSE`.
    Case,
    /// The operands are the subject, each candidate with its result, and last the `ELSE`.
    CaseOf,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// This is `||`, which unlike `concat` gives NULL for a NULL.
    Join,
    ToText,
    ToInteger,
    ToDouble,

    Coalesce,
    Nullif,
    Least,
    Greatest,
    Abs,
    Round,
    Floor,
    Ceil,
    DecimalFromBase64,
    Lower,
    Upper,
    Trim,
    Length,
    Substr,
    Replace,
    SplitPart,
    StartsWith,
    Concat,
    RegexpLike,
    RegexpExtract,
    RegexpReplace,
    UrlHost,
    UrlPath,
    UrlQuery,
    ParseTime,
    FormatTime,
    EpochMs,
    Contains,
    Attribute,
    RecordKey,
    Header,
    Topic,
    RecordTime,
}

/// Each function has its parameters, as an error shows them.
const FUNCTIONS: [(Operation, &str); 33] = [
    (Operation::Coalesce, "value, ..."),
    (Operation::Nullif, "value, other"),
    (Operation::Least, "value, ..."),
    (Operation::Greatest, "value, ..."),
    (Operation::Abs, "number"),
    (Operation::Round, "number [, places]"),
    (Operation::Floor, "number"),
    (Operation::Ceil, "number"),
    (Operation::DecimalFromBase64, "text, scale"),
    (Operation::Lower, "text"),
    (Operation::Upper, "text"),
    (Operation::Trim, "text"),
    (Operation::Length, "value"),
    (Operation::Substr, "text, from [, count]"),
    (Operation::Replace, "text, from, to"),
    (Operation::SplitPart, "text, separator, number"),
    (Operation::StartsWith, "text, start"),
    (Operation::Concat, "value, ..."),
    (Operation::RegexpLike, "text, pattern [, flags]"),
    (Operation::RegexpExtract, "text, pattern, group"),
    (Operation::RegexpReplace, "text, pattern, with [, flags]"),
    (Operation::UrlHost, "url"),
    (Operation::UrlPath, "url"),
    (Operation::UrlQuery, "url, name"),
    (Operation::ParseTime, "text, format [, zone]"),
    (Operation::FormatTime, "time, format [, zone]"),
    (Operation::EpochMs, "time"),
    (Operation::Contains, "list, value"),
    (Operation::Attribute, "list, name"),
    (Operation::RecordKey, ""),
    (Operation::Header, "name"),
    (Operation::Topic, ""),
    (Operation::RecordTime, ""),
];

impl Operation {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().expect("a variant is a string").to_owned()
    }

    pub(super) fn function(written: &str) -> Result<Operation, String> {
        let wanted = written.to_lowercase();
        let likeness = |operation: &Operation| strsim::jaro_winkler(&wanted, &operation.name());
        let all = FUNCTIONS.iter().map(|(operation, _)| *operation);
        let nearest = all.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("there are functions");
        if nearest.name() != wanted {
            return Err(format!("there is no function `{written}`; did you mean `{}`?", nearest.name()));
        }
        Ok(nearest)
    }

    pub(super) fn ensure_takes(self, count: usize) -> Result<(), String> {
        match FUNCTIONS.iter().find(|(operation, _)| *operation == self) {
            Some((_, parameters)) if !counts_of(parameters).contains(&count) => {
                Err(format!("the function is called as {}({parameters})", self.name()))
            }
            _ => Ok(()),
        }
    }
}

fn counts_of(parameters: &str) -> RangeInclusive<usize> {
    let most = parameters.split_terminator(',').count();
    if parameters.ends_with("...") { 1..=usize::MAX } else { most - parameters.matches('[').count()..=most }
}
