//! Windows that are spread over other numbers of publishers, and messages that have several windows.

use std::sync::Arc;

use super::*;
use crate::publish::{OutputPlace, PublishPartition};

const STREAM: &str = "time_unit = 's'\nwatermark_delay = '0s'";

/// Each count is one window's.
fn spread(counts: &[u32]) -> Config {
    let window = |number| format!("[window.w{number}]\ntumbling = '10s'\nkey = 'k'\n");
    config(STREAM, &(0..counts.len()).map(window).collect::<String>()).with_publishers(counts.iter().copied())
}

fn sent(ingest: &mut Ingest) -> Vec<(i32, Vec<u8>)> {
    let mut messages = Vec::new();
    ingest.seal(NOW).message.unwrap().encode(|partition, bytes| messages.push((partition, bytes.to_vec())));
    messages
}

fn message_of(pipeline: &mut Pipeline, events: impl IntoIterator<Item = (i64, usize)>) -> Message {
    events.into_iter().for_each(|(time, key)| pipeline.send(0, &json!({ "ts": time, "k": key })));
    pipeline.ingests[0].seal(NOW).message.unwrap()
}

fn partition(committed: OutputPlace) -> PublishPartition {
    PublishPartition::new(Partition::new("p", 0), "log".into(), committed, Default::default())
}

/// Takes at most so many steps, and returns each new result with its window and its write timestamp.
fn take_steps(partition: &mut PublishPartition, steps: usize) -> Vec<(String, String, i64)> {
    let (mut results, mut writer) = (Vec::new(), RecordWriter::default());
    for _ in 0..steps {
        partition.carry_on(|output: ResultRecord<'_>, micros| {
            results.push((output.rules.name.clone(), writer.value(&output).to_owned(), micros))
        });
    }
    results
}

#[test]
fn the_count_has_limits() {
    let parse = |count| Config::parse(&format!("name = 'n'\nworker.publishers = {count}\nstream.s.topics = 't'"));
    assert_eq!([1, 256].map(|count| parse(count).unwrap().worker.publishers), [1, 256]);
    for count in [-1, 0, 257] {
        assert!(parse(count).unwrap_err().to_string().contains("from 1 to 256"));
    }
}

#[test]
fn a_flush_sends_each_publisher_one_message_which_has_the_progress_once() {
    let bytes = |inputs: u32, windows: usize| {
        let config = spread(&vec![64; windows]);
        let start = |number| PartitionStart::new(Partition::new("t", number as i32), Offset(0), Checkpoint::default());
        let starts = (0..inputs).map(start).collect();
        let messages = sent(&mut Ingest::new(&config, &config.streams[0], vec![("t".into(), inputs)], starts));
        assert!(messages.iter().map(|(partition, _)| *partition).eq(0..64));
        messages[0].1.len()
    };
    assert_eq!(bytes(256, 20) - bytes(256, 1), bytes(1, 20) - bytes(1, 1));
}

#[test]
fn each_window_uses_its_own_publishers_and_has_the_same_results() {
    let counts = [1, 8, 3, 20];
    let mut pipeline = Pipeline::new(spread(&counts), 2);
    for (round, time) in [1, 2, 3, 25].into_iter().enumerate() {
        (0..200).for_each(|key| pipeline.send((key + round) % 2, &json!({ "ts": time, "k": key })));
        pipeline.flush_all();
        pipeline.restart_publishers();
    }
    for (number, count) in counts.into_iter().enumerate() {
        let name = format!("w{number}");
        let results = pipeline.results.iter().filter(|result| result["window"] == name.as_str());
        assert_eq!(results.map(brief).collect::<Vec<_>>(), ["on_time 0..10000 r0 3"; 200]);
        let has_it = |publisher: &Publisher| publisher.heap_bytes().any(|(window, _)| window == name);
        assert!(pipeline.publishers.iter().map(has_it).eq((0..20).map(|partition| partition < count)));
    }
}

#[test]
fn no_window_hears_the_progress_before_its_last_partial() {
    let mut pipeline = Pipeline::new(spread(&[1, 1, 1]), 1);
    (0..800).for_each(|key| pipeline.send(0, &json!({ "ts": 1, "k": format!("{key:01000}") })));
    pipeline.send(0, &json!({ "ts": 25 }));
    let (messages, mut kinds) = (sent(&mut pipeline.ingests[0]), Vec::new());
    assert!(messages.len() > 3 && messages.iter().all(|(_, bytes)| bytes.len() < 600_000));
    for (_, bytes) in messages {
        pipeline.publishers[0].apply(Message::decode(&bytes).unwrap(), &mut |output| kinds.push(output.kind.name()));
    }
    assert_eq!(kinds, ["on_time"; 2400]);
}

#[test]
fn windows_that_have_heard_the_same_share_it_even_after_a_snapshot() {
    let mut pipeline = Pipeline::new(spread(&[1; 5]), 1);
    for time in 0..3 {
        let (mut shared, windows) = SharedProgress::of(message_of(&mut pipeline, [(time, 0)]));
        windows.for_each(|news| assert!(pipeline.publishers[0].begin(&mut shared, news, usize::MAX, &mut |_| {})));
        assert_eq!(Arc::strong_count(&shared.last_outcome.unwrap().after), 1 + 5);
        pipeline.restart_publishers();
    }
}

#[test]
fn a_commit_in_the_middle_of_a_message_keeps_its_meaning_when_a_window_is_dropped() {
    let message = message_of(&mut Pipeline::new(spread(&[1, 1, 1]), 1), (0..6).map(|key| (1, key)).chain([(25, 0)]));
    let begun = |committed, dropped: Option<&str>| {
        let mut partition = partition(committed);
        partition.honour_drops(dropped.map(|window| (window.into(), Offset(1))).into_iter().collect());
        partition.begin(Offset(0), message.clone(), 0).map(|()| partition).unwrap()
    };
    let all = take_steps(&mut begun(OutputPlace::default(), None), 100);
    assert_eq!(all.len(), 18);
    for steps in 0..20 {
        let mut first = begun(OutputPlace::default(), None);
        let before = take_steps(&mut first, steps);
        for dropped in [None, Some("w0"), Some("w1")] {
            let after = take_steps(&mut begun(first.seal(), dropped), 100);
            let rest = all[before.len()..].iter().filter(|(window, ..)| Some(window.as_str()) != dropped);
            assert!(after.iter().eq(rest), "after {steps} steps, without {dropped:?}");
        }
    }
}

#[test]
fn a_window_that_changes_its_publishers_is_refused_until_it_is_dropped() {
    let [old, new] = [8, 32].map(|count| message_of(&mut Pipeline::new(spread(&[count]), 1), [(1, 0)]));
    let mut partition = partition(OutputPlace::default());
    partition.begin(Offset(0), old, 0).unwrap();
    take_steps(&mut partition, 1);
    let refusal = partition.begin(Offset(1), new.clone(), 0).unwrap_err().to_string();
    assert!(refusal.contains("over 8 publishers") && refusal.contains("drop window w0"), "{refusal}");
    partition.honour_drops([("w0".into(), Offset(2))].into());
    for offset in [1, 2] {
        partition.begin(Offset(offset), new.clone(), 0).unwrap();
        take_steps(&mut partition, 1);
    }
}
