//! Follows the tutorial and the recipes as a reader does, in one shell for each page.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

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
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
    let (mut script, mut checks) = (PRELUDE.to_owned(), 0);
    for (place, (_, block)) in blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sh") {
        let is_done =
            |line: &&str| ["ops/", "cargo install", "pip install"].iter().any(|start| line.starts_with(start));
        let commands = Vec::from_iter(block.lines().filter(|line| !is_done(line))).join("\n");
        match blocks.get(place + 1) {
            Some(("json" | "csv" | "text", output)) => {
                script += &format!("step() {{\n{commands}\n}}\nshows '{}'\n", output.trim_end().replace('\'', r"'\''"));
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
    let (script, checks) = script_of(&std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap());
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
    assert!(follow("docs/tutorial.md") >= 4);
}

#[test]
fn every_example_has_a_recipe_that_gives_what_it_shows() {
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/recipes.md")).unwrap();
    let examples = Vec::from_iter(std::fs::read_dir(Path::new(ROOT).join("config")).unwrap().map(Result::unwrap));
    for name in examples.iter().map(|file| format!("config/{}", file.file_name().display())) {
        assert!(page.contains(&name), "{name} has no recipe");
    }
    assert!(follow("docs/recipes.md") >= examples.len());
}
