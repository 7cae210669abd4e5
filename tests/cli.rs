//! The commands that need no services.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};

const CONFIG: &str = "name = 'n'\n[stream.s]\ntopics = 't'\ntime = 'ts'\n[window.w]\ntumbling = '1d'\n";

fn start(config: &str, arguments: &[&str]) -> (Child, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    command
        .args(arguments)
        .env("TZ", "Pacific/Auckland")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    if !config.is_empty() {
        command.arg("--config").arg(file.path());
    }
    (command.spawn().unwrap(), file)
}

fn call(config: &str, arguments: &[&str], input: &[u8]) -> Output {
    let (mut child, _file) = start(config, arguments);
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

fn lines(output: &Output) -> Vec<Value> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

#[test]
fn replay_reads_files_as_people_save_them_whatever_the_hosts_zone() {
    let clean = "{\"ts\":\"2026-09-30T23:00:00Z\"}\n{\"ts\":1790809200}\n";
    let expected = lines(&call(CONFIG, &["replay", "-"], clean.as_bytes()));
    assert_eq!(json!([expected[0]["start"], expected[0]["values"]]), json!(["2026-09-30T00:00:00Z", { "count": 2 }]));
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [windows.as_bytes(), &utf16, clean.trim_end().as_bytes()] {
        assert_eq!(
            lines(&call(&format!("\u{feff}{}", CONFIG.replace('\n', "\r\n")), &["replay", "-"], input)),
            expected
        );
    }
}

#[test]
fn replay_names_the_line_of_each_dead_letter_and_goes_on() {
    let input = format!("\n{{\"ts\":0}}\n{{\"x\":\"{}\"}}\n{{\"ts\":1790809200}}", "x".repeat(9 << 20));
    let printed = lines(&call(CONFIG, &["replay", "-"], input.as_bytes()));
    assert_eq!(
        printed.iter().map(|line| json!([line["kind"], line["line"]])).collect::<Value>(),
        json!([["dead", 2], ["dead", 3], ["final", null]])
    );
    assert!(
        printed[0]["reason"].as_str().unwrap().contains("`time_unit`")
            && printed[1]["reason"].as_str().unwrap().contains("4 MiB")
    );
}

#[test]
fn replay_streams_and_a_closed_pipe_ends_it_quietly() {
    let (mut child, _file) = start(CONFIG, &["replay", "-"]);
    let (mut stdin, mut first) = (child.stdin.take().unwrap(), String::new());
    stdin.write_all(b"broken\n").unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut first).unwrap();
    assert!(first.starts_with("{\"kind\":\"dead\",\"line\":1,"), "{first}");
    while stdin.write_all(b"broken\n").is_ok() {}
    let mut complaint = String::new();
    child.stderr.take().unwrap().read_to_string(&mut complaint).unwrap();
    assert_eq!((child.wait().unwrap().code(), complaint.as_str()), (Some(0), ""));
}

#[test]
fn advise_measures_lateness_and_its_shares_are_those_of_a_replay() {
    // One event a second; every tenth is 2.5 s behind the one before, and the last 99 s.
    let behind = |n: i64| if n == 999 { 100_000 } else { 3500 * i64::from(n % 10 == 1 && n > 1) };
    let input: String =
        (0..1000).map(|n| format!("{{\"ts\":{}}}\n", 1_790_762_400_000 + n * 1000 - behind(n))).collect();
    let printed = lines(&call("", &["advise", "-", "--time", "ts"], input.as_bytes()));
    let lateness = json!({ "kind": "lateness", "events": 1000, "share_behind": 0.1, "p50_ms": 0, "p90_ms": 0, "p99_ms": 2500, "p99_9_ms": 2500, "max_ms": 99_000 });
    assert_eq!(printed[0], lateness);
    assert_eq!(
        printed[printed.len() - 1],
        json!({ "kind": "advice", "watermark_delay": "5s", "allowed_lateness": "5m" })
    );

    for choice in &printed[1..printed.len() - 1] {
        let (delay, lateness) = (&choice["watermark_delay"], &choice["allowed_lateness"]);
        let config = CONFIG.replace(
            "[window.w]\ntumbling = '1d'",
            &format!("watermark_delay = {delay}\n[window.w]\ntumbling = '1m'\nallowed_lateness = {lateness}"),
        );
        let records = lines(&call(&config, &["replay", "-"], input.as_bytes()));
        let share = |kind: &str| records.iter().filter(|record| record["kind"] == kind).count() as f64 / 1000.0;
        assert_eq!(
            json!([choice["corrected"], choice["too_late"]]),
            json!([share("correction"), share("too_late")]),
            "{choice}"
        );
    }
}

#[test]
fn a_wrong_call_or_configuration_exits_2_with_its_cause() {
    for (config, arguments, cause) in [
        (
            &*format!("{CONFIG}alowed_lateness = '1s'"),
            &["check", "--offline"][..],
            "line 7, column 1: unknown key `alowed_lateness`; did you mean `allowed_lateness`?",
        ),
        (CONFIG, &["replay", "no-such-file"], "cannot read no-such-file"),
        (CONFIG, &["replay", "-", "--stream", "x"], "the configuration has `s`"),
        (CONFIG, &["query", "window", "w", "--from", "-1h", "--to", "-2h"], "swap them"),
        (CONFIG, &["query", "series", "\u{1b}[2J"], "no series named"),
        ("", &["advise", "-"], "--time FIELD"),
        ("", &["status"], "--config FILE"),
    ] {
        let output = call(config, arguments, b"");
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && complaint.contains(cause) && !complaint.contains('\u{1b}'),
            "{complaint}"
        );
    }
}

