//! Why an event is a dead letter.

use jiter::{JiterError, JiterErrorType, JsonErrorType};

/// Why an event cannot be used, and what would mend it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Flaw {
    pub reason: Reason,
    pub message: String,
}

/// The kinds by which dead letters are counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    NotJson,
    TooLarge,
    MissingTime,
    UnreadableTime,
    FutureTime,
    Unstorable,
    Strict,
}

impl Reason {
    pub const ALL: [Reason; 7] = [
        Reason::NotJson,
        Reason::TooLarge,
        Reason::MissingTime,
        Reason::UnreadableTime,
        Reason::FutureTime,
        Reason::Unstorable,
        Reason::Strict,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Reason::NotJson => "not_json",
            Reason::TooLarge => "too_large",
            Reason::MissingTime => "missing_time",
            Reason::UnreadableTime => "unreadable_time",
            Reason::FutureTime => "future_time",
            Reason::Unstorable => "unstorable",
            Reason::Strict => "strict",
        }
    }

    #[cold]
    pub fn because(self, message: impl Into<String>) -> Flaw {
        Flaw { reason: self, message: message.into() }
    }
}

impl Flaw {
    pub(super) fn of_syntax(error: &JiterError, text: &str) -> Flaw {
        let fault = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                return Reason::TooLarge.because("the event nests deeper than the limit of 200 levels; flatten it");
            }
            JiterErrorType::JsonError(JsonErrorType::TrailingCharacters) => "more follows its end, from",
            _ if error.index >= text.len() => "it is cut short at",
            _ => "it goes wrong at",
        };
        let there = super::Json(&text[text.floor_char_boundary(error.index)..]).excerpt();
        let there = if there.is_empty() { there } else { format!(" ({there})") };
        Reason::NotJson.because(format!(
            "the event is not valid JSON: {fault} byte {}{there}; send one object a record, or a line",
            error.index + 1
        ))
    }
}
