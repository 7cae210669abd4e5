use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Proto};
use serde_json::json;

use super::*;

const PROTO3: &str = r#"syntax = "proto3";
    message All {
      int32 a = 1; int64 b = 2; uint32 c = 3; uint64 d = 4; sint32 e = 5; sint64 f = 6; fixed32 g = 7; fixed64 h = 8;
      sfixed32 i = 9; sfixed64 j = 10; double k = 11; bool l = 12; string camelCase = 13; bytes snake_case = 14;
      enum Colour { NONE = 0; RED = 5; BLUE = -1; }
      Colour colour = 15; optional int32 maybe = 500; All inner = 16;
      repeated sint64 packed = 17; repeated int32 unpacked = 18 [packed = false]; repeated string texts = 19;
      repeated All list = 20; map<string, All> by_name = 21; map<int32, Colour> by_number = 22;
      oneof choice { string word = 23; All other = 24; int32 count = 25; }
    }"#;
const PROTO2: &str = r#"syntax = "proto2";
    message All {
      optional int32 a = 1 [default = 7]; repeated double b = 2; optional All inner = 3;
      repeated group Line = 4 { optional string sku = 5; optional All back = 6; }
    }"#;

fn described(text: &'static str) -> MessageDescriptor {
    let file = protox::file::File::from_source("all.proto", text).unwrap();
    let mut pool = prost_reflect::DescriptorPool::global();
    pool.add_file_descriptor_proto(file.file_descriptor_proto().clone()).unwrap();
    pool.get_message_by_name("All").unwrap()
}

fn random_value(kind: &Kind, random: &mut Rng, depth: u8) -> Proto {
    let number = random_long(random);
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Proto::I32(number as i32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Proto::I64(number),
        Kind::Uint32 | Kind::Fixed32 => Proto::U32(number as u32),
        Kind::Uint64 | Kind::Fixed64 => Proto::U64(number as u64),
        Kind::Float | Kind::Double => Proto::F64(number as f64 / 7.0),
        Kind::Bool => Proto::Bool(random.bool()),
        Kind::String => Proto::String(random_text(random)),
        Kind::Bytes => Proto::Bytes(random_text(random).into()),
        Kind::Enum(_) => Proto::EnumNumber(random.choice([0, 5, -1, 9]).unwrap()),
        Kind::Message(message) => Proto::Message(random_message(message, random, depth + 1)),
    }
}

fn random_message(described: &MessageDescriptor, random: &mut Rng, depth: u8) -> DynamicMessage {
    let mut message = DynamicMessage::new(described.clone());
    for field in described.fields() {
        let (kind, count) = (field.kind(), random.usize(0..3));
        let value = match kind.as_message() {
            _ if depth > 2 || random.u8(0..depth + 2) > 0 => continue,
            Some(entry) if field.is_map() => {
                let mut make = |number| random_value(&entry.get_field(number).unwrap().kind(), random, depth);
                Proto::Map((0..count).map(|_| (make(1).into_map_key().unwrap(), make(2))).collect())
            }
            _ if field.is_list() => Proto::List((0..count).map(|_| random_value(&kind, random, depth)).collect()),
            _ => random_value(&kind, random, depth),
        };
        message.set_field(&field, value);
    }
    message
}

fn expected(message: &DynamicMessage) -> Value {
    let described = message.descriptor();
    let shown = described.fields().filter(|field| !field.supports_presence() || message.has_field(field));
    shown.map(|field| (field.name().to_owned(), expected_value(&message.get_field(&field)))).collect()
}

fn expected_value(value: &Proto) -> Value {
    let name = |key: &MapKey| key.as_str().map_or_else(|| key.as_i32().unwrap().to_string(), Into::into);
    match value {
        Proto::Bool(flag) => json!(flag),
        Proto::I32(number) => json!(number),
        Proto::I64(number) => json!(number),
        Proto::U32(number) => json!(number),
        Proto::U64(number) => json!(number),
        Proto::F32(number) => json!(number),
        Proto::F64(number) => json!(number),
        Proto::String(text) => json!(text),
        Proto::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)),
        Proto::EnumNumber(0) => json!("NONE"),
        Proto::EnumNumber(5) => json!("RED"),
        Proto::EnumNumber(-1) => json!("BLUE"),
        Proto::EnumNumber(number) => json!(number),
        Proto::Message(message) => expected(message),
        Proto::List(values) => values.iter().map(expected_value).collect(),
        Proto::Map(entries) => entries.iter().map(|(key, value)| (name(key), expected_value(value))).collect(),
    }
}

