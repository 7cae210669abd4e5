//! Runs the commands and the configurations in the manual.

mod commands;
mod configurations;
mod walkthroughs;

use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TUTORIAL: &str = "docs/tutorial.md";
const RECIPES: &str = "docs/recipes.md";
const RUN_LANGUAGES: [&str; 3] = ["sh", "sql", "toml"];
const OUTPUT_LANGUAGES: [&str; 3] = ["json", "csv", "text"];

/// A fenced block of a page.
struct Block {
    page: String,
    language: String,
    text: String,
}

fn blocks_of(page: &str) -> Vec<Block> {
    let block = |fenced: &str| {
        let (language, text) = fenced.split_once('\n').unwrap();
        let is_known = RUN_LANGUAGES.contains(&language) || OUTPUT_LANGUAGES.contains(&language);
        assert!(is_known, "no test runs the block of {language:?} in {page}");
        Block { page: page.into(), language: language.into(), text: text.into() }
    };
    std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap().split("```").skip(1).step_by(2).map(block).collect()
}

/// Returns the blocks of every page that are in this language.
fn blocks_in(language: &str) -> Vec<Block> {
    let files = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|file| file.unwrap().file_name());
    let mut pages = Vec::from_iter(files.map(|name| format!("docs/{}", name.display())));
    pages.retain(|page| page.ends_with(".md"));
    pages.push("README.md".into());
    pages.sort();
    pages.iter().flat_map(|page| blocks_of(page)).filter(|block| block.language == language).collect()
}
