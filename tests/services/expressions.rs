//! Generated expressions give what PostgreSQL gives.

use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::output_of;
use crate::postgres::postgres;

const EXPRESSIONS: usize = 3000;
const TEXTS: [&str; 10] = ["", "a", "A b", "a,b,,c", " ab ", "50%", "a_c", "abcabc", "x\ny", "né"];
const NUMBERS: [&str; 10] = ["0", "1", "2", "7", "0.1", "0.2", "2.5", "19.99", "1e2", "1000003"];

/// Writes expressions of a wanted type, with few parentheses, so that precedence is compared too.
struct Generator(Rng);

impl Generator {
    /// In a template, `N`, `T` and `B` after a `$` stand for a number, a text and a boolean, and `I` for a small integer.
    fn of(&mut self, kind: char, depth: u32) -> String {
        let (leaves, templates): (Vec<String>, &[&str]) = match kind {
            'I' => (["-2", "0", "1", "2", "3", "9"].map(String::from).into(), &[]),
            'N' => (
                NUMBERS.iter().chain(&["n", "m", "n", "m"]).map(|leaf| leaf.to_string()).collect(),
                &[
                    "$N + $N",
                    "$N - $N",
                    "$N * $N",
                    "($N) * - ($N)",
                    "$N % ‹$N›",
                    "$N / ‹d›",
                    "abs($N)",
                    "round(«$N»)",
                    "round(«$N», $I)",
                    "floor(«$N»)",
                    "ceil(«$N»)",
                    "coalesce($N, $N)",
                    "nullif($N, $N)",
                    "least($N, $N, $N)",
                    "greatest($N, $N)",
                    "length($T)",
                    "CAST($N AS BIGINT)",
                    "CAST($B AS INTEGER)",
                    "CASE WHEN $B THEN $N WHEN $B THEN $N END",
                    "CASE $T WHEN $T THEN $N ELSE $N END",
                ],
            ),
            'T' => (
                TEXTS.iter().map(|text| format!("'{text}'")).chain(["s", "t", "s", "t"].map(String::from)).collect(),
                &[
                    "$T || $T",
                    "lower($T)",
                    "upper($T)",
                    "trim($T)",
                    "substr($T, $I)",
                    "substr($T, $I, 2)",
                    "replace($T, $T, $T)",
                    "split_part($T, ',', 2)",
                    "split_part($T, $T, -1)",
                    "concat($T, n, $T)",
                    "coalesce($T, $T)",
                    "nullif($T, $T)",
                    "CAST(CAST($N AS BIGINT) AS TEXT)",
                    "CASE WHEN $B THEN $T ELSE $T END",
                    r"regexp_replace($T, '(a)(.)', '\2\&$1')",
                    "regexp_replace($T, '[ab]+', $T, 'gi')",
                ],
            ),
            _ => (
                ["p", "q", "p", "q", "true", "false"].map(String::from).into(),
                &[
                    "$B AND $B",
                    "$B OR $B",
                    "NOT $B",
                    "$N = $N",
                    "$N <> $N",
                    "$N < $N",
                    "$N >= $N",
                    "$T = $T",
                    "$T != $T",
                    "($B) = ($B)",
                    "$N IS NULL",
                    "$T IS NOT NULL",
                    "($B) IS NULL",
                    "$N IS DISTINCT FROM $N",
                    "$T IS NOT DISTINCT FROM $T",
                    "$N IN ($N, $N)",
                    "$T NOT IN ($T, $T)",
                    "$N BETWEEN $N AND $N",
                    "$N NOT BETWEEN $N AND $N",
                    "$T LIKE 'a%'",
                    "$T NOT LIKE '%b_'",
                    "$T ILIKE '%A%c%'",
                    r"$T LIKE '%\%'",
                    "$T LIKE '_'",
                    "starts_with($T, $T)",
                    "regexp_like($T, '^a.*c$')",
                    "coalesce($B, $B)",
                ],
            ),
        };
        let Some(template) = self.0.choice(templates).filter(|_| depth > 0 && self.0.u8(0..6) > 0) else {
            return self.0.choice(leaves).unwrap();
        };
        let (mut rest, mut text) = (*template, String::new());
        while let Some(at) = ["$N", "$T", "$B", "$I"].iter().filter_map(|hole| rest.find(hole)).min() {
            text.extend([&rest[..at], &self.of(rest.as_bytes()[at + 1].into(), depth - 1)]);
            rest = &rest[at + 2..];
        }
        text + rest
    }

