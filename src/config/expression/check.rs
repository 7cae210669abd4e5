//! Finds what is wrong with a call whatever the event is, and prepares its patterns, formats and zones.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use regex::RegexBuilder;

use super::{Expression, Operation};
use crate::config::TimeFormat;

pub fn call(operation: Operation, mut operands: Vec<Expression>) -> Result<Expression, String> {
    use Operation::*;
    operation.ensure_takes(operands.len())?;
    match operation {
        And | Or | Not => operands.iter().try_for_each(ensure_condition)?,
        Case => operands.as_chunks().0.iter().try_for_each(|[condition, _]| ensure_condition(condition))?,
        Eq | Ne if operands.iter().any(|operand| matches!(operand, Expression::Null)) => {
            return Err("nothing equals NULL or differs from it; write IS NULL or IS NOT NULL".into());
        }
        Add | Subtract | Multiply | Divide | Remainder | Abs | Round | Floor | Ceil => {
            let is_word =
                |operand: &Expression| matches!(operand, Expression::Text(text) if text.trim().parse::<f64>().is_err());
            if operands.iter().any(is_word) {
                return Err("this needs numbers; join text with ||, and write a field without single quotes".into());
            }
        }
        Like | Ilike => {
            let written = quoted(&operands[1], "pattern")?;
            operands[1] = pattern(written, &like_as_regex(written)?, operation == Ilike)?;
        }
        RegexpLike | RegexpExtract | RegexpReplace => operands[1] = regexp(operation, &operands)?,
        ParseTime | FormatTime => {
            let format = quoted(&operands[1], "format")?;
            if operation == ParseTime {
                operands[1] = Expression::Format(TimeFormat::try_from(format.to_owned())?.into());
            } else if !format.contains('%')
                || strtime::format(format, &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC)).is_err()
            {
                return Err(format!("{format:?} is not a time format; write it like '%Y-%m-%d %H:%M'"));
            }
            if let Some(zone) = operands.get_mut(2) {
                let name = quoted(zone, "zone")?;
                *zone = Expression::Zone(name.into(), crate::config::named_zone(name)?);
            }
        }
        _ => {}
    }
    Ok(Expression::Call(operation, operands))
}

pub fn ensure_condition(expression: &Expression) -> Result<(), String> {
    use Operation::*;
    match expression {
        Expression::Null | Expression::Boolean(_) | Expression::Field(_) => Ok(()),
        Expression::Call(
            And | Or | Not | IsNull | IsDistinct | Eq | Ne | Lt | Lte | Gt | Gte | Between | In | Like | Ilike
            | StartsWith | RegexpLike | Contains | Case | CaseOf | Coalesce | Nullif | Least | Greatest | Attribute
            | Header,
            _,
        ) => Ok(()),
        _ => Err("this needs a condition, such as status >= 500, and has a number, text or time".into()),
    }
}

/// What an event could choose would have to be compiled for each event, and could be wrong in each.
fn quoted<'a>(operand: &'a Expression, what: &str) -> Result<&'a str, String> {
    match operand {
        Expression::Text(text) => Ok(text),
        _ => Err(format!("the {what} must be written out, in single quotes")),
    }
}

fn like_as_regex(like: &str) -> Result<String, String> {
    let (mut regex, mut letters) = (String::from("^"), like.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '\\' => {
                let escaped = letters.next().ok_or("the pattern ends in a backslash; double it")?;
                regex.push_str(&regex::escape(&escaped.to_string()));
            }
            _ => regex.push_str(&regex::escape(&letter.to_string())),
        }
    }
    regex.push('$');
    // The search for a bare word is much quicker than a match of the whole text.
    let regex = regex.strip_prefix("^.*").unwrap_or(&regex);
    Ok(regex.strip_suffix(".*$").filter(|_| like.ends_with('%')).unwrap_or(regex).into())
}

fn regexp(operation: Operation, operands: &[Expression]) -> Result<Expression, String> {
    let (flags, known) = match operation {
        Operation::RegexpLike => (operands.get(2), "i"),
        _ => (operands.get(3), "gi"),
    };
    let flags = flags.map_or(Ok(""), |flags| quoted(flags, "flags"))?;
    if !flags.chars().all(|flag| known.contains(flag)) {
        return Err(format!("the flags here are among '{known}'"));
    }
    let written = quoted(&operands[1], "pattern")?;
    let pattern = pattern(written, written, flags.contains('i'))?;
    if let (Operation::RegexpExtract, Expression::Pattern(_, regex)) = (operation, &pattern)
        && !matches!(&operands[2], Expression::Number(group) if group.parse().is_ok_and(|group: usize| group < regex.captures_len()))
    {
        return Err(format!("the group is a number from 0, for the whole match, to {}", regex.captures_len() - 1));
    }
    Ok(pattern)
}

fn pattern(written: &str, regex: &str, ignores_case: bool) -> Result<Expression, String> {
    match RegexBuilder::new(regex).dot_matches_new_line(true).case_insensitive(ignores_case).build() {
        Ok(regex) => Ok(Expression::Pattern(written.into(), regex)),
        Err(regex::Error::Syntax(report)) => {
            let cause = report.rsplit("error: ").next().unwrap_or_default();
            Err(format!("the pattern is not a regular expression: {cause}"))
        }
        Err(_) => Err("the pattern is too large; use fewer repetitions".into()),
    }
}
