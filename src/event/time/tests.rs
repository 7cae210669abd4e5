use crate::config::Config;
use crate::event::Json;

const BERLIN: &str = "time_zone = 'Europe/Berlin'";

/// Reads a JSON value under the stream's `settings`, in a record that is stamped `near`.
fn read_near(json: &str, settings: &str, near: Option<&str>) -> Result<(String, bool), String> {
    let config = Config::parse(&format!("name = 'n'\n[stream.s]\ntopics = 't'\n{settings}")).unwrap();
    let near = near.map(|near| near.parse::<jiff::Timestamp>().unwrap().into());
    let reading = Json(json).time(&config.streams[0].time_settings(), near)?;
    Ok((reading.time.to_string(), reading.is_guessed))
}

fn read(text: &str, settings: &str) -> Result<String, String> {
    read_near(&serde_json::json!(text).to_string(), settings, None).map(|(time, is_guessed)| {
        assert!(!is_guessed, "{text}");
        time
    })
}

#[test]
fn one_instant_in_every_spelling() {
    let (precise, whole) = ("2026-09-30T10:04:00.123Z", "2026-09-30T10:04:00Z");
    for (text, instant) in [
        ("1790762640.123", precise),
        ("1.790762640123e9", precise),
        ("1790762640123", precise),
        (" 1790762640123.9 ", precise),
        ("1790762640123456", precise),
        ("1790762640123456789", precise),
        ("2026-09-30T10:04:00.123Z", precise),
        ("2026-09-30t10:04:00.123999z", precise),
        ("2026-09-30 12:04:00,123+02:00", precise),
        ("2026-09-30T15:34:00.123+0530", precise),
        ("2026-09-30 10:04:00.123 UTC", precise),
        ("2026-09-30 03:04:00.123 -0700", precise),
        ("2026-09-30 10:04:00.123456789 +0000 UTC", precise),
        ("2026-09-30 15:34:00.123 +0530 IST m=+15.000412001", precise),
        ("/Date(1790762640123)/", precise),
        ("/Date(1790762640123+0200)/", precise),
        ("2026-09-30T12:04:00[Europe/Paris]", whole),
        ("2026-09-30T12:04:00+02:00[Europe/Paris]", whole),
        ("2026-09-30 06:04:00 America/New_York", whole),
        ("2026-09-30 19:04:00 JST", whole),
        ("2026-09-30 12:04:00 GMT+2", whole),
        ("Wed, 30 Sep 2026 12:04:00 CEST", whole),
        ("Wed, 30 Sep 2026 19:04:00 JST", whole),
        ("Wed, 30 Sep 2026 03:04:00 -0700 (PDT)", whole),
        ("Wed, 30 Sep 2026 10:04:00 GMT", whole),
        ("[30/Sep/2026:12:04:00 +0200]", whole),
        ("Wed Sep 30 12:04:00 CEST 2026", whole),
        ("Wed Sep 30 10:04:00 +0000 2026", whole),
        ("Wed Sep 30 2026 12:04:00 GMT+0200 (Central European Summer Time)", whole),
    ] {
        // A time that names its zone pays no heed to the stream's.
        for settings in ["", "time_zone = 'Pacific/Auckland'"] {
            assert_eq!(read(text, settings).as_deref(), Ok(instant), "{text}");
        }
    }
    for json in [
        "[2026,9,30,12,4,0,123000000]",
        r#"{"seconds":"1790762640","nanos":123000000}"#,
        r#"{"$date":{"$numberLong":"1790762640123"}}"#,
        r#"{"$date":"2026-09-30T10:04:00.123Z"}"#,
    ] {
        assert_eq!(read_near(json, BERLIN, None), Ok((precise.into(), false)), "{json}");
    }
    assert_eq!(read_near("[2026,9,30,12,4]", BERLIN, None), Ok((whole.into(), false)));
}

