//! Follows the tutorial and the recipes as a reader does, in one shell for each page.

use std::path::Path;
use std::process::Command;

use super::{OUTPUT_LANGUAGES, RECIPES, ROOT, TUTORIAL, blocks_of};
use crate::harness::*;

/// A command whose output the page shows is repeated until it gives that, since a worker may still be on its way.
const PRELUDE: &str = r#"set -eu
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
shows() {
  local deadline=$((SECONDS + 90)) found
  until found=$(step) && [ "$found" = "$1" ]; do
    [ $SECONDS -lt $deadline ] || { printf 'The page shows\n%s\nand the command gave\n%s\n' "$1" "$found" >&2; exit 1; }
    sleep 0.2
  done
}
"#;

/// Returns the page's commands, and how many outputs they check. `ops/test` has done the installing and the starting.
fn script_of(page: &str) -> (String, usize) {
    let blocks = blocks_of(page);
    let (mut script, mut checks) = (PRELUDE.to_owned(), 0);
    for (place, block) in blocks.iter().enumerate().filter(|(_, block)| block.language == "sh") {
        let is_done =
            |line: &&str| ["ops/", "cargo install", "pip install"].iter().any(|start| line.starts_with(start));
        let commands = Vec::from_iter(block.text.lines().filter(|line| !is_done(line))).join("\n");
        match blocks.get(place + 1) {
            Some(next) if OUTPUT_LANGUAGES.contains(&next.language.as_str()) => {
                script +=
                    &format!("step() {{\n{commands}\n}}\nshows '{}'\n", next.text.trim_end().replace('\'', r"'\''"));
                checks += 1;
            }
            _ => script += &format!("{commands}\n"),
        }
    }
    (script, checks)
}

/// Returns how many outputs were as the page shows them. The examples get names and a port that nothing else has.
fn follow(page: &str) -> usize {
    let (turn, address) = (Deployment::new(1, ""), format!("127.0.0.1:{}", free_port()));
    let (folder, prefix) = (turn.folder.path(), format!("{}_", turn.name));
    let http = format!("[http]\nlisten = '{address}'\n");
    std::fs::create_dir(folder.join("config")).unwrap();
    for file in std::fs::read_dir(Path::new(ROOT).join("config")).unwrap().map(Result::unwrap) {
        let mut text = std::fs::read_to_string(file.path()).unwrap();
        for start in ["\nname = \"", "\ntopics = [\""] {
            text = text.replace(start, &format!("{start}{prefix}"));
        }
        if !text.contains("[http]") {
            text += &http;
        }
        std::fs::write(folder.join("config").join(file.file_name()), text).unwrap();
    }
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), folder.join("examples")).unwrap();
    let (script, checks) = script_of(page);
    let script = script.replace("localhost:9464", &address).replace(" api.late", &format!(" {prefix}api.late"));
    let script = script.replace("> tidemark.toml", &format!("> tidemark.toml; echo \"{http}\" >> tidemark.toml"));
    let programs = turn.program.parent().unwrap().display();
    let path = format!("{programs}:{ROOT}/target/confluent/bin:{}", std::env::var("PATH").unwrap());
    let output =
        Command::new("bash").args(["-c", &script]).current_dir(folder).env("PATH", path).env("TMPDIR", folder).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    checks
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    assert!(follow(TUTORIAL) >= 4);
}

#[test]
fn every_example_has_a_recipe_that_gives_what_it_shows() {
    let page = std::fs::read_to_string(Path::new(ROOT).join(RECIPES)).unwrap();
    let examples = Vec::from_iter(std::fs::read_dir(Path::new(ROOT).join("config")).unwrap().map(Result::unwrap));
    for name in examples.iter().map(|file| format!("config/{}", file.file_name().display())) {
        assert!(page.contains(&name), "{name} has no recipe");
    }
    assert!(follow(RECIPES) >= examples.len());
}
