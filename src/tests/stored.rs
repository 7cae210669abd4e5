//! Snapshots and partials that an earlier build wrote give the same results as this build's.

use serde::{Deserialize, Serialize};

use super::*;

use crate::effect::{Outbox, ProducerRecord, RecordWriter, Topic};
use crate::format::Message;
use crate::publish::Publisher;

const WINDOWS: &str = "
    window.tumbling = { tumbling = '10s', key = 'k', allowed_lateness = '1m', values = { VALUES } }
    window.hopping = { hopping = { size = '20s', every = '10s' }, key = 'k', early = '1s', values = { VALUES } }
    window.sliding = { sliding = '5s', allowed_lateness = '10s' }
    window.session = { session = '4s', key = 'k', corrections = 'retract' }";
const VALUES: &str = "a = 'count', b.sum = 'n', c.min = 'n', d.max = 'n', e.distinct = 'n', f = { quantile = 'n', q = 0.5 }, \
    g = { distinct = 'n', sketch = 0.1 }, h = { quantile = 'n', q = 0.5, sketch = 0.1 }";

/// What `write_sample` wrote under each version of the formats.
const SAMPLES: &[&[u8]] =
    &[include_bytes!("../format/samples/version-1.bin"), include_bytes!("../format/samples/version-2.bin")];

/// Each internal partition has its state at some point, and its messages from there until every window is final.
#[derive(Serialize, Deserialize)]
struct Stored {
    snapshots: Vec<Vec<u8>>,
    messages: Vec<(i32, Vec<u8>)>,
}

fn of_this_build() -> Stored {
    let text = format!(
        "name = 'test'\nstream.s = {{ topics = 't', time = 'ts', time_unit = 's', watermark_delay = '0s' }}{}",
        WINDOWS.replace("VALUES", VALUES)
    );
    let (mut pipeline, mut outbox) = (Pipeline::new(Config::parse(&text).unwrap(), 1), Outbox::default());
    let event = |time: u32| json!({ "ts": time, "k": time % 2, "n": f64::from(time) / 4.0 });
    [1, 2, 3, 9, 14, 22].into_iter().for_each(|time| pipeline.send(0, &event(time)));
    pipeline.flush(0);
    [5, 19, 23, 9000, 9000].into_iter().for_each(|time| pipeline.send(0, &event(time)));
    pipeline.ingests[0].seal(NOW).message.into_iter().for_each(|message| outbox.push_message(message));
    let message = |record: ProducerRecord<'_>| match record.topic {
        Topic::Partials(number) => (number, record.value.to_vec()),
        other => panic!("a message went to {other:?}"),
    };
    Stored {
        snapshots: pipeline.publishers.iter().map(Publisher::snapshot).collect(),
        messages: outbox.iter().map(message).collect(),
    }
}

fn results(Stored { snapshots, .. }: &Stored, Stored { messages, .. }: &Stored) -> Vec<String> {
    let mut publishers: Vec<_> = snapshots.iter().map(|bytes| Publisher::restore(bytes).unwrap()).collect();
    let (mut writer, mut results) = (RecordWriter::default(), Vec::new());
    for (number, bytes) in messages {
        let message = Message::decode(bytes).unwrap();
        assert!(message.windows.iter().all(|news| publishers[*number as usize].other_spread(news).is_none()));
        publishers[*number as usize]
            .apply(message, &mut |output| results.push((output.rules.name.clone(), writer.value(&output).to_owned())));
    }
    // Version 1 sent one window's messages after another's.
    results.sort_by(|(window, _), (other, _)| window.cmp(other));
    results.into_iter().map(|(_, result)| result).collect()
}

/// Version 1 sketched the quantile `h` with other bins, so both are only within a tenth of the exact `f`.
#[track_caller]
fn assert_same(found: &[String], expected: &[String]) {
    let without_sketch = |record: &String| {
        let mut record: Value = serde_json::from_str(record).unwrap();
        for part in ["values", "previous"] {
            let Some(values) = record.get_mut(part).and_then(Value::as_object_mut) else { continue };
            let Some(sketched) = values.shift_remove("h") else { continue };
            assert!(
                (sketched.as_f64().unwrap() / values["f"].as_f64().unwrap() - 1.0).abs() <= 0.1 + 1e-9,
                "{sketched}"
            );
        }
        record
    };
    let [found, expected] = [found, expected].map(|records| records.iter().map(without_sketch).collect::<Vec<_>>());
    assert_eq!(found, expected);
}

/// The windows' identities are in the samples, so this also shows that no definition's text has changed.
#[test]
fn every_version_is_read_whole() {
    let new = of_this_build();
    let expected = results(&new, &new);
    assert!(expected.iter().any(|result| result.contains("correction")) && expected.len() > 30, "{expected:?}");
    for sample in SAMPLES {
        let old: Stored = postcard::from_bytes(sample).unwrap();
        assert_same(&results(&old, &new), &expected);
        assert_same(&results(&new, &old), &expected);
    }
}

#[test]
fn claims_and_verdicts_keep_their_layout() {
    use crate::format::{Claim, Claims, Place, Stretch, Verdicts};
    use crate::position::{Offset, Partition};

    let (partition, place) = (Partition { topic: "t".into(), number: 2 }, Place::new(Offset(5), 1));
    let (offsets, claim) = (Offset(4)..Offset(9), Claim { expiry: 7, id: [3; 12], place });
    let stretch = Stretch { partition: partition.clone(), offsets: offsets.clone(), entries: vec![claim] };
    let claims = Claims { stretches: vec![stretch], lowest_watermark: Some(NOW), at: NOW }.encode();
    let verdicts =
        Verdicts { judge: 6, stretches: vec![Stretch { partition, offsets, entries: vec![place] }] }.encode();
    assert_eq!(
        [claims, verdicts].map(|bytes| xxhash_rust::xxh3::xxh3_64(&bytes)),
        [11_592_180_873_352_199_800, 1_773_530_280_332_139_952],
        "give the format a new version"
    );
}

#[test]
#[ignore = "writes the sample of a new format version"]
fn write_sample() {
    std::fs::write("target/stored.bin", postcard::to_stdvec(&of_this_build()).unwrap()).unwrap();
}
