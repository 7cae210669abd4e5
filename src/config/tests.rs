use super::*;
use crate::time::Span;

const HEAD: &str = "name = \"shop\"\n[stream.views]\ntopics = [\"views\"]\n";

fn parse(rest: &str) -> Result<Config> {
    source::parse(&format!("{HEAD}{rest}"), "file", &|name| (name == "SET").then(|| "7s".to_owned()))
}

fn error(rest: &str) -> String {
    parse(rest).unwrap_err().to_string()
}

#[test]
fn a_misspelt_key_gets_its_place_and_the_nearest_right_one() {
    assert_eq!(
        error("\n  watermark_dealy = \"1s\""),
        "file: line 5, column 3: unknown key `watermark_dealy`; did you mean `watermark_delay`?"
    );
    assert!(error("[window.w]\ntumbling = \"1m\"\nvalues = { a = { summ = \"b\" } }").ends_with("did you mean `sum`?"));
    assert!(error("[analyzer.a]\nkind = \"top_k\"").ends_with("did you mean `topk`?"));
}

#[test]
fn every_wrong_setting_names_its_line_and_cause() {
    for (rest, line, cause) in [
        ("idle_after = 10", 4, "duration with its unit"),
        ("idle_after = \"1m\"\ndormant_after = \"5s\"", 5, "at least `idle_after`"),
        ("time_zone = \"Berlin\"", 4, "IANA"),
        ("time = \"${UNSET}\"", 4, "\"UNSET\" is not set"),
        ("[window.w]\nkey = \"a\"", 4, "exactly one of"),
        ("[window.w]\ntumbling = \"1m\"\nstream = \"clicks\"", 6, "one of `views`"),
        ("time_format = \"%b %d %T\"", 4, "cannot be read as a date and time"),
        ("[window.w]\nhopping = { size = \"1m\", every = \"5m\" }", 4, "swap them"),
        ("[window.w]\ntumbling = \"1m\"\nvalues.p = { quantile = \"x\", q = 95 }", 6, "`q` from 0 to 1"),
        ("[window.w]\ntumbling = \"1m\"\nwhere = { a = { gteq = 1 } }", 6, "did you mean `gte`"),
        ("[series.s]\nindex = \"a\"", 4, "missing key `bucket`"),
        ("[series.s]\nbucket = \"1h\"\nprevious = \"before\"", 6, "a change feed needs"),
        ("[series.s]\nbucket = \"1h\"\nlayout = \"packed\"\nttl.field = \"t\"", 6, "a packed series takes neither"),
        ("[analyzer.a]\nkind = \"uv\"", 4, "needs `of`"),
        ("[analyzer.a]\nwindow = \"30d\"", 4, "10000 buckets"),
        ("[analyzer.a]\nprefix = \"p\"\n[analyzer.b]\nprefix = \"p:q\"", 7, "collide"),
        ("[kafka]\nproperties = { \"isolation.level\" = \"read_uncommitted\" }", 5, "sets \"isolation.level\" itself"),
        ("[kafka]\nproperties = { \"no.such\" = \"1\" }", 5, "refuses \"no.such\""),
    ] {
        let error = error(rest);
        assert!(error.starts_with(&format!("file: line {line},")) && error.contains(cause), "{rest}: {error}");
    }
}

#[test]
fn variables_are_filled_in_and_bare_dollars_stay() {
    let config = parse("watermark_delay = \"${SET}\"\nidle_after = \"${UNSET:-3s}\"\ntime = \"$ts\"").unwrap();
    let stream = &config.streams[0];
    assert_eq!((stream.watermark_delay, stream.idle_after), (Span::from_seconds(7), Span::from_seconds(3)));
    assert_eq!(stream.time.as_ref().unwrap().path(), "$ts");
}

#[test]
fn secrets_stay_out_of_errors_and_debug_output() {
    assert!(!error("[redis]\nurl = \"http://:hunter2@host\"").contains("hunter2"));
    assert!(!error("[cassandra]\npassword = hunter2").contains("hunter2"));
    assert!(!error("[kafka]\nproperties = \"sasl.password=hunter2\"").contains("hunter2"));
    let config = parse("[cassandra]\nusername = \"u\"\npassword = \"hunter2\"\n[redis]\nurl = \"redis://:hunter2@h\"");
    assert!(!format!("{:?}", config.unwrap()).contains("hunter2"));
}

#[test]
fn ranks_are_worked_out_in_decimal() {
    assert_eq!(Fraction::new(0.29).rank(101), Some(29));
    assert_eq!(Fraction::new(7.0).rank(4), Some(3));
    assert_eq!(Fraction::new(0.5).rank(0), None);
}
