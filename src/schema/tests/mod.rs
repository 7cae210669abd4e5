//! Each format against its own library, on seeded random records and on damaged ones.

mod avro;
mod protobuf;

pub use avro::avro_bytes;
use fastrand::Rng;
use serde_json::Value;

use super::*;

fn compiled(kind: &str, text: &str) -> Schema {
    Schema::compile(&Definition { kind: kind.into(), text: text.into(), references: Vec::new() }).unwrap()
}

fn text_of(schema: &Schema, record: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    schema.decode_bare(record, &mut json).map_err(|misfit| misfit.to_string())?;
    Ok(String::from_utf8(json).unwrap())
}

fn json_of(schema: &Schema, record: &[u8]) -> Value {
    serde_json::from_str(&text_of(schema, record).unwrap()).unwrap()
}

fn random_text(random: &mut Rng) -> String {
    (0..random.usize(0..6)).map(|_| random.choice(['a', 'é', '"', '\\', '\n', '\0', '😀', ' ']).unwrap()).collect()
}

fn random_long(random: &mut Rng) -> i64 {
    random.i64(..) >> random.u32(0..64)
}

fn damaged(record: &[u8], random: &mut Rng) -> Vec<u8> {
    let (mut bytes, at) = (record.to_vec(), random.usize(0..=record.len()));
    match random.u8(0..4) {
        0 => bytes.truncate(at),
        1 => drop(bytes.splice(at..at, [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f])),
        2 => bytes.insert(at, random.u8(..)),
        _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << random.u8(0..8)),
    }
    bytes
}

/// A schema that is narrowed to one field gives that field, and takes or refuses the same damaged records.
fn check_narrowing(schema: &Schema, record: &[u8], random: &mut Rng) {
    let whole = json_of(schema, record);
    let Some(name) = random.choice(whole.as_object().unwrap().keys()) else { return };
    let narrow = schema.narrowed(&|path| if path == name { Need::All } else { Need::Nothing });
    assert_eq!(json_of(&narrow, record), serde_json::json!({ name: whole[name] }));
    check_picking(schema, record, random);
    for _ in 0..20 {
        let bytes = damaged(record, random);
        let (whole, narrow) = (text_of(schema, &bytes), text_of(&narrow, &bytes));
        assert_eq!(whole.is_ok(), narrow.is_ok(), "{bytes:?}: {whole:?}, and narrowed {narrow:?}");
        check_picking(schema, &bytes, random);
        if let Ok(json) = whole {
            let mut parser = jiter::Jiter::new(json.as_bytes()).with_allow_inf_nan();
            assert!(parser.next_skip().and_then(|()| parser.finish()).is_ok(), "{json}");
        }
    }
}

/// Where values are picked at all, the record fits, and they are those that its JSON has.
fn check_picking(schema: &Schema, record: &[u8], random: &mut Rng) {
    let names = ["f0", "f1", "f1.f0", "f2", "a", "camelCase", "colour", "maybe", "k", "inner.a", "inner.inner.maybe"];
    let paths: Vec<_> = names.into_iter().filter(|_| random.u8(0..3) == 0).collect();
    let need = |path: &str| match paths.iter().find(|one| **one == path || one.starts_with(&format!("{path}."))) {
        Some(one) if *one == path => Need::All,
        Some(_) => Need::Part,
        None => Need::Nothing,
    };
    let (picks, mut picked) = (
        schema.picks(&Wanted { paths: paths.clone(), time: None, takes_millis: true, need: &need }),
        Picked::default(),
    );
    picked.clear(paths.len());
    if picks.and_then(|picks| schema.pick(&picks, None, record, &mut picked)).is_some() {
        let Ok(whole) = serde_json::from_str::<Value>(&text_of(schema, record).unwrap()) else { return };
        for (path, found) in paths.iter().zip(picked.found) {
            let value = serde_json::from_slice::<Value>(&picked.text[found]).ok();
            assert_eq!(value.as_ref(), whole.pointer(&format!("/{}", path.replace('.', "/"))), "{path} of {whole}");
        }
    }
}

#[test]
fn only_a_time_that_is_surely_in_milliseconds_is_picked_as_one() {
    let avro = compiled("AVRO", r#"{"type":"record","name":"r","fields":[{"name":"ts","type":"long"}]}"#);
    let protobuf = compiled("PROTOBUF", "syntax = 'proto3'; message R { int64 ts = 1; }");
    for schema in [avro, protobuf] {
        for (time, takes_millis, millis, text) in [
            (1_790_762_400_000_i64, true, Some(1_790_762_400_000), "0"),
            (1_790_762_400_000, false, None, "1790762400000"),
            (1_790_762_400, true, None, "1790762400"),
            (0, true, None, "0"),
        ] {
            let wanted = Wanted { paths: vec!["ts"], time: Some(0), takes_millis, need: &|_| Need::All };
            let (record, mut picked) =
                (schema.encode(None, &format!(r#"{{"ts":{time}}}"#)).unwrap(), Picked::default());
            picked.clear(1);
            schema.pick(&schema.picks(&wanted).unwrap(), None, &record, &mut picked).unwrap();
            assert_eq!((picked.millis, &picked.text[picked.found[0].clone()]), (millis, text.as_bytes()));
        }
    }
}
