//! The programs in the manual, the API docs and the examples of release 0.1.0 still compile.

use std::fs;
use std::path::{Path, PathBuf};

use crate::build::Workspace;

/// What the changelog tells a user to change, as far as these programs need it: the old text and the new.
const UPGRADE_STEPS: &[(&str, &str)] = &[];

#[test]
#[ignore = "needs git"]
fn the_documented_programs_compile_after_the_upgrade_steps() {
    let workspace = Workspace::open();
    let root = workspace.released();
    let mut pages = vec![root.join("README.md")];
    pages.extend(files_under(&root.join("docs")));
    pages.extend(files_under(&root.join("dlock/src")));
    let blocks: Vec<_> = pages.iter().flat_map(|page| rust_blocks(page)).collect();
    assert_eq!(blocks.len(), 36, "the release has this many blocks");

    let mut source = format!(
        "#![allow(unused)]\nfn main() {{}}\n{}",
        examples(&root.join("examples"))
    );
    for (index, block) in blocks.iter().enumerate() {
        source += &match block.contains("fn main") {
            true => format!("mod block_{index} {{\n{block}}}\n"),
            false => format!("fn block_{index}() {{\n{block}}}\n"),
        };
    }
    for (old, new) in UPGRADE_STEPS {
        assert!(source.contains(old), "no program has {old:?}");
        source = source.replace(old, new);
    }
    workspace.build("released_programs", &source);
}

/// The package of examples, as modules.
fn examples(folder: &Path) -> String {
    let mut source = module("dlock_examples", &folder.join("src/lib.rs"));
    source += &module("flash_sale", &folder.join("flash_sale/main.rs"));
    for file in files_under(folder) {
        if file.parent() == Some(folder) && file.extension().is_some_and(|it| it == "rs") {
            source += &module(file.file_stem().unwrap().to_str().unwrap(), &file);
        }
    }
    source
}

/// A file as an inline module, with the files of its own modules in it.
fn module(name: &str, file: &Path) -> String {
    let text = fs::read_to_string(file)
        .unwrap()
        .replace("crate::", "super::");
    let inline = |line: &str| match line.trim_start_matches("pub ").strip_prefix("mod ") {
        Some(child) => {
            let child = child.trim_end_matches(';');
            module(child, &file.with_file_name(format!("{child}.rs")))
        }
        None => format!("{line}\n"),
    };
    let body: String = text.lines().map(inline).collect();
    format!("pub mod {name} {{\n{body}use crate::dlock_examples;\n}}\n")
}

/// The blocks that rustdoc would compile, with their hidden lines.
fn rust_blocks(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let is_source = page.extension().is_some_and(|it| it == "rs");
    let prose = text.lines().filter_map(|line| match is_source {
        true => ["///", "//!"]
            .iter()
            .find_map(|mark| line.trim_start().strip_prefix(mark)),
        false => Some(line),
    });
    let prose = prose.map(str::trim_start).collect::<Vec<_>>().join("\n");
    let unhide = |line: &str| match line {
        "#" => "\n".into(),
        _ => format!("{}\n", line.strip_prefix("# ").unwrap_or(line)),
    };
    let fenced = prose.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.split_once('\n'))
        .filter(|(tags, _)| ["", "no_run", "rust", "rust,no_run"].contains(tags))
        .map(|(_, code)| code.lines().map(unhide).collect())
        .collect()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.into()];
    };
    let mut files: Vec<_> = entries
        .flat_map(|entry| files_under(&entry.unwrap().path()))
        .collect();
    files.sort();
    files
}
