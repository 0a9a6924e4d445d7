//! An upgrade replaces the supervisor's program and keeps its process, and so its children and descriptors.

use std::convert::Infallible;
use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use rustix::fs::{MemfdFlags, memfd_create};

use super::state::State;
use super::{Node, SUPERVISOR_COMMAND};
use crate::kernel::{Held, descriptor_path};

/// Names the descriptor of a file in memory that holds the state.
const VARIABLE: &str = "MUSTER_HANDOVER";

pub fn is_pending() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

pub fn receive() -> anyhow::Result<State> {
    let file: Held = serde_json::from_str(&std::env::var(VARIABLE)?)?;
    let reader = BufReader::new(File::from(file.0.try_clone()?));
    serde_json::from_reader(reader).ok().context("cannot read the state that the previous supervisor handed over")
}

/// Returns only if it fails.
pub fn replace_process(node: &Node, executable: &OwnedFd) -> anyhow::Error {
    let attempt = || -> anyhow::Result<Infallible> {
        let mut file = File::from(memfd_create("handover", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(&*node.state.lock())?)?;
        file.rewind()?;
        let file = Held::from(OwnedFd::from(file));
        let mut command = Command::new(descriptor_path(executable));
        command.arg0("muster").arg(SUPERVISOR_COMMAND).arg(node.layout.data_dir());
        Err(command.env(VARIABLE, serde_json::to_string(&file)?).exec().into())
    };
    let Err(error) = attempt();
    error
}
