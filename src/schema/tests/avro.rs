use apache_avro::types::Value as Avro;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;

pub fn avro_bytes(schema: &apache_avro::Schema, value: Avro) -> Vec<u8> {
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(schema).build().unwrap();
    writer.write_value_to_vec(value).unwrap()
}

fn decimal(unscaled: &[u8]) -> Avro {
    Avro::Decimal(apache_avro::Decimal::new(unscaled).unwrap())
}

/// Makes a random value of its type, and the JSON that it must become.
type Maker = Box<dyn Fn(&mut Rng) -> (Avro, Value)>;

fn maker<T: Clone + Into<Value> + 'static>(make: fn(&mut Rng) -> T, wrap: fn(T) -> Avro) -> Maker {
    Box::new(move |random| {
        let value = make(random);
        (wrap(value.clone()), value.into())
    })
}

fn random_record(random: &mut Rng, depth: u8) -> (Value, Maker) {
    let fields = (0..random.usize(1..6)).map(|index| (format!("f{index}"), random_type(random, depth + 1)));
    let (schemas, makers): (Vec<_>, Vec<_>) =
        fields.map(|(name, (schema, make))| (json!({ "name": name, "type": schema }), (name, make))).unzip();
    let make = move |random: &mut Rng| {
        let made = makers.iter().map(|(name, make)| (name, make(random)));
        let (fields, members): (_, serde_json::Map<_, _>) =
            made.map(|(name, (value, json))| ((name.clone(), value), (name.clone(), json))).unzip();
        (Avro::Record(fields), members.into())
    };
    (json!({ "type": "record", "name": format!("R{}", random.u64(..)), "fields": schemas }), Box::new(make))
}

fn random_type(random: &mut Rng, depth: u8) -> (Value, Maker) {
    match random.u8(0..if depth > 3 { 9 } else { 14 }) {
        0 => (json!("boolean"), maker(Rng::bool, Avro::Boolean)),
        1 => (json!("int"), maker(|random| random_long(random) as i32, Avro::Int)),
        2 => (json!("long"), maker(random_long, Avro::Long)),
        3 => (json!("double"), maker(|random| random_long(random) as f64 * random.f64(), Avro::Double)),
        4 => (json!("string"), maker(random_text, Avro::String)),
        5 => (
            json!("bytes"),
            maker(
                |random| BASE64_STANDARD.encode(random_text(random)),
                |text| Avro::Bytes(BASE64_STANDARD.decode(text).unwrap()),
            ),
        ),
        6 => (
            json!({ "type": "enum", "name": format!("E{}", random.u64(..)), "symbols": ["A", "B"] }),
            maker(
                |random| random.choice(["A", "B"]).unwrap(),
                |symbol| Avro::Enum((symbol == "B").into(), symbol.into()),
            ),
        ),
        7 => (
            json!({ "type": "long", "logicalType": "timestamp-micros" }),
            Box::new(|random| {
                let micros = random_long(random) % 60_000_000_000_000_000;
                (Avro::TimestampMicros(micros), jiff::Timestamp::from_microsecond(micros).unwrap().to_string().into())
            }),
        ),
        8 => (
            json!({ "type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 3 }),
            Box::new(|random| {
                let unscaled = random_long(random) as i32;
                (decimal(&unscaled.to_be_bytes()), (f64::from(unscaled) / 1000.0).into())
            }),
        ),
        9 => random_record(random, depth),
        10 | 11 => {
            let ((items, make), is_map) = (random_type(random, depth + 1), random.bool());
            let schema = if is_map {
                json!({ "type": "map", "values": items })
            } else {
                json!({ "type": "array", "items": items })
            };
            let make = move |random: &mut Rng| {
                let (values, jsons): (Vec<_>, Vec<_>) = (0..random.usize(0..4)).map(|_| make(random)).unzip();
                let names = || (0..).map(|index| format!("\"{index}"));
                match is_map {
                    true => (Avro::Map(names().zip(values).collect()), names().zip(jsons).collect()),
                    false => (Avro::Array(values), jsons.into()),
                }
            };
            (schema, Box::new(make))
        }
        _ => match random_type(random, depth + 1) {
            (union @ Value::Array(_), make) => (union, make),
            (branch, make) => {
                let make = move |random: &mut Rng| match (random.bool(), make(random)) {
                    (true, (value, json)) => (Avro::Union(1, value.into()), json),
                    (false, _) => (Avro::Union(0, Avro::Null.into()), Value::Null),
                };
                (json!(["null", branch]), Box::new(make))
            }
        },
    }
}

#[test]
fn what_apache_avro_writes_is_read_and_it_reads_what_is_written() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let (text, make) = random_record(random, 0);
        let (ours, theirs) = (compiled("AVRO", &text.to_string()), apache_avro::Schema::parse(text.clone()).unwrap());
        let (value, expected) = make(random);
        let record = avro_bytes(&theirs, value.clone());
        assert_eq!(json_of(&ours, &record), expected, "seed {seed}");

        let written = ours.encode(None, &expected.to_string()).unwrap();
        let reader = apache_avro::reader::datum::GenericDatumReader::builder(&theirs).build().unwrap();
        assert_eq!(reader.read_value(&mut &written[..]).unwrap(), value, "seed {seed}");
        check_narrowing(&ours, &record, random);
    }
}

