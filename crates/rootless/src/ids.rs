//! Which users and groups exist in this process's user namespace. For real root, all do.

use std::fs;
use std::ops::Range;
use std::sync::OnceLock;

pub struct Ids {
    users: Vec<Range<u64>>,
    groups: Vec<Range<u64>>,
    pub may_set_groups: bool,
}

/// Read once, so the first call must come after [`enter`](crate::enter) and while `/proc` is in view.
pub fn own() -> &'static Ids {
    static OWN: OnceLock<Ids> = OnceLock::new();
    OWN.get_or_init(|| {
        // A kernel without user namespaces lacks these files.
        let read = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or(format!("0 0 {}", u32::MAX));
        let (users, groups) = (ranges(&read("uid_map")), ranges(&read("gid_map")));
        Ids { users, groups, may_set_groups: read("setgroups").trim() != "deny" }
    })
}

/// Each line has the first id inside, the first id outside, and a count.
fn ranges(map: &str) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().flat_map(str::parse::<u64>);
        let first = numbers.next()?;
        Some(first..first + numbers.nth(1)?)
    };
    map.lines().filter_map(range).collect()
}

fn or_root(ranges: &[Range<u64>], id: u32) -> u32 {
    if ranges.iter().any(|range| range.contains(&id.into())) { id } else { 0 }
}

impl Ids {
    /// Whether root here is less than the machine's root.
    pub fn are_confined(&self) -> bool {
        self.users.first().is_none_or(|range| range.end < u32::MAX.into())
    }

    pub fn are_only_root(&self) -> bool {
        self.users.iter().all(|range| range.end <= 1)
    }

    /// Root stands in for a user that does not exist.
    pub fn user(&self, id: u32) -> u32 {
        or_root(&self.users, id)
    }

    pub fn group(&self, id: u32) -> u32 {
        or_root(&self.groups, id)
    }

    pub fn last_group(&self) -> u64 {
        self.groups.iter().map(|range| range.end - 1).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(map: &str) -> Ids {
        Ids { users: ranges(map), groups: ranges(map), may_set_groups: true }
    }

    #[test]
    fn root_stands_in_for_ids_past_the_mapping() {
        let (all, many, one) = (ids("0 0 4294967295"), ids("  0 1000 1\n  1 100000 65536\n"), ids("0 1000 1"));
        assert_eq!([&all, &many, &one].map(Ids::are_confined), [false, true, true]);
        assert_eq!([&all, &many, &one].map(Ids::are_only_root), [false, false, true]);
        assert_eq!([65_536, 65_537].map(|id| many.user(id)), [65_536, 0]);
        assert_eq!([all.group(70_000), one.group(5)], [70_000, 0]);
    }
}
