//! Why an event is a dead letter.

use jiter::{JiterError, JiterErrorType, JsonErrorType};

/// Why an event cannot be used, and what would mend it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    pub reason: DeadLetterReason,
    pub message: String,
}

/// The kinds by which dead letters are counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeadLetterReason {
    NotJson,
    UnknownSchema,
    SchemaMismatch,
    TooLarge,
    MissingTime,
    UnreadableTime,
    FutureTime,
    Unstorable,
    Strict,
}

impl DeadLetterReason {
    pub const ALL: [DeadLetterReason; 9] = [
        DeadLetterReason::NotJson,
        DeadLetterReason::UnknownSchema,
        DeadLetterReason::SchemaMismatch,
        DeadLetterReason::TooLarge,
        DeadLetterReason::MissingTime,
        DeadLetterReason::UnreadableTime,
        DeadLetterReason::FutureTime,
        DeadLetterReason::Unstorable,
        DeadLetterReason::Strict,
    ];

    pub fn name(self) -> &'static str {
        match self {
            DeadLetterReason::NotJson => "not_json",
            DeadLetterReason::UnknownSchema => "unknown_schema",
            DeadLetterReason::SchemaMismatch => "schema_mismatch",
            DeadLetterReason::TooLarge => "too_large",
            DeadLetterReason::MissingTime => "missing_time",
            DeadLetterReason::UnreadableTime => "unreadable_time",
            DeadLetterReason::FutureTime => "future_time",
            DeadLetterReason::Unstorable => "unstorable",
            DeadLetterReason::Strict => "strict",
        }
    }

    #[cold]
    pub fn because(self, message: impl Into<String>) -> Rejection {
        Rejection { reason: self, message: message.into() }
    }
}

impl Rejection {
    pub(super) fn of_syntax(error: &JiterError, text: &str) -> Rejection {
        let fault = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                return DeadLetterReason::TooLarge
                    .because("the event nests deeper than the limit of 200 levels; flatten it");
            }
            JiterErrorType::JsonError(JsonErrorType::TrailingCharacters) => "more follows its end, from",
            _ if error.index >= text.len() => "it is cut short at",
            _ => "it goes wrong at",
        };
        let there = super::Json(&text[text.floor_char_boundary(error.index)..]).excerpt();
        let there = if there.is_empty() { there } else { format!(" ({there})") };
        DeadLetterReason::NotJson.because(format!(
            "the event is not valid JSON: {fault} byte {}{there}; send one object a record, or a line",
            error.index + 1
        ))
    }
}
