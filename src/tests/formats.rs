//! Damaged bytes give an error, never a panic or a huge allocation.

use fastrand::Rng;

use super::*;
use crate::effect::Outbox;
use crate::format::{Checkpoint, Committed, Message};
use crate::naive::{Traffic, Window};
use crate::publish::Publisher;

fn damage(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.u8(1..4) {
        let at = random.usize(0..=bytes.len());
        match random.u8(0..5) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, [0xff; 9])),
            2 => drop(
                bytes.splice(
                    at..at,
                    random
                        .choice(["\"", "\\u", "[[", "e999", "-", "null", "\\ud800", "99999999999999999999", "."])
                        .unwrap()
                        .bytes(),
                ),
            ),
            3 => drop(bytes.drain(at..bytes.len().min(at + 3))),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..)),
        }
    }
    bytes
}

fn busy_pipeline() -> Pipeline {
    let sketches = "[window.sketches]\ntumbling = '1s'\nvalues.a = { distinct = 'user', sketch = 0.1 }\nvalues.b = { quantile = 'amount', q = 0.5, sketch = 0.1 }";
    let stores = "[series.s]\nbucket = '1h'\nindex = 'page'\nttl.field = 'id'\n[analyzer.q]\nkind = 'quantile'\nof = 'amount'\n[analyzer.c]\nweight = 'amount'";
    let windows: String = Window::all_kinds(10).iter().map(Window::toml).collect();
    let mut pipeline = Pipeline::new(config("time_zone = 'UTC'", &format!("{windows}\n{sketches}\n{stores}")), 1);
    let traffic =
        Traffic { count: 30, partitions: 1, pages: 1, start: NOW.millis() - 1_000_000, spacing: 5, disorder: 20 };
    traffic.events(&mut Rng::with_seed(1))[..30].iter().for_each(|event| pipeline.send(0, &event.json()));
    pipeline
}

#[test]
fn what_is_stored_of_a_damaged_event_is_valid_json() {
    let (mut pipeline, random) = (busy_pipeline(), &mut Rng::with_seed(1));
    let originals = [
        r#"{"id":1,"ts":1799999000000.5,"page":"/a\n\u00e9","user":true,"amount":-1.5e3,"x":[{"y":null}]}"#,
        r#"{"id":"60","ts":"2027-01-15 07:43:20.5 +00:00","page":7,"amount":"18446744073709551615"}"#,
        r#"[{"ts":[2027,1,15,7,43],"amount":NaN,"page":"\ud83d"},"{\"ts\":\"Jan 15 07:43:20 CET\"}",{"ts":"/Date(1799999000000)/"}]"#,
    ];
    let mut accepted = 0;
    for _ in 0..30_000 {
        let event = damage(random.choice(originals).unwrap().as_bytes(), random);
        pipeline.offer(0, Some(&event)).ok();
        for row in pipeline.ingests[0].take_rows()[0].iter() {
            accepted += 1;
            serde_json::from_str::<serde::de::IgnoredAny>(row.item.unwrap()).unwrap();
        }
    }
    for record in pipeline.ingests[0].seal(NOW).outbox.iter() {
        serde_json::from_slice::<serde::de::IgnoredAny>(record.value).unwrap();
    }
    assert!(accepted > 100);
}

#[test]
fn damaged_messages_and_snapshots_are_refused() {
    let (mut pipeline, random, mut outbox) = (busy_pipeline(), &mut Rng::with_seed(2), Outbox::default());
    let message = pipeline.ingests[0].seal(NOW).message.unwrap();
    pipeline.publishers[0].apply(message.clone(), &mut |_| {});
    outbox.push_message(message);
    let (messages, snapshot): (Vec<_>, _) =
        (outbox.iter().map(|record| record.value).collect(), pipeline.publishers[0].snapshot());
    for _ in 0..5000 {
        let message = *random.choice(&messages).unwrap();
        let (bad_message, bad_snapshot) = (damage(message, random), damage(&snapshot, random));
        assert_eq!(Message::decode(&bad_message).is_ok(), bad_message == message);
        assert_eq!(Publisher::restore(&bad_snapshot).is_ok(), bad_snapshot == snapshot);
    }
}

#[test]
fn damaged_cursors_and_checkpoints_are_refused_or_read_back_the_same() {
    let (mut pipeline, random) = (busy_pipeline(), &mut Rng::with_seed(3));
    let (partition, next, checkpoint) = pipeline.ingests[0].seal(NOW).checkpoints.remove(0);
    let commit = Committed::encode(next, None, "topic", "owner", checkpoint);
    for _ in 0..20_000 {
        let text = String::from_utf8_lossy(&damage(b"1AAAAAaDxxcv4djg5", random)).into_owned();
        if let Ok(cursor) = text.parse::<crate::series::Cursor>() {
            assert_eq!(cursor.to_string(), text);
        }
        let metadata = String::from_utf8_lossy(&damage(commit.metadata.as_bytes(), random)).into_owned();
        if let Ok(committed) =
            Committed::<Checkpoint>::decode(&partition, &crate::position::Commit { offset: next, metadata })
        {
            assert_eq!(committed.next, next);
        }
    }
}
