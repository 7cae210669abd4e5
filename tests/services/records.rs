//! Records that are no events, and logs that are not plain.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::harness::*;
use crate::story::{VIEWS, view};

fn ledger(deployment: &Deployment) -> serde_json::Value {
    let partition = deployment.status("partition").remove(0);
    let ledger = &partition["ledger"];
    json!({ "read": ledger["read"], "accepted": ledger["accepted"], "dead": ledger["dead"], "skipped": ledger["skipped"], "lag": partition["lag"] })
}

#[test]
fn each_unusable_record_is_a_dead_letter_unchanged_and_the_partition_goes_on() {
    let deployment = Deployment::new(1, VIEWS);
    let at_the_limit = vec![b'x'; 1_048_400];
    let unusable: [(&[u8], &str); 4] = [
        (b"{\"ts\":", "not valid JSON"),
        (b"{\"page\":\"\xff\"}", "not UTF-8"),
        (b"{\"ts\":[1],\"page\":\"/home\"}", "the field `ts` is [1]"),
        (&at_the_limit, "not valid JSON"),
    ];
    for (value, _) in unusable {
        let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("abc") });
        deployment.produce(BaseRecord::to(&deployment.topic).key(&b"\x00key"[..]).payload(value).headers(headers));
    }
    deployment.send_all([view(0, "10:00:00")]);
    deployment.catch_up();

    let letters = deployment.messages("dead");
    assert_eq!(letters.len(), unusable.len());
    for (offset, (letter, (value, reason))) in letters.iter().zip(unusable).enumerate() {
        assert_eq!((letter.key(), letter.payload()), (Some(&b"\x00key"[..]), Some(value)));
        let headers: Vec<_> = letter
            .headers()
            .unwrap()
            .iter()
            .map(|header| (header.key, str::from_utf8(header.value.unwrap()).unwrap()))
            .collect();
        assert!(headers[1].0 == "tidemark.reason" && headers[1].1.contains(reason), "{headers:?}");
        let place = [
            ("tidemark.topic", deployment.topic.as_str()),
            ("tidemark.partition", "0"),
            ("tidemark.offset", &offset.to_string()),
            ("tidemark.stream", "s"),
            ("tidemark.code", if reason.contains("`ts`") { "unreadable_time" } else { "not_json" }),
        ];
        assert_eq!((headers[0], &headers[2..]), (("trace", "abc"), &place[..]));
    }
    assert_eq!(ledger(&deployment), json!({ "read": 5, "accepted": 1, "dead": 4, "skipped": 0, "lag": 0 }));
    assert_eq!(deployment.latest("views", &[]), Some(json!(1)));
}

#[test]
fn a_dead_letter_too_large_for_its_topic_is_cut_short_and_says_so() {
    let deployment = Deployment::new(1, "");
    deployment.create_topic(&format!("{}.dead", deployment.name), 1, &[]);
    deployment.produce(BaseRecord::to(&deployment.topic).payload(&vec![b'x'; 1_048_400][..]));
    deployment.flush();
    deployment.catch_up();
    let letter = deployment.lines(&["watch", "dead", "--from-start", "--until-end"]).remove(0);
    assert!(letter["truncated"] == true && letter["value"].as_str().unwrap().starts_with("xxx"));
}

#[test]
fn dead_letters_can_be_sent_in_again_after_a_fix_and_count_once_in_a_rebuild() {
    let mut deployment = Deployment::new(1, VIEWS);
    deployment.send_all([json!({ "id": 1, "ts": "2019-09-30 10:00:00", "page": "/home" })]);
    deployment.catch_up();
    let letters = deployment.lines(&["watch", "dead", "--from-start", "--until-end"]);
    assert!(letters[0]["reason"].as_str().unwrap().contains("`time_zone`"));

    deployment.tables = format!("time_zone = 'UTC'\n{VIEWS}");
    let file = deployment.folder.path().join("mended.jsonl");
    std::fs::write(&file, letters[0]["value"].as_str().unwrap()).unwrap();
    deployment.lines(&["feed", file.to_str().unwrap()]);
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "views"])[0]["values"]["views"], 1);

    // By now the first record is usable, and this window would refuse both.
    deployment.tables.insert_str(0, "strict = true\n");
    deployment.tables += "\n[window.added]\ntumbling = '1m'\nvalues.total.sum = 'page'";
    deployment.lines(&["drop", "analyzer", "views", "--yes"]);
    deployment.catch_up();
    assert_eq!(deployment.latest("views", &[]), Some(json!(1)));
}

