//! What Linux says about this machine.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_model::{Quantity, Text, Time};
use muster_node::eviction::{Scarce, Supply};
use muster_node::heartbeat;
use muster_placement::resources::Amounts;
use muster_placement::usage::Reading;
use serde_json::{Value, json};

const MOST_PODS: i64 = 500;
const NAME_FILE: &str = "node-name";

pub struct Machine {
    pub name: Text,
    /// As images and Kubernetes spell it.
    pub architecture: &'static str,
    pub memory: u64,
    pub capacity: Amounts,
    /// The capacity, less what eviction keeps free.
    pub allocatable: Amounts,
    pub info: Value,
}

impl Machine {
    pub fn read(data_dir: &Path, name: Option<Text>) -> Result<Self> {
        if let Some(name) = name.filter(|name| *name != node_name(data_dir)) {
            let path = data_dir.join(NAME_FILE);
            let written = fs::write(&path, name).and_then(|()| fs::File::open(&path)?.sync_all());
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        let system = rustix::system::uname();
        let (memory, disk) = (memory().context("cannot read /proc/meminfo; mount /proc")?, disk(data_dir)?);
        let cores = rustix::thread::sched_getaffinity(None)?.count();
        let amounts = |memory: u64, disk: u64| -> Amounts {
            let bytes = |count: u64| Quantity::from_bytes((count & !1023).try_into().unwrap_or(i64::MAX));
            let (cpu, pods) = (Quantity::from_units(cores.into()), Quantity::from_units(MOST_PODS));
            let amounts = [("cpu", cpu), ("memory", bytes(memory)), ("ephemeral-storage", bytes(disk)), ("pods", pods)];
            amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect()
        };
        let usable = |scarce: Scarce, supply: Supply| supply.total.saturating_sub(scarce.threshold(supply));
        let architecture = muster_runtime::architecture();
        let text = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let release = text("/etc/os-release");
        let system_name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let info = json!({
            "architecture": architecture,
            "bootID": text("/proc/sys/kernel/random/boot_id"),
            "containerRuntimeVersion": concat!("muster://", env!("CARGO_PKG_VERSION")),
            "kernelVersion": system.release().to_string_lossy(),
            "kubeProxyVersion": "",
            "kubeletVersion": heartbeat::VERSION,
            "machineID": text("/etc/machine-id"),
            "operatingSystem": "linux",
            "osImage": system_name.unwrap_or("Linux").trim_matches('"'),
            "systemUUID": text("/sys/class/dmi/id/product_uuid"),
        });
        Ok(Self {
            name: node_name(data_dir),
            architecture,
            memory: memory.total,
            capacity: amounts(memory.total, disk.total),
            allocatable: amounts(usable(Scarce::Memory, memory), usable(Scarce::Disk, disk)),
            info,
        })
    }
}

/// The name that was last given to the node of this data folder, or else the host's.
pub fn node_name(data_dir: &Path) -> Text {
    let given = fs::read_to_string(data_dir.join(NAME_FILE));
    legal_name(&given.unwrap_or_else(|_| rustix::system::uname().nodename().to_string_lossy().into_owned()))
}

/// Linux allows any host name. A node's is a DNS name that also fits in a label.
pub fn legal_name(host_name: &str) -> Text {
    let legal = |letter: char| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '-' };
    let name: String = host_name.to_ascii_lowercase().chars().map(legal).take(63).collect();
    let parts: Vec<&str> = name.split('.').map(|part| part.trim_matches('-')).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "muster".into() } else { parts.join(".").into() }
}

/// The numbers on the line of a `/proc` file that starts with `key`.
fn numbers<'a>(file: &'a str, key: &str) -> impl Iterator<Item = u64> + use<'a> {
    let rest = file.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    rest.split_whitespace().map_while(|word| word.parse().ok())
}

pub fn memory() -> Option<Supply> {
    let file = fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |key| Some(numbers(&file, key).next()? * 1024);
    Some(Supply { total: bytes("MemTotal:")?, available: bytes("MemAvailable:")? })
}

pub fn disk(path: &Path) -> Result<Supply> {
    let disk = rustix::fs::statvfs(path).with_context(|| format!("cannot measure the disk of {}", path.display()))?;
    Ok(Supply {
        total: disk.f_blocks.saturating_mul(disk.f_frsize),
        available: disk.f_bavail.saturating_mul(disk.f_frsize),
    })
}

pub fn reading() -> Option<Reading> {
    let (file, memory) = (fs::read_to_string("/proc/stat").ok()?, memory()?);
    // Of user, nice, system, idle, iowait, irq and softirq, all but the two kinds of waiting.
    let busy = numbers(&file, "cpu ").take(7).enumerate().filter(|(column, _)| !matches!(column, 3 | 4));
    let ticks: u64 = busy.map(|(_, ticks)| ticks).sum();
    Some(Reading {
        started: Time::from_unix_seconds(numbers(&file, "btime ").next()?.try_into().ok()?),
        age: Duration::ZERO,
        cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        memory: memory.total.saturating_sub(memory.available),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_gives_a_legal_node_name() {
        for (host, node) in [("lab", "lab"), ("My_PC.local.", "my-pc.local"), ("(none)", "none"), ("机器", "muster")]
        {
            assert_eq!(legal_name(host), node);
        }
    }
}
