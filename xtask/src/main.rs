//! The project's chores, run as `cargo xtask COMMAND`.

mod package;
mod schema;
mod vm;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const USAGE: &str = "usage: cargo xtask COMMAND
  archive [BINARY]   write a release archive to target/dist, from BINARY or a fresh release build
  deb [BINARY]       the same for a Debian package
  vm                 run the container tests and the systemd service under qemu, with cgroup v2 alone
  schema             rewrite the table of built-in types, inside the lab's reference cluster";

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [kind @ ("archive" | "deb"), ref given @ ..] if given.len() <= 1 => {
            let binary = match given.first() {
                Some(binary) => fs::canonicalize(binary).with_context(|| format!("cannot find {binary}"))?,
                None => build(&["build", "--locked", "--release"], "muster")?,
            };
            let make = if kind == "deb" { package::deb } else { package::archive };
            println!("{}", make(&binary, &project().join("target/dist"))?.display());
            Ok(())
        }
        ["vm"] => vm::run(),
        ["schema"] => schema::run(),
        _ => bail!(USAGE),
    }
}

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the project")
}

/// Runs a program that must succeed, and returns what it printed.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let done = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(done.status.success(), "{program} has failed: {}", done.status);
    Ok(String::from_utf8(done.stdout)?)
}

/// Returns the executable of the target with that name.
fn build(arguments: &[&str], target: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    let report = output(cargo.current_dir(project()).args(arguments).arg("--message-format=json-render-diagnostics"))?;
    let messages = report.lines().flat_map(serde_json::from_str::<Value>);
    let mut own = messages.filter(|message| message["target"]["name"] == target);
    own.find_map(|message| message["executable"].as_str().map(PathBuf::from)).context("cargo has built no executable")
}

/// An empty folder, whatever an earlier run left there.
fn fresh_folder(path: PathBuf) -> Result<PathBuf> {
    if path.exists() {
        fs::remove_dir_all(&path)?;
    }
    fs::create_dir_all(&path)?;
    Ok(path)
}

/// Copies a file, and makes the folders that it goes in.
fn install(source: &Path, target: &Path, mode: &str) -> Result<()> {
    output(Command::new("install").args(["-D", "-m", mode]).args([source, target])).map(drop)
}
