//! What is held is counted, and what is no longer needed is freed.

use super::*;

use crate::publish::Publisher;

#[test]
fn growing_sketches_fill_a_batch() {
    for value in ["distinct = 'n'", "quantile = 'n', q = 0.5"] {
        let window = format!("[window.w]\ntumbling = '1h'\nkey = 'k'\nvalues.v = {{ {value}, sketch = 0.01 }}");
        let mut pipeline = Pipeline::new(config("time_unit = 's'", &window), 1);
        // Too few keys to fill it by their number.
        let fills = (0..400_000).any(|n| {
            pipeline.send(0, &json!({ "ts": 1, "k": n % 2000, "n": 1.1_f64.powi(n / 2000) }));
            pipeline.ingests[0].is_full()
        });
        assert!(fills, "{value}");
    }
}

#[test]
fn a_burst_of_keys_leaves_no_weight_and_its_survivors_still_fire() {
    let window = "[window.w]\nsession = '10s'\nkey = 'k'\nallowed_lateness = '0s'";
    let mut pipeline = Pipeline::new(config("time_unit = 's'\nwatermark_delay = '0s'", window), 1);
    let mut weight_after = |keys: std::ops::Range<u32>, time: u32| {
        keys.for_each(|key| pipeline.send(0, &json!({ "ts": time, "k": key })));
        let finals = pipeline.news().len();
        let weights = pipeline.publishers.iter().flat_map(Publisher::heap_bytes);
        (finals, weights.map(|(_, bytes)| bytes).sum::<usize>())
    };
    let (_, burst) = weight_after(0..10_000, 1);
    let (finals, afterwards) = weight_after(10_000..10_050, 20);
    assert_eq!(finals, 10_000);
    assert!(afterwards < burst / 50, "{afterwards} of {burst}");
    assert_eq!(weight_after(0..2, 40).0, 50);
}

/// Returns what `pick` takes from each step's results, for a message of one window.
fn steps_of<T>(publisher: &mut Publisher, message: Message, pick: fn(ResultRecord<'_>) -> T) -> Vec<Vec<T>> {
    let (rules, mut steps) = (message.windows[0].rules.clone(), Vec::new());
    let ((mut shared, mut windows), mut is_finished) = (SharedProgress::of(message), false);
    while !is_finished {
        let mut step = Vec::new();
        let sink = &mut |output: ResultRecord<'_>| step.push(pick(output));
        is_finished = match windows.next() {
            Some(news) => publisher.begin(&mut shared, news, 2500, sink),
            None => publisher.carry_on(&rules, 2500, sink),
        };
        steps.push(step);
    }
    steps
}

#[test]
fn running_values_results_and_corrections_all_come_in_bounded_steps() {
    let window = "[window.w]\nhopping = { size = '100s', every = '1s' }\nkey = 'k'\nearly = '1ms'";
    let mut pipeline = Pipeline::new(config("time_unit = 's'\nwatermark_delay = '0s'", window), 1);
    let (mut publisher, mut kinds) = (Publisher::default(), std::collections::BTreeMap::<_, usize>::new());
    for time in [0, 200, 0, 9000] {
        (0..20).for_each(|key| pipeline.send(0, &json!({ "ts": time, "k": key })));
        let message = pipeline.ingests[0].seal(NOW + crate::Span::from_seconds(time)).message.unwrap();
        for step in steps_of(&mut publisher, message, |output| output.kind.name()) {
            assert!(step.len() <= 10, "{step:?}");
            step.into_iter().for_each(|kind| *kinds.entry(kind).or_default() += 1);
        }
    }
    assert_eq!(kinds, [("early", 6000), ("on_time", 2000), ("correction", 2000), ("final", 4000)].into());
}

#[test]
fn hopping_windows_that_say_the_same_are_remembered_once() {
    let window = "[window.w]\nhopping = { size = '1000s', every = '1s' }\nkey = 'k'";
    let mut pipeline = Pipeline::new(config("time_unit = 's'\nwatermark_delay = '0s'", window), 1);
    let mut weight_after = |time: i64, kind: &str| {
        (0..2).for_each(|_| pipeline.send(0, &json!({ "ts": time, "k": time / 9000 })));
        // An idle stream publishes all of its old windows, and makes none final.
        pipeline.ingests[0].settle(Time::from_millis(2_000_000));
        let count = pipeline.news().iter().filter(|record| record.starts_with(kind)).count();
        let weights = pipeline.publishers.iter().flat_map(Publisher::heap_bytes);
        (count, weights.map(|(_, bytes)| bytes).sum::<usize>())
    };
    for (time, kind, expected) in [(0, "on_time", 1000), (300, "correction", 700), (9000, "final", 1300)] {
        let (count, weight) = weight_after(time, kind);
        assert!(count == expected && weight < 5000, "{count} {kind} records leave {weight} bytes");
    }
}

#[test]
fn results_that_read_many_items_from_disk_come_one_to_a_step() {
    let window =
        "[window.w]\nhopping = { size = '20s', every = '1s' }\nallowed_lateness = '0s'\nvalues.n.distinct = 'n'";
    let mut pipeline = Pipeline::new(config("time_unit = 's'\nwatermark_delay = '0s'", window), 1);
    let (mut publisher, mut steps) = (Publisher::default(), Vec::new());
    for (time, items) in [(0, 3000), (9000, 2)] {
        (0..items).for_each(|item| pipeline.send(0, &json!({ "ts": time, "n": item })));
        let message = pipeline.ingests[0].seal(NOW).message.unwrap();
        let all = steps_of(&mut publisher, message, |output| output.values.to_owned());
        steps.extend(all.into_iter().filter(|step| !step.is_empty()));
        publisher.spill("w", &pipeline.scratch);
    }
    assert_eq!(steps, [[r#"{"n":3000}"#]; 20]);
}
