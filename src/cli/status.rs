//! `tidemark status`.

use bytesize::ByteSize;

use super::output::{Output, or_dash, printable};
use crate::Result;
use crate::format::Ledger;
use crate::query::{BackfillStatus, DedupeStatus, Status, TableStatus};

pub fn print(status: &Status) -> Result<()> {
    let mut output = Output::new();
    if output.is_terminal {
        show(status, &mut output)?;
    } else {
        status.partitions.iter().try_for_each(|one| output.json("partition", one))?;
        status.streams.iter().try_for_each(|one| output.json("stream", one))?;
        status.problems.iter().try_for_each(|one| output.json("problem", one))?;
        status.windows.iter().try_for_each(|one| output.json("window", one))?;
        status.series.iter().try_for_each(|one| output.json("series", one))?;
        status.publisher.iter().try_for_each(|one| output.json("publisher", one))?;
        status.analyzers.iter().try_for_each(|one| output.json("analyzer", one))?;
    }
    output.flush()
}

fn show(status: &Status, output: &mut Output) -> Result<()> {
    for stream in &status.streams {
        output.say(&format!("Stream {}", stream.stream))?;
        if stream.is_running == Some(false) {
            output.say("No worker is running, so nothing is read or published; start one with `tidemark run`.")?;
        }
        let rows = status.partitions.iter().filter(|one| one.stream == stream.stream).map(|one| {
            let Ledger { read, accepted, filtered, duplicates, dead, skipped, too_late, lost, .. } = one.ledger;
            let place = [format!("{}:{}", one.topic, one.partition), or_dash(one.committed), one.lag.to_string()];
            let state = if one.is_slow { "slow".into() } else { format!("{:?}", one.silence).to_lowercase() };
            let time = [or_dash(one.watermark), state, or_dash(one.silent_seconds.map(roughly))];
            [
                &place[..],
                &time,
                &[read, accepted, filtered, duplicates, dead, skipped, too_late, lost].map(|count| count.to_string()),
            ]
            .concat()
        });
        let header = [
            "partition",
            "committed",
            "lag",
            "watermark",
            "state",
            "silent",
            "read",
            "accepted",
            "filtered",
            "duplicates",
            "dead",
            "skipped",
            "too late",
            "lost",
        ];
        output.table(&header, rows)?;
        let is_idle = stream.publishing_held_by.is_none();
        if let Some(seconds) = stream.silent_seconds.filter(|_| is_idle) {
            output.say(&format!("The input has been silent for {}.", roughly(seconds)))?;
        }
        for slow in &stream.slow {
            output.say(&format!(
                "The clock of {}:{} is {} behind, past `max_skew`, so its events come as corrections; check its producer's clock.",
                slow.topic,
                slow.partition,
                roughly(slow.behind_seconds)
            ))?;
        }
        for (what, holder, otherwise) in [
            ("Publishing", &stream.publishing_held_by, "follows the wall clock: every partition is idle"),
            ("Finality", &stream.finality_held_by, "is held by no partition: all are dormant"),
        ] {
            let held = holder.as_ref().map(|by| format!("is held by {}:{}: {}", by.topic, by.partition, by.reason));
            output.say(&format!("{what} {}.", held.as_deref().unwrap_or(otherwise)))?;
        }
        stream.dedupe.iter().try_for_each(|dedupe| output.say(&describe_dedupe(dedupe)))?;
        for (kind, tables) in [("Window", &status.windows), ("Series", &status.series)] {
            for table in tables.iter().filter(|table| table.stream == stream.stream) {
                output.say(&format!("{kind} {} {}.", table.name, describe_table(table)))?;
            }
        }
        for problem in status.problems.iter().filter(|one| one.stream == stream.stream) {
            output.say(&format!("- {}", printable(&problem.notice.message)))?;
        }
        output.say("")?;
    }
    if let Some(publisher) = &status.publisher {
        let crowded = if publisher.is_crowded { ", so partitions that lead may wait" } else { "" };
        let size = describe_size(publisher.state_bytes, publisher.scratch_bytes);
        output
            .say(&format!("Publishing lags by {} messages. Open windows take about {size}{crowded}.", publisher.lag))?;
    }
    for one in &status.analyzers {
        let (newest, kept, left_out) = (or_dash(one.newest), or_dash(one.kept_from), or_dash(one.left_out));
        let fine = || format!("newest event {newest}, kept from {kept}, {left_out} events too old to count");
        output.say(&format!("Analyzer {}: {}.", one.analyzer, printable(&one.problem.clone().unwrap_or_else(fine))))?;
    }
    Ok(())
}

fn describe_size(in_memory: usize, on_disk: u64) -> String {
    match (ByteSize(in_memory as u64), on_disk) {
        (in_memory, 0) => in_memory.to_string(),
        (in_memory, _) => format!("{in_memory} in memory and {} on disk", ByteSize(on_disk)),
    }
}

fn describe_dedupe(dedupe: &DedupeStatus) -> String {
    if !dedupe.is_on {
        return "Copies may still count twice, because some partition has yet to be read with `dedupe`.".into();
    }
    let since = dedupe.since.map(|time| format!(" if they were produced after {time}")).unwrap_or_default();
    format!(
        "Copies count once{since}. {} ids take {}.",
        dedupe.ids,
        describe_size(dedupe.state_bytes, dedupe.scratch_bytes)
    )
}

fn describe_table(TableStatus { coverage, backfill, .. }: &TableStatus) -> String {
    let from = coverage.complete_from.map_or("the start".into(), |time| time.to_string());
    match backfill.as_ref().filter(|backfill| backfill.records_left > 0) {
        Some(BackfillStatus { records, records_left, seconds_left }) => {
            let left = seconds_left.map(|seconds| format!(", with about {} left", roughly(seconds as i64)));
            let percent = 100 * (records - records_left) / records;
            format!("is being backfilled from {from}: {percent}% of {records} records{}", left.unwrap_or_default())
        }
        None if coverage.is_filling => "is not in the configuration of every worker yet".into(),
        None => format!("is complete from {from}"),
    }
}

/// Rounded down to the largest unit that fits twice.
fn roughly(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