    fn event(&mut self, id: usize) -> Value {
        let mut pick =
            |options: Vec<Value>| self.0.choice(options.into_iter().chain([Value::Null]).collect::<Vec<_>>());
        let numbers = || [0.0, 1.0, -3.0, 0.5, -2.5, 0.07, 149.95].map(Value::from).to_vec();
        let (texts, flags) = (|| TEXTS.map(Value::from).to_vec(), || vec![json!(true), json!(false)]);
        json!({
            "id": id, "n": pick(numbers()), "m": pick(numbers()), "d": pick([0, 2, -4, 5].map(Value::from).to_vec()),
            "s": pick(texts()), "t": pick(texts()), "p": pick(flags()), "q": pick(flags()),
        })
    }
}

/// PostgreSQL truncates a quotient of integers, fails on a zero divisor, and rounds integers as floats.
fn for_postgres(expression: &str) -> String {
    let guarded = expression.replace('‹', "nullif((").replace('›', ")::numeric, 0)");
    guarded.replace('«', "(").replace('»', ")::numeric")
}

fn for_tidemark(expression: &str) -> String {
    expression.replace(['‹', '«'], "(").replace(['›', '»'], ")")
}

#[test]
fn generated_expressions_give_what_postgresql_gives() {
    let (folder, mut generator) = (tempfile::tempdir().unwrap(), Generator(Rng::with_seed(16)));
    let events: Vec<Value> = (0..40).map(|id| generator.event(id)).collect();
    let expressions: Vec<String> = (0..EXPRESSIONS).map(|place| generator.of(['N', 'T', 'B'][place % 3], 3)).collect();

    let columns = "id int, n numeric, m numeric, d numeric, s text, t text, p boolean, q boolean";
    let mut statements = format!(
        "CREATE TABLE events AS SELECT * FROM json_to_recordset('{}') AS event({columns});\n\n\
         CREATE TABLE answers (place int, id int, answer json);\n\n",
        json!(events)
    );
    for (place, expression) in expressions.iter().enumerate() {
        let typed = format!("({})::{}", for_postgres(expression), ["numeric", "text", "boolean"][place % 3]);
        statements += &format!("INSERT INTO answers SELECT {place}, id, to_json({typed}) FROM events;\n\n");
    }
    let answers = folder.path().join("answers");
    let all = "SELECT encode(convert_to(json_agg(answer ORDER BY id, place)::text, 'UTF8'), 'hex') FROM answers";
    postgres(folder.path(), &format!("{statements}COPY ({all}) TO '{}';\n\n", answers.display()));
    let hex = std::fs::read_to_string(answers).unwrap();
    let bytes = (0..hex.trim().len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
    let expected: Vec<Value> = serde_json::from_slice(&bytes.collect::<Vec<_>>()).unwrap();

    let fields =
        expressions.iter().enumerate().map(|(place, one)| format!("f{place} = {}\n", json!(for_tidemark(one))));
    let config = format!("name = 'n'\n[stream.s]\ntopics = 't'\n[stream.s.fields]\n{}", fields.collect::<String>());
    std::fs::write(folder.path().join("job.toml"), config).unwrap();
    std::fs::write(folder.path().join("events"), events.iter().map(|event| format!("{event}\n")).collect::<String>())
        .unwrap();
    let mut replay = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    let printed = output_of(replay.current_dir(&folder).args(["replay", "events", "--events", "--config", "job.toml"]));

    let (mut expected, mut differences) = (expected.iter(), std::collections::BTreeMap::new());
    for (line, event) in printed.lines().zip(&events) {
        let found: Value = serde_json::from_str(line).unwrap();
        for (place, expression) in expressions.iter().enumerate() {
            let (found, expected) = (&found[format!("f{place}")], expected.next().unwrap());
            if found != expected && found.as_f64().is_none_or(|found| Some(found) != expected.as_f64()) {
                let difference = format!("{expression} is {found}, not {expected}, for {event}");
                differences.insert((expression.len(), place), difference);
            }
        }
    }
    assert_eq!(expected.len(), 0, "some events were not printed");
    assert!(differences.is_empty(), "{:#?}", differences.values().take(12).collect::<Vec<_>>());
}
