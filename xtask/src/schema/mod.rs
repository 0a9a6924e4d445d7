//! `schema` rewrites the table of built-in types. It asks a running Kubernetes:
//!
//! ```sh
//! e2e/lab/run reference --no-node cargo run --offline --manifest-path xtask/Cargo.toml -- schema
//! ```

mod go_types;
mod table;

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn run() -> Result<()> {
    let server = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("kube-apiserver"))
        .find(|file| file.exists())
        .context("kube-apiserver is not on the PATH; run this inside the lab")?;
    let structs = go_types::read(fs::read(server)?)?;
    let table = table::write(&published_schemas()?, &structs)?;
    Ok(fs::write(crate::project().join("crates/schema/src/types.txt"), table)?)
}

fn published_schemas() -> Result<BTreeMap<String, Value>> {
    let mut schemas = BTreeMap::new();
    let index = get("/openapi/v3")?;
    let paths = index["paths"].as_object().context("the OpenAPI index lists no paths")?;
    for path in paths.keys().filter(|path| *path == "api/v1" || (path.starts_with("apis/") && path.contains("/v"))) {
        let document = get(&format!("/openapi/v3/{path}"))?;
        schemas.extend(document["components"]["schemas"].as_object().cloned().unwrap_or_default());
    }
    Ok(schemas)
}

fn get(path: &str) -> Result<Value> {
    let output = Command::new("kubectl").args(["get", "--raw", path]).output().context("running kubectl")?;
    ensure!(output.status.success(), "GET {path}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
