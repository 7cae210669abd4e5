//! Any text is an expression or an error.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let quoted = serde_json::Value::from(text);
    for key in ["where", "fields.f"] {
        tidemark::Config::parse(&format!("name = 'n'\n[stream.s]\ntopics = 't'\n{key} = {quoted}")).ok();
    }
});
