//! Checks what a history has left in the simulated services against the independent recomputation.

use super::*;
use crate::effect::origin_of_dead_letter;
use crate::format::Coverage;
use crate::time::Time;

const BUCKET_MILLIS: i64 = 20;

fn records_of(world: &World, topic: &str, window: &Window) -> Vec<Value> {
    let all = world.kafka.values(topic).map(|value| serde_json::from_slice::<Value>(value).unwrap());
    all.filter(|record| record["window"] == window.name.as_str()).collect()
}

/// Judges the stream `s`, and returns a digest of the history. `records` says how many of the events each record had.
pub fn judge(world: &World, window: &Window, events: &[Event], records: &[usize]) -> Result<u64, String> {
    if let Some(violation) = world.violations.first() {
        return Err(violation.clone());
    }
    if !world.is_settled() {
        return Err("the workers never caught up".into());
    }
    let results = records_of(world, "sim.results", window);
    window.judge(events, DELAY, &results, &records_of(world, "sim.late", window))?;
    window.judge_alerts(&results, &records_of(world, "sim.alerts", window))?;

    let latest = naive::fold(results.iter(), false)?
        .into_values()
        .map(|record| ((naive::bounds(record).1, record["key"].to_string()), record.clone()));
    naive::same("stored results", &world.cassandra.rows(&format!("window_{}", window.name)), &latest.collect())?;
    naive::same("items", &world.cassandra.rows("series_items"), &items(events))?;
    judge_counter(world, "views", events.iter().filter(|event| !event.is_duplicate))?;
    judge_what_was_left_out(world, events, records)?;
    Ok(xxhash_rust::xxh3::xxh3_64(format!("{results:?} {} {}", world.requests, world.now()).as_bytes()))
}

fn items(events: &[Event]) -> BTreeMap<(i64, String), Value> {
    let counted = events.iter().filter(|event| !event.is_duplicate);
    counted.map(|event| ((event.time, event.id.to_string()), event.json())).collect()
}

/// A backfilled window or series may be incomplete only for a reason, and must be exact from the time that it states.
pub fn judge_backfill(world: &World, window: &Window, events: &[Event], reaches_all: bool) -> Result<(), String> {
    let complete_from = |table: &str| match world.cassandra.coverage.get(table) {
        Some((_, Coverage { complete_from: None, is_filling: false })) => Ok(None),
        Some((_, Coverage { complete_from, is_filling: false })) if !reaches_all || world.kafka.has_lost_records => {
            Ok(complete_from.map(Time::millis))
        }
        other => Err(format!("the coverage of {table} is {other:?}")),
    };
    let (from, mut expected, mut found) =
        (complete_from("series_added")?, items(events), world.cassandra.rows("series_added"));
    expected.retain(|row, _| Some(row.0) >= from);
    found.retain(|row, _| Some(row.0) >= from);
    naive::same("backfilled items", &found, &expected)?;
    match complete_from("window_added")? {
        None => window.judge(
            events,
            DELAY,
            &records_of(world, "sim.results", window),
            &records_of(world, "sim.late", window),
        ),
        Some(from) => judge_added_window(world, window, events, Some(from - 1)),
    }
}

/// A counter may be incomplete only if Kafka has lost records, and must be exact from the time that it states.
pub fn judge_counter<'a>(world: &World, name: &str, events: impl Iterator<Item = &'a Event>) -> Result<(), String> {
    let counter = &world.redis.live[name];
    if let Some(time) = counter.complete_from.filter(|_| !world.kafka.has_lost_records) {
        return Err(format!("the whole rebuild of {name} is in doubt before {time}"));
    }
    let (mut found, mut expected) = (counter.counts.clone(), BTreeMap::new());
    for (time, page) in events.filter_map(|event| Some((event.time, event.page.clone()?))) {
        *expected.entry((Time::from_millis(time - time.rem_euclid(BUCKET_MILLIS)), page)).or_default() += 1;
    }
    for counts in [&mut found, &mut expected] {
        counts.retain(|(bucket, _), _| Some(*bucket) >= counter.complete_from);
    }
    naive::same(name, &found, &expected)
}

/// A window that came and went may lack results, but has no wrong final one. It has all that start after `added_after`.
pub fn judge_added_window(
    world: &World,
    window: &Window,
    events: &[Event],
    added_after: Option<i64>,
) -> Result<(), String> {
    let records = records_of(world, "sim.results", window);
    let finals = records.iter().filter(|record| record["kind"] == "final" && record["key"] != naive::CLOSING_PAGE);
    let found: BTreeMap<_, _> = finals.map(|record| (naive::bounds(record), record["values"].clone())).collect();
    let (mut expected, _) = window.expected(events, DELAY);
    expected.retain(|bounds, _| found.contains_key(bounds) || added_after.is_some_and(|after| bounds.1 > after));
    naive::same("the added window", &found, &expected)
}

fn judge_what_was_left_out(world: &World, events: &[Event], records: &[usize]) -> Result<(), String> {
    let own = world.kafka.dead_letters.iter().filter(|(_, headers)| origin_of_dead_letter(headers, "s").is_some());
    let letters = naive::ranking(own.map(|(value, _)| str::from_utf8(value).unwrap()));
    let broken: Vec<_> =
        events.iter().filter(|event| event.id % DEAD_EVERY == 0).map(|event| format!("broken {}", event.id)).collect();
    let expected = naive::ranking(broken.iter().map(String::as_str));
    naive::same("dead letters", &letters.into_iter().collect(), &expected.into_iter().collect())?;

    let (journal, mut report) = (Journal::new(world.kafka.journal.clone()).unwrap(), Report::default());
    for (partition, commit) in world.kafka.commits("sim.ingest.s") {
        let checkpoint = Committed::<Checkpoint>::decode(partition, commit).unwrap().state;
        report.add_committed(partition, journal.findings("s", partition), &checkpoint.findings);
        report.ledger = [report.ledger, checkpoint.ledger].into_iter().sum();
    }
    let found = |subject| report.notices(by_offset).find(|one| one.subject == subject).map_or(0, |one| one.count);
    let Ledger { read, accepted, duplicates, duplicate_elements, dead, unusable, .. } = report.ledger;
    let totals = [read, accepted, duplicates, duplicate_elements, dead, found("not_json"), unusable, found("amount")];
    let (mut rest, mut copies, mut copied_elements) = (events, 0, 0);
    for length in records {
        let count = rest.split_off(..*length).unwrap().iter().filter(|event| event.is_duplicate).count();
        if count == *length { copies += 1 } else { copied_elements += count }
    }
    let dashes = events.iter().filter(|event| event.has_dash && !event.is_duplicate).count();
    let (records, broken) = (records.len(), broken.len());
    if totals
        != [records + broken, records - copies, copies, copied_elements, broken, broken, dashes, dashes]
            .map(|count| count as u64)
    {
        return Err(format!("the ledgers and the findings add up to {totals:?}"));
    }
    Ok(())
}