#[test]
fn logical_types_keep_every_digit() {
    let long = |logical: &str| format!(r#"{{"type": "long", "logicalType": "{logical}"}}"#);
    let fixed = |size: u8, more: &str| format!(r#"{{"type": "fixed", "name": "F", "size": {size}, {more}}}"#);
    let cases = [
        (long("timestamp-millis"), Avro::TimestampMillis(-1), r#""1969-12-31T23:59:59.999Z""#),
        (long("timestamp-millis"), Avro::TimestampMillis(i64::MAX), "9223372036854775807"),
        (long("timestamp-nanos"), Avro::TimestampNanos(1_000_000_001), r#""1970-01-01T00:00:01.000000001Z""#),
        (long("local-timestamp-micros"), Avro::LocalTimestampMicros(60_000_000), r#""1970-01-01T00:01:00""#),
        (long("time-micros"), Avro::TimeMicros(3_600_500_000), r#""01:00:00.5""#),
        (long("unheard-of"), Avro::Long(i64::MIN), "-9223372036854775808"),
        (r#"{"type": "int", "logicalType": "date"}"#.into(), Avro::Date(20_000), r#""2024-10-04""#),
        (r#""float""#.into(), Avro::Float(0.1), "0.1"),
        (
            fixed(20, r#""logicalType": "decimal", "precision": 45, "scale": 4"#),
            decimal(&[[0xff].as_slice(), &[0; 16]].concat()),
            "-34028236692093846346337460743176821.1456",
        ),
        (fixed(2, r#""logicalType": "decimal", "precision": 4, "scale": 4"#), decimal(&[0xff, 0xfb]), "-0.0005"),
        (
            r#"{"type": "bytes", "logicalType": "big-decimal"}"#.into(),
            Avro::BigDecimal("12.50".parse().unwrap()),
            "12.50",
        ),
        (
            fixed(16, r#""logicalType": "uuid""#),
            Avro::Uuid(uuid::Uuid::from_u128(1)),
            r#""00000000-0000-0000-0000-000000000001""#,
        ),
    ];
    for (text, value, expected) in cases {
        let (ours, record) =
            (compiled("AVRO", &text), avro_bytes(&apache_avro::Schema::parse_str(&text).unwrap(), value));
        assert_eq!(text_of(&ours, &record).unwrap(), expected);
        assert_eq!(ours.encode(None, expected).unwrap(), record, "{expected}");
    }
}

#[test]
fn a_few_bytes_cannot_claim_much_time_or_memory() {
    let nulls = compiled("AVRO", r#"{"type": "array", "items": "null"}"#);
    assert!(text_of(&nulls, &[0xfe, 0xff, 0xff, 0xff, 0x7f, 0]).unwrap_err().contains("claims more values"));
    assert_eq!(text_of(&nulls, &[3, 0, 0]).unwrap(), "[null,null]");
    let endless = compiled("AVRO", r#"{"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}"#);
    assert!(text_of(&endless, &[]).unwrap_err().contains("nests deeper"));
    assert_eq!(text_of(&compiled("AVRO", r#""string""#), &[0xfe, 0xff, 0xff, 0x7f]).unwrap_err(), "it is cut short");
}

#[test]
fn encoding_fills_in_defaults_and_refuses_to_lose_anything() {
    let schema = compiled(
        "AVRO",
        r#"{"type": "record", "name": "R", "fields": [
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "scale": 2}, "default": "\u0001"},
            {"name": "n", "type": ["null", "double", "long"]}, {"name": "name", "type": "string", "default": null},
            {"name": "tags", "type": {"type": "array", "items": "string"}, "default": []}]}"#,
    );
    let again = |json| text_of(&schema, &schema.encode(None, json).map_err(|misfit| misfit.to_string())?);
    assert_eq!(again(r#"{"name": 7}"#).unwrap(), r#"{"price":0.01,"n":null,"name":"7","tags":[]}"#);
    assert_eq!(
        again(r#"{"name": "", "price": "1.5", "n": 9007199254740993, "tags": "one"}"#).unwrap(),
        r#"{"price":1.50,"n":9007199254740993,"name":"","tags":["one"]}"#
    );
    assert_eq!(again("{}").unwrap_err(), "the field `name` is missing, and has no default");
    assert_eq!(again(r#"{"name": "", "nmae": 1}"#).unwrap_err(), "the field `nmae` is not in the schema");
    assert!(again(r#"{"name": "", "price": 0.001}"#).unwrap_err().ends_with("a number with at most 2 places"));
}
