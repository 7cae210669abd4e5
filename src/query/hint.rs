//! Says why a query found nothing, or may have found too little.

use crate::config::Shape;
use crate::format::Coverage;
use crate::time::{Span, Time};
use crate::window::Assigner;

/// A range selects windows by their start, which people who ask for "the last five minutes" do not expect.
pub fn about_start(shape: &Shape, from: Time, now: Time) -> Option<String> {
    let assigner = Assigner::new(shape);
    let first_selected_end = assigner.end_after(assigner.extent(from - Span::MILLISECOND).to);
    let first_overlapping_start = assigner.start_of(assigner.end_after(from));
    let why = if first_selected_end > now {
        format!("and none that starts at {from} or later ends before {first_selected_end}")
    } else if first_overlapping_start < from {
        "and no stored one starts in this range".into()
    } else {
        return None;
    };
    let mut hint = format!("a range selects windows by their start, {why}");
    if first_overlapping_start < from {
        hint += &format!("; for those that reach into the range, try --from {first_overlapping_start}");
    }
    Some(hint)
}

pub fn about_coverage(
    label: &str,
    Coverage { complete_from, is_filling }: Coverage,
    from: Option<Time>,
) -> Option<String> {
    if is_filling {
        return Some(format!(
            "the {label} is still being filled, so this answer is incomplete; `tidemark status` shows the progress"
        ));
    }
    let start = complete_from.filter(|start| from < Some(*start))?;
    Some(format!(
        "the {label} is complete only from {start}; before that it lacks events, so this answer is incomplete"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(size: &str, every: &str, from: &str) -> Option<String> {
        let time = |clock: &str| Time::from(format!("2026-09-30T{clock}Z").parse::<jiff::Timestamp>().unwrap());
        let shape = Shape::Grid { size: size.parse().unwrap(), every: every.parse().unwrap(), zone: None };
        about_start(&shape, time(from), time("12:00:30")).map(|hint| hint.replace("2026-09-30T", ""))
    }

    #[test]
    fn it_names_the_first_end_and_the_start_that_would_find_the_overlapping_windows() {
        let recent = hint("1h", "1m", "11:55:30").unwrap();
        assert!(recent.contains("ends before 12:56:00Z") && recent.ends_with("--from 10:56:00Z"), "{recent}");
        let inside = hint("1h", "1h", "08:10:00").unwrap();
        assert!(inside.contains("no stored one starts") && inside.ends_with("--from 08:00:00Z"), "{inside}");
        assert!(hint("1h", "1h", "12:00:00").unwrap().ends_with("ends before 13:00:00Z"));
        assert_eq!(hint("1h", "1h", "08:00:00"), None);
    }
}
