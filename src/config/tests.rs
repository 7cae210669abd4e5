use super::*;
use crate::time::Span;

const HEAD: &str = "name = \"shop\"\n[stream.views]\ntopics = [\"views\"]\n";

fn parse(rest: &str) -> Result<Config> {
    source::parse(&format!("{HEAD}{rest}"), Some("file".as_ref()), &|name| (name == "SET").then(|| "7s".to_owned()))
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
        ("time_format = \"%b %T\"", 4, "cannot be read as a date and time"),
        ("time_format = \"%F %I:%M\"", 4, "no %p"),
        ("time_format = \"%Y-%m-%d %H:%m\"", 4, "%M the minute"),
        ("[window.w]\nhopping = { size = \"1m\", every = \"5m\" }", 4, "swap them"),
        ("[window.w]\ntumbling = \"1m\"\nvalues.p = { quantile = \"x\", q = 95 }", 6, "`q` from 0 to 1"),
        ("[window.w]\ntumbling = \"1m\"\nwhere = { a = { gteq = 1 } }", 6, "did you mean `gte`"),
        ("[stream.more]\ntime = \"a\"", 4, "missing key `topics`"),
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
fn a_value_of_the_wrong_kind_gets_its_key_and_what_that_takes() {
    for (rest, cause) in [
        ("time = 5", "`time` takes a string in quotes, not a number"),
        ("start = 2026", r#"a time such as "2026-09-01", "2026-09-01T10:00:00Z" or "-7d""#),
        ("[window.w]\ntumbling = '1m'\nbackfill = true", r#"`backfill` takes a length such as "7d", or "all""#),
        ("finalize_idle = 'yes'", "`finalize_idle` takes true or false, not a string"),
        ("id = 2026-01-01", "`id` takes no bare date or time; put it in quotes"),
        ("[worker]\nconsumers = 0", "`consumers` takes a whole number from 1 to 255"),
        ("[worker]\nstate_budget = 'much'", "`state_budget` takes a byte size string such as \"1 MiB\""),
        ("[cassandra]\npartition_size = '100'", "`partition_size` goes from 16KiB to 1GiB"),
        ("[window]\nw = 5", "`w` takes a table, not a number"),
        ("[window.w]\nhopping = ['1m']", "`hopping` takes a table, not a list"),
        ("[kafka]\nbrokers = 5", "`brokers` takes a string, or a list of one or more strings"),
    ] {
        assert!(error(rest).ends_with(cause), "{rest}: {}", error(rest));
    }
}

/// The keys that a table takes, as the complaint about an unknown one lists them.
fn keys_of(table: &str) -> Vec<String> {
    let complaint = parse(&format!("[{table}]\n0 = 0")).err().map(|error| error.to_string()).unwrap_or_default();
    let listed = complaint.split_once("here it can be").unwrap_or_default().1;
    listed.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn no_value_of_any_key_brings_out_the_words_of_serde() {
    let tables = "kafka cassandra cassandra.tls redis http worker stream.t series.s series.s.ttl window.w \
                  window.w.hopping window.w.values.v analyzer.a analyzer.a.where.f";
    let values = "5|-1|70000|9223372036854775808|99999999999999999999999|1e999|1.5|true|'?'|2026-01-01|[]|[5]|['?']|[[]]|\
                  [2026-01-01]|[99999999999999999999999]|{}|{ a = 5 }|{ a = [] }|{ a = 5, b = 5 }|{ earliest = 5 }";
    let jargon = "invalid |expected |wanted |struct|sequence|a map|u8|u16|u32|u64|i64|i128|f64|variant|enum|\
                  unknown field|missing field|element|overflow|__|floating|parsable";
    let mut complaints = std::collections::BTreeSet::new();
    for table in tables.split(' ') {
        let keys = keys_of(table);
        assert!(!keys.is_empty(), "{table}");
        for value in values.split('|') {
            let settings = keys.iter().map(|key| format!("[{table}]\n{key} = {value}"));
            let whole = format!("{table} = {value}");
            let texts = settings.chain([whole]).map(|setting| format!("name = 'shop'\n{setting}"));
            let errors = texts.filter_map(|text| source::parse(&text, Some("file".as_ref()), &|_| None).err());
            complaints.extend(errors.map(|error| error.to_string()));
        }
    }
    complaints.retain(|complaint| jargon.split('|').any(|word| complaint.contains(word)));
    assert!(complaints.is_empty(), "{complaints:#?}");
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
    for password in ["a${hunter2}b", "${hunter2}", "a${HUNTER2}", "a${hunter2"] {
        let error = error(&format!("[cassandra]\npassword = '{password}'"));
        assert!(error.ends_with("must come from a variable") && !error.to_lowercase().contains("hunter2"), "{error}");
    }
    let text = format!("{HEAD}[http]\ntoken = '${{TOKEN}}'");
    let config = source::parse(&text, Some("file".as_ref()), &|_| Some("a${b}".into())).unwrap();
    assert_eq!(config.http.token.unwrap().expose(), "a${b}");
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
