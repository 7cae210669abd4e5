//! The manual agrees with the program.

use std::collections::BTreeSet;
use std::path::Path;

use tidemark::Config;

const STREAM: &str = "name = 'n'\n[stream.s]\ntopics = 't'\n";

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn files(folder: &str) -> impl Iterator<Item = std::path::PathBuf> {
    std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

fn manual() -> String {
    files("docs").filter(|path| path.is_file()).map(read).chain([read("README.md")]).collect()
}

#[test]
fn every_command_in_the_manual_has_only_words_and_flags_that_exist() {
    let pages = manual();
    let blocks = pages.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands = Vec::from_iter(blocks.flat_map(str::lines).filter_map(|line| line.strip_prefix("tidemark ")));
    assert!(commands.len() > 20);
    for command in commands {
        let command = command.replace(" 2>", " >");
        let words = command.split(['|', '>', '<', '&', '#']).next().unwrap().split_whitespace();
        // The parser refuses what it does not know before it comes to this flag.
        let output =
            std::process::Command::new(env!("CARGO_BIN_EXE_tidemark")).args(words).arg("--help").output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn every_configuration_in_the_manual_and_in_config_is_valid() {
    files("config").for_each(|file| drop(Config::load(file).unwrap()));
    let pages = manual();
    let examples: Vec<_> = pages.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(examples.len() > 5);
    for example in examples {
        let whole = if example.starts_with("name =") { example.to_owned() } else { format!("{STREAM}{example}") };
        Config::parse(&whole.replace("${", "{")).unwrap_or_else(|error| panic!("{error} in\n{example}"));
    }
}

#[test]
fn every_key_is_documented() {
    let manual = read("docs/configuration.md");
    let tables = [
        "kafka",
        "cassandra",
        "cassandra.tls",
        "redis",
        "registry",
        "http",
        "worker",
        "stream.x",
        "series.x",
        "series.x.ttl",
        "window.x",
        "window.x.hopping",
        "window.x.values.v",
        "window.x.where.f",
        "analyzer.x",
        "alert.x",
        "alertmanager",
    ];
    let mut keys = BTreeSet::new();
    for table in tables {
        // A key that is like none gets the list of all.
        let error = Config::parse(&format!("name = 'n'\n[{table}]\n0 = 0")).unwrap_err().to_string();
        keys.extend(error.split_once("here it can be ").expect(&error).1.split(", ").map(String::from));
    }
    assert!(keys.len() > 60);
    assert_eq!(keys.iter().filter(|key| !manual.contains(*key)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_architecture_names_only_files_that_exist_and_every_folder() {
    let page = read("docs/architecture.md");
    let is_path = |text: &&str| text.ends_with('/') || (text.ends_with(".rs") && text.contains('/'));
    let paths: BTreeSet<_> = page.split('`').skip(1).step_by(2).filter(is_path).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for path in &paths {
        assert!(root.join(path).exists() || root.join("src").join(path).exists(), "{path} is gone");
    }
    for folder in files("src").filter(|path| path.is_dir()) {
        let name = format!("{}/", folder.file_name().unwrap().display());
        assert!(paths.iter().any(|path| path.ends_with(&name)), "{name} is not in the architecture");
    }
}
