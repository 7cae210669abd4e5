//! Any bytes give valid JSON or an error, the same for a narrowed schema, and encoding that JSON does not panic.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../src/schema/mod.rs"]
mod schema;

use std::sync::LazyLock;

use schema::{Definition, Framed, Need, Picked, Picks, Schema, Wanted};

const AVRO: &str = r#"{"type": "record", "name": "All", "fields": [{"name": "a", "type": {"type": "array", "items": [
    "null", "boolean", "int", "float", "double", "string", "bytes", "All", {"type": "map", "values": "All"},
    {"type": "array", "items": "null"}, {"type": "enum", "name": "E", "symbols": ["x"]},
    {"type": "int", "logicalType": "date"}, {"type": "long", "logicalType": "timestamp-nanos"},
    {"type": "long", "logicalType": "local-timestamp-millis"}, {"type": "long", "logicalType": "time-micros"},
    {"type": "bytes", "logicalType": "decimal", "scale": 3}, {"type": "bytes", "logicalType": "big-decimal"},
    {"type": "fixed", "name": "F", "size": 16, "logicalType": "uuid"}]}}, {"name": "b", "type": "long"}]}"#;

const PROTOBUF: &str = r#"syntax = "proto2";
    import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
    import "google/protobuf/duration.proto"; import "google/type/date.proto"; import "google/type/timeofday.proto";
    import "google/type/decimal.proto"; import "confluent/type/decimal.proto";
    message All {
      enum E { X = 0; } message Inner { repeated sint32 n = 1; }
      repeated All a = 1; optional sint64 b = 2; map<int32, All> c = 3; repeated float d = 4; repeated E e = 5;
      oneof f { string g = 6; All h = 7; bytes i = 8; } repeated group J = 9 { optional All k = 1; }
      optional google.protobuf.Value l = 10; optional google.protobuf.Timestamp m = 11;
      optional google.protobuf.Duration n = 12; optional google.type.Date o = 13; optional google.type.TimeOfDay p = 14;
      optional google.type.Decimal q = 15; optional confluent.type.Decimal r = 16;
    }"#;

static SCHEMAS: LazyLock<[(Schema, Picks, Schema); 2]> = LazyLock::new(|| {
    [("AVRO", AVRO), ("PROTOBUF", PROTOBUF)].map(|(kind, text)| {
        let whole = Schema::compile(&Definition { kind: kind.into(), text: text.into(), references: Vec::new() }).unwrap();
        let need = &|path: &str| if path == "b" { Need::All } else { Need::Nothing };
        let picks = whole.picks(&Wanted { paths: vec!["b"], time: Some(0), takes_millis: true, need }).unwrap();
        (whole.narrowed(need), picks, whole)
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let record = [&[0; 5], bytes].concat();
    let framed = Framed::by_prefix(&record).unwrap();
    for (narrow, picks, whole) in &*SCHEMAS {
        let mut json = Vec::new();
        let fits = whole.decode(&framed, &mut json).is_ok();
        assert_eq!(fits, narrow.decode(&framed, &mut Vec::new()).is_ok());
        let mut picked = Picked::default();
        picked.clear(1);
        assert!(fits || whole.pick(picks, Some(&framed), &record, &mut picked).is_none());
        if fits {
            let mut parser = jiter::Jiter::new(&json).with_allow_inf_nan();
            parser.next_skip().and_then(|()| parser.finish()).unwrap();
            whole.encode(None, str::from_utf8(&json).unwrap()).ok();
        }
    }
});
