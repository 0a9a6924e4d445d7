//! Holds the crates to the table in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const IMPURE: [&str; 8] =
    ["tokio", "std::fs", "std::io::std", "TcpStream", "std::thread", "Instant::now", "SystemTime::now", "Rng::new("];

/// Each crate of the table, and whether it is marked pure.
fn documented() -> BTreeMap<String, bool> {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let table =
        page.lines().skip_while(|line| !line.starts_with("| crate")).skip(2).take_while(|line| line.starts_with('|'));
    table.map(|row| (row.split('`').nth(1).unwrap().to_owned(), row.ends_with("| yes |"))).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).flat_map(sources).collect() } else { vec![path] }
}

#[test]
fn the_table_has_every_crate_and_a_pure_one_stays_pure() {
    let crates = documented();
    let mut found: Vec<_> =
        entries(&Path::new(ROOT).join("crates")).map(|path| path.file_name().unwrap().display().to_string()).collect();
    found.sort();
    assert_eq!(found, crates.keys().cloned().collect::<Vec<_>>());

    for name in crates.iter().filter(|(_, pure)| **pure).map(|(name, _)| name) {
        let manifest = fs::read_to_string(format!("{ROOT}/crates/{name}/Cargo.toml")).unwrap();
        let dependencies = manifest.lines().take_while(|line| *line != "[dev-dependencies]");
        for own in dependencies.filter_map(|line| line.strip_prefix("muster-")?.split(['.', ' ']).next()) {
            assert!(crates[own], "{name} depends on {own}, which is not pure");
        }
        let library = sources(format!("{ROOT}/crates/{name}/src").into()).into_iter();
        for file in library.filter(|file| file.extension().is_some_and(|end| end == "rs")) {
            let code = fs::read_to_string(&file).unwrap();
            let code = code
                .lines()
                .take_while(|line| *line != "mod tests {")
                .filter(|line| !line.trim_start().starts_with("//"));
            let used = code.flat_map(|line| IMPURE.iter().filter(move |word| line.contains(**word))).next();
            assert_eq!(used, None, "{}", file.display());
        }
    }
}