#[test]
fn an_ambiguous_time_names_the_setting_that_settles_it() {
    let format = |format: &str| format!("time_format = '{format}'\n{BERLIN}");
    for (text, settled, instant) in [
        ("0", "time_unit = 's'", "1970-01-01T00:00:00Z"),
        ("-1", "time_unit = 'us'", "1969-12-31T23:59:59.999Z"),
        ("-0.5", "time_unit = 's'", "1969-12-31T23:59:59.500Z"),
        ("9223372036854775807", "time_unit = 'ns'", "2262-04-11T23:47:16.854Z"),
        ("2026-09-30 12:04:00", BERLIN, "2026-09-30T10:04:00Z"),
        ("2026/09/30 12:04:00", BERLIN, "2026-09-30T10:04:00Z"),
        ("Wed, 30 Sep 2026 15:34:00 IST", "time_zone = 'Asia/Kolkata'", "2026-09-30T10:04:00Z"),
        ("Wed, 30 Sep 2026 11:04:00 IST", "time_zone = 'Europe/Dublin'", "2026-09-30T10:04:00Z"),
        ("2026-09-30 18:04:00 CST", "time_zone = 'Asia/Shanghai'", "2026-09-30T10:04:00Z"),
        ("202609301204", &format("%Y%m%d%H%M"), "2026-09-30T10:04:00Z"),
        ("01/02/2026", &format("%d/%m/%Y"), "2026-01-31T23:00:00Z"),
        ("Sep 30, 2026, 12:04:00\u{202f}PM", &format("%b %d, %Y, %I:%M:%S %p"), "2026-09-30T10:04:00Z"),
    ] {
        let setting = format!("`{}`", settled.split_once(' ').unwrap().0);
        assert!(read(text, "").unwrap_err().contains(&setting), "{text}");
        assert_eq!(read(text, settled).as_deref(), Ok(instant), "{text}");
    }
}

#[test]
fn a_zone_that_cannot_be_read_is_never_taken_for_another() {
    for (text, cause) in [
        ("Wed, 30 Sep 2026 15:34:00 IST", "several meanings"),
        ("2026-09-30 15:34:00 XYZT", "unknown"),
        ("2026-09-30T12:04:00[Mars/Olympus]", "unknown"),
        ("2026-09-30 03:04:00 PM", "`time_format`"),
        ("2026-09-30 12:04:00 (Tokyo)", "no offset"),
        ("2026-03-29 02:30:00", "skips"),
    ] {
        assert!(read(text, BERLIN).unwrap_err().contains(cause), "{text}");
    }
    assert!(read("9223372036854775807", "time_unit = 's'").unwrap_err().contains("years"));
}

#[test]
fn a_format_reads_every_spelling_of_a_zone() {
    for zone in ["%z", "%:z", "%Z"] {
        for text in ["12:04+0200", "12:04+02:00", "12:04+02", "10:04Z", "12:04CEST", "19:04Asia/Tokyo"] {
            let time = read(&format!("30.09.2026 {text}"), &format!("time_format = '%d.%m.%Y %H:%M{zone}'"));
            assert_eq!(time.as_deref(), Ok("2026-09-30T10:04:00Z"), "{text} by {zone}");
        }
    }
}

#[test]
fn the_records_timestamp_settles_a_missing_year_and_a_repeated_hour() {
    for (text, stamp, instant, is_guessed) in [
        ("2026-10-25 02:30:00", "2026-10-25T00:31:00Z", "2026-10-25T00:30:00Z", false),
        ("2026-10-25 02:30:00", "2026-10-25T01:29:00Z", "2026-10-25T01:30:00Z", false),
        ("2026-10-25 02:30:00", "2026-10-27T00:00:00Z", "2026-10-25T01:30:00Z", true),
        ("Dec 31 23:59:58", "2026-12-31T23:00:05Z", "2026-12-31T22:59:58Z", false),
        ("Jan  1 00:00:02", "2026-12-31T22:59:59Z", "2026-12-31T23:00:02Z", false),
        ("Jul  1 12:00:00", "2026-09-30T00:00:00Z", "2026-07-01T10:00:00Z", true),
        ("Nov  1 12:00:00", "2026-09-30T00:00:00Z", "2025-11-01T11:00:00Z", true),
        ("Feb 29 12:00:00", "2026-09-30T00:00:00Z", "2024-02-29T11:00:00Z", true),
    ] {
        let found = read_near(&format!("\"{text}\""), BERLIN, Some(stamp));
        assert_eq!(found, Ok((instant.into(), is_guessed)), "{text} near {stamp}");
    }
    assert!(read("Jul  1 12:00:00", BERLIN).unwrap_err().contains("send the year"));
}
