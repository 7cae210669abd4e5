//! `sample` and `init --topic`, which show a live topic before anything is written.

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn sample_prints_the_newest_records_and_names_those_that_cannot_be_read() {
    let deployment = Deployment::new(2, "");
    let old = (0..50).map(|n| json!({ "n": n }).to_string());
    let values = old.chain(["{\r\n  \"n\": 50\r\n}", "broken", "[{\"n\":51},{\"n\":52}]"].map(String::from));
    let mut place = 0;
    let mut record = || {
        place += 1;
        BaseRecord::to(&deployment.topic).partition(place % 2).timestamp(1_569_837_600_000 + i64::from(place))
    };
    values.for_each(|value| deployment.produce(BaseRecord { payload: Some(value.as_bytes()), ..record() }));
    // These tombstones hide the records from a first look at the log's end.
    (0..40).for_each(|_| deployment.produce(record()));
    deployment.flush();

    assert_eq!(deployment.lines(&["sample", "--limit", "4"]), [49, 50, 51, 52].map(|n| json!({ "n": n })));
    let log = String::from_utf8(deployment.call(&["sample"]).stderr).unwrap();
    assert!(log.contains("offset 25 of") && log.contains("not valid JSON"), "{log}");
    assert!(deployment.try_lines(&["watch", "results", "--until-end"]).is_err());
}

#[test]
fn a_live_topic_of_batches_gives_a_first_result_after_init_and_run() {
    let deployment = Deployment::new(1, "");
    let reading = |n: i64| json!({ "ts": 1_569_837_600 + n, "device": format!("d{}", n % 2), "bytes": 10 });
    let batch = |first: i64| json!({ "tags": [{ "a": 1 }], "body": { "readings": (first..first + 20).map(reading).collect::<Value>() } });
    deployment.send_all([0, 20, 40].map(batch));

    let brokers = format!("127.0.0.1:{}", port("KAFKA"));
    let proposed =
        String::from_utf8(deployment.call(&["init", "--topic", &deployment.topic, "--brokers", &brokers]).stdout)
            .unwrap();
    assert!(proposed.contains("\nexplode = \"body.readings\"") && proposed.contains(&brokers), "{proposed}");
    let mut deployment = deployment;
    let (_, tables) = proposed.split_once(&format!("topics = [\"{}\"]\n", deployment.topic)).unwrap();
    deployment.tables = tables.into();
    deployment.catch_up();
    let window = deployment.lines(&["query", "window", "per_minute", "--key", "d1"]);
    assert_eq!(window[0]["values"], json!({ "count": 30, "total": 300 }));
    assert!(
        deployment.refusal(&["init", "--topic", "no-such-topic", "--brokers", &brokers]).contains("there is no topic")
    );
}
