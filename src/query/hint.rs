//! Says why a query found nothing, or may have found too little.

use futures::TryStreamExt;

use crate::Result;
use crate::config::Shape;
use crate::format::Coverage;
use crate::results::Results;
use crate::series::Range;
use crate::time::{Span, Time};
use crate::window::Assigner;

/// A range selects windows by their start, which people who ask for "the last five minutes" do not expect.
pub fn about_start(shape: &Shape, from: Time, now: Time) -> Option<String> {
    let assigner = Assigner::new(shape);
    let first_selected_end = assigner.end_of_first_after(from - Span::MILLISECOND);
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

/// Says why a window that `fill` finds absent may have had events.
pub async fn about_gaps(results: &Results, shape: &Shape, range: &Range) -> Result<Option<String>> {
    let (assigner, now) = (Assigner::new(shape), Time::now());
    if let Some(until) = results
        .expired_until(now)
        .await?
        .filter(|until| range.from.map(|from| assigner.extent(from).to) <= Some(*until))
    {
        return Ok(Some(format!("windows that ended by {until} may have expired, so none of those is shown as empty")));
    }
    let newest = results.read(None, Range::all().reversed().limit(1))?.try_next().await?.map(|item| item.time);
    let next_end = newest.map(|start| assigner.end_of_first_after(start));
    let is_in_doubt = |end: Time| end <= now - results.watermark_delay && Some(assigner.start_of(end)) < range.to;
    let after = newest.map_or(String::new(), |start| format!(" that starts after {start}"));
    Ok(next_end.is_none_or(is_in_doubt).then(|| {
        format!(
            "no key has a window{after}, so those shown as empty may be waiting for a worker; see `tidemark status`"
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::GridShape;

    fn hint(size: &str, every: &str, from: &str) -> Option<String> {
        let time = |clock: &str| Time::from(format!("2026-09-30T{clock}Z").parse::<jiff::Timestamp>().unwrap());
        let shape = Shape::Grid(GridShape {
            size: size.parse().unwrap(),
            every: every.parse().unwrap(),
            ..GridShape::default()
        });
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