#[test]
fn each_element_of_a_list_is_an_event_and_a_dead_one_stays_dead_in_a_rebuild() {
    let mut deployment = Deployment::new(1, VIEWS);
    let zoneless = json!({ "id": 9, "ts": "2019-09-30 10:00:00", "page": "/home" });
    let file = tempfile::NamedTempFile::with_suffix(".gz").unwrap();
    let mut packed = flate2::write::GzEncoder::new(&file, flate2::Compression::fast());
    serde_json::to_writer(&mut packed, &json!([view(0, "10:00:00"), zoneless, view(1, "10:00:01").to_string()]))
        .unwrap();
    packed.finish().unwrap();
    deployment.lines(&["feed", file.path().to_str().unwrap()]);
    deployment.catch_up();
    let letters = deployment.lines(&["watch", "dead", "--from-start", "--until-end"]);
    assert_eq!(
        json!([letters.len(), letters[0]["source"]["element"], letters[0]["value"]]),
        json!([1, 1, zoneless.to_string()])
    );
    assert_eq!(deployment.lines(&["query", "window", "views"])[0]["values"]["views"], 2);

    deployment.tables.insert_str(0, "time_zone = 'UTC'\n");
    deployment.lines(&["drop", "analyzer", "views", "--yes"]);
    deployment.catch_up();
    assert_eq!(deployment.latest("views", &[]), Some(json!(2)));
}

#[test]
fn null_and_empty_values_are_counted_and_committed() {
    let deployment = Deployment::new(1, VIEWS);
    deployment.send_all([view(0, "10:00:00"), json!(null)]);
    deployment.produce(BaseRecord::to(&deployment.topic).payload(&b""[..]));
    deployment.produce(BaseRecord::to(&deployment.topic).key(&b"deleted"[..]));
    deployment.flush();
    deployment.catch_up();
    assert_eq!(ledger(&deployment), json!({ "read": 4, "accepted": 1, "dead": 1, "skipped": 2, "lag": 0 }));
}

#[test]
fn aborted_records_do_not_count_and_an_open_transaction_is_not_silence() {
    let deployment = Deployment::new(1, VIEWS);
    let producer: BaseProducer = kafka().set("transactional.id", &deployment.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let begin = |id| {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&deployment.topic).payload(&view(id, "10:00:00").to_string())).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    begin(0);
    producer.commit_transaction(PATIENCE).unwrap();
    begin(1);
    let _worker = deployment.start();
    deployment.await_read(1);
    throughout(3, || assert_eq!(deployment.records("results").len(), 0));
    producer.abort_transaction(PATIENCE).unwrap();
    assert_eq!(deployment.await_record("results", "on_time")["values"]["views"], 1);
    assert_eq!(ledger(&deployment), json!({ "read": 1, "accepted": 1, "dead": 0, "skipped": 0, "lag": 0 }));
}

#[test]
fn a_compacted_input_is_read_to_its_end() {
    let mut deployment = Deployment::new(1, VIEWS);
    deployment.topic = format!("{}.compacted", deployment.name);
    deployment.create_topic(
        &deployment.topic,
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")],
    );
    let mut sent = 0;
    until("the broker has compacted it", || {
        sent += 1;
        deployment.produce(
            BaseRecord::to(&deployment.topic).key(&b"same"[..]).payload(view(sent, "10:00:00").to_string().as_bytes()),
        );
        deployment.flush();
        deployment.messages("compacted").len() < sent
    });
    let _worker = deployment.start();
    let counted = deployment.await_record("results", "on_time")["values"]["views"].clone();
    assert!(counted.as_u64().unwrap() < sent as u64);
    assert_eq!(ledger(&deployment), json!({ "read": counted, "accepted": counted, "dead": 0, "skipped": 0, "lag": 0 }));
}