#[test]
fn what_prost_writes_is_read_and_it_reads_what_is_written() {
    for text in [PROTO3, PROTO2] {
        let (ours, theirs) = (compiled("PROTOBUF", text), described(text));
        for seed in 0..200 {
            let random = &mut Rng::with_seed(seed);
            let message = random_message(&theirs, random, 0);
            let (record, json) = (message.encode_to_vec(), expected(&message));
            assert_eq!(json_of(&ours, &record), json, "seed {seed}");
            let written = ours.encode(None, &json.to_string()).unwrap();
            assert_eq!(expected(&DynamicMessage::decode(theirs.clone(), &written[..]).unwrap()), json, "seed {seed}");

            // Two messages in a row are one, in which later values replace earlier ones or join them.
            let both = [record, random_message(&theirs, random, 0).encode_to_vec()].concat();
            let merged = DynamicMessage::decode(theirs.clone(), &both[..]).unwrap();
            assert_eq!(json_of(&ours, &both), expected(&merged), "seed {seed}");
            check_narrowing(&ours, &both, random);
        }
    }
}

#[test]
fn well_known_types_are_plain_values() {
    let cases: [(&str, &str, &[u8], &str); _] = [
        ("protobuf/timestamp", "protobuf.Timestamp", &[8, 60, 16, 1], r#""1970-01-01T00:01:00.000000001Z""#),
        ("protobuf/duration", "protobuf.Duration", &[8, 2, 16, 0x80, 0xca, 0xb5, 0xee, 1], "2.5"),
        ("protobuf/wrappers", "protobuf.Int64Value", &[], "0"),
        ("protobuf/wrappers", "protobuf.StringValue", b"\n\x01a", r#""a""#),
        ("protobuf/struct", "protobuf.Struct", b"\n\x0b\n\x01a\x12\x06\x32\x04\n\x02\x08\0", r#"{"a":[null]}"#),
        ("type/date", "type.Date", &[8, 0xea, 0x0f, 16, 9, 24, 30], r#""2026-09-30""#),
        ("type/date", "type.Date", &[16, 9, 24, 30], r#"{"year":0,"month":9,"day":30}"#),
        ("type/timeofday", "type.TimeOfDay", &[8, 10], r#""10:00:00""#),
        ("type/decimal", "type.Decimal", b"\n\x041.10", "1.10"),
        ("type/money", "type.Money", b"\n\x03EUR\x10\x05", r#"{"currency_code":"EUR","units":5,"nanos":0}"#),
    ];
    let google =
        cases.map(|(file, name, bytes, json)| (format!("google/{file}"), format!("google.{name}"), bytes, json));
    let decimal =
        ("confluent/type/decimal".into(), "confluent.type.Decimal".into(), &b"\n\x01\x83\x10\x03\x18\x02"[..], "-1.25");
    for (file, name, bytes, json) in google.into_iter().chain([decimal]) {
        let text = format!(
            r#"syntax = "proto3"; import "{file}.proto"; import "confluent/meta.proto";
            message M {{ {name} v = 1 [(confluent.field_meta) = {{ params: [{{ key: "k", value: "v" }}] }}]; }}"#
        );
        let (schema, record) = (compiled("PROTOBUF", &text), [&[10, bytes.len() as u8], bytes].concat());
        let event = format!(r#"{{"v":{json}}}"#);
        assert_eq!(text_of(&schema, &record).unwrap(), event);
        assert_eq!(schema.encode(None, &event).unwrap(), record, "{event}");
    }
}

#[test]
fn message_indexes_pick_a_nested_message_in_front_or_in_a_header() {
    let mut schema = compiled(
        "PROTOBUF",
        r#"syntax = "proto3"; package p; message A { int32 a = 1; }
        message B { map<string, int32> m = 2; message C { int32 c = 1; } }"#,
    );
    let read = |schema: &Schema, framed: Option<Framed<'_>>| {
        let mut json = Vec::new();
        schema
            .decode(&framed.unwrap(), &mut json)
            .map(|()| String::from_utf8(json).unwrap())
            .map_err(|one| one.to_string())
    };
    assert_eq!(read(&schema, Framed::by_prefix(&[0, 0, 0, 0, 1, 0, 8, 7])).unwrap(), r#"{"a":7}"#);
    for nested in [0, 2] {
        assert_eq!(read(&schema, Framed::by_header(&[0, 0, 0, 0, 1, 4, 2, nested], &[8, 7])).unwrap(), r#"{"c":7}"#);
    }
    assert!(read(&schema, Framed::by_prefix(&[0, 0, 0, 0, 1, 2, 8])).unwrap_err().contains("names a message"));
    assert_eq!(
        read(&schema, Framed::by_prefix(b"\0\0\0\0\x01\0\n\0")).unwrap_err(),
        "the field `a` has a value of another type"
    );

    assert!(schema.choose_message(None).unwrap_err().ends_with(r#"one of "p.A", "p.B", "p.B.C""#));
    schema.choose_message(Some("C")).unwrap();
    let record = schema.encode(Some(SchemaId::Number(1)), r#"{"c": 7}"#).unwrap();
    assert_eq!(read(&schema, Framed::by_prefix(&record)).unwrap(), r#"{"c":7}"#);
}
