//! Limits and counters. A limit that cannot be set is an error; a weight is set where the kernel has one.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::{Group, is_withheld, write, write_if_present};
use crate::{Resources, Usage};

/// A core is 1,024 shares, within the kernel's bounds: 250m gives 256.
fn shares(millis: u64) -> u64 {
    (millis.saturating_mul(1024) / 1000).clamp(2, 262_144)
}

/// A core is the default weight of 100: 250m gives 25.
fn weight(millis: u64) -> u64 {
    (millis / 10).clamp(1, 10_000)
}

/// Microseconds in each period of 100 ms, within the kernel's bounds: 250m gives 25,000.
fn quota(millis: u64) -> u64 {
    millis.saturating_mul(100).clamp(1000, 1 << 40)
}

impl Group {
    /// For a group that has no limits yet.
    pub fn limit_new(&self, resources: &Resources) -> anyhow::Result<()> {
        self.set_cpu_request(resources.cpu_request_millis)?;
        resources.cpu_limit_millis.map_or(Ok(()), |millis| self.set_cpu_limit(Some(millis)))?;
        resources.memory_limit_bytes.map_or(Ok(()), |bytes| self.set_memory_limit(Some(bytes)))
    }

    pub fn limit(&self, resources: &Resources) -> anyhow::Result<()> {
        if let Some(limit) = resources.memory_limit_bytes.filter(|_| !is_withheld("memory")) {
            // The kernel would make room by killing.
            let used = self.usage()?.working_set_bytes;
            ensure!(used <= limit, "the memory limit of {limit} bytes is below the {used} bytes in use");
        }
        self.set_cpu_request(resources.cpu_request_millis)?;
        self.set_cpu_limit(resources.cpu_limit_millis)?;
        self.set_memory_limit(resources.memory_limit_bytes)
    }

    fn set_cpu_request(&self, millis: u64) -> anyhow::Result<()> {
        match self {
            Self::Unified(folder) => write_if_present(&folder.join("cpu.weight"), &weight(millis).to_string()),
            Self::Split([_, cpu, _]) => write_if_present(&cpu.join("cpu.shares"), &shares(millis).to_string()),
            Self::Absent => Ok(()),
        }
    }

    fn set_cpu_limit(&self, millis: Option<u64>) -> anyhow::Result<()> {
        match self {
            Self::Unified(folder) if !is_withheld("cpu") => set(&folder.join("cpu.max"), millis.map(quota), "max"),
            Self::Split([_, cpu, _]) => set(&cpu.join("cpu.cfs_quota_us"), millis.map(quota), "-1"),
            Self::Unified(_) | Self::Absent => Ok(()),
        }
    }

    /// A limited group gets no swap on top.
    fn set_memory_limit(&self, bytes: Option<u64>) -> anyhow::Result<()> {
        match self {
            Self::Unified(folder) if !is_withheld("memory") => {
                set(&folder.join("memory.max"), bytes, "max")?;
                write_if_present(&folder.join("memory.swap.max"), if bytes.is_some() { "0" } else { "max" })
            }
            Self::Split([memory, ..]) => {
                // The sum of memory and swap may never be below the memory limit.
                let with_swap = memory.join("memory.memsw.limit_in_bytes");
                write_if_present(&with_swap, "-1")?;
                set(&memory.join("memory.limit_in_bytes"), bytes, "-1")?;
                bytes.map_or(Ok(()), |bytes| write_if_present(&with_swap, &bytes.to_string()))
            }
            Self::Unified(_) | Self::Absent => Ok(()),
        }
    }

    pub fn usage(&self) -> anyhow::Result<Usage> {
        let (cpu_nanos, memory, reclaimable) = match self {
            Self::Unified(folder) => (
                read(folder, "cpu.stat", "usage_usec ")? * 1000,
                read(folder, "memory.current", "")?,
                read(folder, "memory.stat", "inactive_file ")?,
            ),
            Self::Split([memory, _, accounts]) => (
                read(accounts, "cpuacct.usage", "")?,
                read(memory, "memory.usage_in_bytes", "")?,
                read(memory, "memory.stat", "total_inactive_file ")?,
            ),
            Self::Absent => bail!("the node has no cgroups to measure with"),
        };
        Ok(Usage { cpu_nanos, working_set_bytes: memory.saturating_sub(reclaimable) })
    }

    pub fn ran_out_of_memory(&self) -> bool {
        match self {
            Self::Unified(folder) => read(folder, "memory.events", "oom_kill "),
            Self::Split([memory, ..]) => read(memory, "memory.oom_control", "oom_kill "),
            Self::Absent => Ok(0),
        }
        .is_ok_and(|kills| kills > 0)
    }
}

fn set(file: &Path, limit: Option<u64>, unlimited: &str) -> anyhow::Result<()> {
    limit.map_or_else(|| write_if_present(file, unlimited), |limit| write(file, &limit.to_string()))
}

/// The number on the first line that starts with `label`.
fn read(folder: &Path, name: &str, label: &str) -> anyhow::Result<u64> {
    let text = fs::read_to_string(folder.join(name)).unwrap_or_default();
    let number = text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok());
    number.with_context(|| format!("cannot read {name} in {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_is_converted_within_the_kernels_bounds() {
        assert_eq!([250, 0, u64::MAX].map(shares), [256, 2, 262_144]);
        assert_eq!([250, 0, u64::MAX].map(weight), [25, 1, 10_000]);
        assert_eq!([250, 1, u64::MAX].map(quota), [25_000, 1000, 1 << 40]);
    }
}
