//! The examples in the manual are valid, and it lists every key.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::status::printed;
use crate::lab::{Authority, ClosedPort, herdgate};

fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let files = files.map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// In a folder that holds the certificates which examples name, under a name that is not ASCII.
fn expect_valid(config: &str, place: &Path) {
    let authority = Authority::generate();
    let file = authority.file("cert").with_file_name("réglages 設定.toml");
    std::fs::write(&file, config).unwrap();
    let variables = ["HERDGATE_ADMIN_TOKEN", "REDIS_PASSWORD", "API_TOKEN", "JWT_SECRET"]
        .map(|name| (name, "secret"));
    let nowhere = ClosedPort::reserve();
    let database = [("DATABASE_URL", format!("postgres://user@{}/shop", nowhere.address()))];
    let output = herdgate().arg("check").arg(file).envs(variables).envs(database).output().unwrap();
    assert!(
        output.status.success(),
        "{}:\n{config}\n{}",
        place.display(),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn every_toml_example_passes_check() {
    let mut examples = 0;
    for page in [files_in(".", "md"), files_in("docs", "md")].concat() {
        for block in std::fs::read_to_string(&page).unwrap().split("```toml").skip(1) {
            expect_valid(block.split_once("```").unwrap().0, &page);
            examples += 1;
        }
    }
    assert!(examples > 10);
}

#[test]
fn every_shipped_file_passes_check_also_as_windows_saves_it() {
    for file in files_in("config", "toml") {
        let text = std::fs::read_to_string(&file).unwrap();
        expect_valid(&text, &file);
        expect_valid(&format!("\u{feff}{}", text.replace('\n', "\r\n")), &file);
    }
}

/// True if `key` ends a code span or is assigned, as a whole name: `negative_ttl` is not `ttl`.
fn mentions(manual: &str, key: &str) -> bool {
    let is_name_part = |character: char| character.is_alphanumeric() || "_-".contains(character);
    manual.match_indices(key).any(|(start, _)| {
        let before = &manual[..start];
        let after = &manual[start + key.len()..];
        !before.ends_with(is_name_part) && (after.starts_with('`') || after.starts_with(" = "))
    })
}

#[test]
fn every_key_is_described() {
    let schema: Value = printed(&["schema"]).parse().unwrap();
    let manual = [
        include_str!("../../../docs/configuration.md"),
        include_str!("../../../docs/authentication.md"),
        include_str!("../../../docs/databases.md"),
        include_str!("../../../docs/guards.md"),
        include_str!("../../../docs/composition.md"),
    ]
    .concat();
    let tables = schema["$defs"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(|table| table["properties"].as_object());
    for key in tables.flat_map(|keys| keys.keys()) {
        assert!(mentions(&manual, key), "{key}");
    }
}