#[test]
fn init_proposes_a_configuration_that_passes_the_check_and_fits_the_sample() {
    let event = |n: i64| json!({ "n": n, "meta": { "event_id": format!("r{n}"), "at": format!("2026-09-30 10:00:{:02}Z", n ^ 1) }, "path": format!("/{}", n % 3), "bytes": n % 7 });
    let sample: String = (0..50).map(|n| format!("{}\n", event(n))).collect();
    let proposed = String::from_utf8(call("", &["init", "-"], sample.as_bytes()).stdout).unwrap();
    for line in [
        "time = \"meta.at\"",
        "id = \"meta.event_id\"",
        "key = \"path\"",
        "watermark_delay = \"10s\"",
        "total.sum = \"bytes\"",
        "layout = \"packed\"",
    ] {
        assert!(proposed.lines().any(|found| found == line), "no {line} in {proposed}");
    }
    assert_eq!(
        lines(&call(&proposed, &["replay", "-"], sample.as_bytes()))
            .iter()
            .map(|record| &record["values"]["count"])
            .collect::<Vec<_>>(),
        [17, 17, 16]
    );
    for config in [proposed, String::from_utf8(call("", &["init"], b"").stdout).unwrap()] {
        assert_eq!(lines(&call(&config, &["check", "--offline"], b""))[0]["ok"], true);
    }
}

#[test]
fn init_leaves_open_what_the_sample_does_not_settle_and_says_so() {
    let event = |n: i64| {
        let time = format!("2026-09-30 10:00:{:02}", 7 * n);
        json!({ "started": "2026-09-29 08:00:00", "written": time, "source": { "txId": 700 + n }, "store_id": n % 2 })
    };
    let output = call("", &["init", "-"], (0..6).map(|n| format!("{}\n", event(n))).collect::<String>().as_bytes());
    let (proposed, warnings) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    let settings: toml::Table = proposed.parse().unwrap();
    assert_eq!(
        json!([settings["stream"]["events"], settings["window"]["per_minute"]["values"]]),
        json!([{ "topics": ["events"], "time": "written", "watermark_delay": "10s" }, { "count": "count" }])
    );
    for key in ["id", "key", "sum", "time_zone"] {
        assert!(warnings.contains(&format!("`{key}` is left open")), "{warnings}");
    }
    for key in ["id", "key", "total.sum", "index"] {
        assert!(proposed.contains(&format!("# {key} = \"<field>\"\n")), "{proposed}");
    }
}

#[test]
fn init_takes_the_time_of_the_event_and_not_that_of_its_arrival_or_an_id() {
    let event = |n: i64| {
        let millis = 1_790_809_200_000 + 1000 * n;
        format!("{}\n", json!({ "order": millis, "received_ms": millis + 70, "event_ms": millis }))
    };
    let proposed = call("", &["init", "-"], (0..20).map(event).collect::<String>().as_bytes()).stdout;
    assert!(String::from_utf8(proposed).unwrap().contains("\ntime = \"event_ms\"\n"));
}

#[test]
fn replay_ends_with_a_summary_of_what_it_left_out() {
    let config = format!("{CONFIG}key = 'campaing'\nvalues = {{ a.sum = 'bytes', b.sum = 'items.price' }}");
    let input = br#"{"ts":1790809200,"campaign":"x","bytes":"-","items":[{"price":1}]}
        broken"#;
    let summary = String::from_utf8(call(&config, &["replay", "-"], input).stderr).unwrap();
    for part in [
        "read 2 records: 1 accepted, 1 dead, 0 skipped; events with an unusable value: 1",
        "such as line 1: the field `bytes` is \"-\"",
        "the field `items.price` meets a list at `items`",
        "1 dead letter (not_json), such as line 2",
        "no event has had the field `campaing`; the nearest that events do have is `campaign`",
    ] {
        assert!(summary.contains(part), "no {part:?} in {summary}");
    }
}

#[test]
fn a_gzip_file_gives_what_its_text_gives_and_one_that_is_cut_short_is_an_error() {
    let text: String = (0..2000).map(|n| format!("{{\"ts\":{}}}\n", 1_790_809_200 + n)).collect();
    // Rotated logs are often joined as they are.
    let members = text.as_bytes().chunks(10_000).flat_map(|part| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap()
    });
    let (packed, file) = (members.collect::<Vec<u8>>(), tempfile::NamedTempFile::with_suffix(".jsonl.gz").unwrap());
    let path = file.path().to_str().unwrap();
    for (config, command) in [(CONFIG, "replay"), (CONFIG, "advise"), ("", "init")] {
        std::fs::write(path, &packed).unwrap();
        let (of_file, of_text) = (call(config, &[command, path], b""), call(config, &[command, "-"], text.as_bytes()));
        assert!(of_file.status.success() && !of_file.stdout.is_empty() && of_file.stdout == of_text.stdout);
        std::fs::write(path, &packed[..packed.len() - 20]).unwrap();
        let cut = call(config, &[command, path], b"");
        assert!(!cut.status.success() && String::from_utf8(cut.stderr).unwrap().contains(path), "{command}");
    }
}
