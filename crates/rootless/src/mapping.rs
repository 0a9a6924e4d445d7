//! Gives a new user namespace its ids: root is the user, and the user's subordinate ids follow if there are any.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{getegid, geteuid};

pub fn write(pid: u32) -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let name = Command::new("id").arg("-un").output().map(|id| id.stdout).unwrap_or_default();
    let names = [String::from_utf8_lossy(&name).trim().to_owned(), user.to_string()];
    let granted = |file| first_grant(&fs::read_to_string(file).ok()?, &names);
    if let Some((users, groups)) = granted("/etc/subuid").zip(granted("/etc/subgid"))
        && run_helper("newuidmap", pid, user, users)?
        && run_helper("newgidmap", pid, group, groups)?
    {
        return Ok(());
    }
    let files = [("setgroups", "deny".into()), ("gid_map", format!("0 {group} 1")), ("uid_map", format!("0 {user} 1"))];
    let written = files.iter().try_for_each(|(file, text)| fs::write(format!("/proc/{pid}/{file}"), text));
    written.context(crate::keeper::FORBIDDEN)
}

/// The first id and the count, from lines such as `ada:100000:65536`.
fn first_grant(file: &str, names: &[String]) -> Option<(u32, u32)> {
    file.lines().find_map(|line| {
        let mut fields = line.trim().split(':');
        fields.next().filter(|owner| names.iter().any(|name| name == owner))?;
        Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok().filter(|count| *count > 0)?))
    })
}

/// Says whether the helper is installed.
fn run_helper(helper: &str, pid: u32, own: u32, (first, count): (u32, u32)) -> Result<bool> {
    let numbers = [pid, 0, own, 1, 1, first, count].map(|number| number.to_string());
    let Ok(done) = Command::new(helper).args(numbers).output() else { return Ok(false) };
    let reason = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{}; correct your lines in /etc/subuid and /etc/subgid", reason.trim());
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_found_by_name_or_number() {
        let file = "# ada:1:1\nadam:1:2\nada:junk\nada:5:0\n1000:100000:65536\r\nada:7:8\n";
        assert_eq!(first_grant(file, &["ada".into(), "1000".into()]), Some((100_000, 65_536)));
        assert_eq!(first_grant(file, &["ada".into()]), Some((7, 8)));
        assert_eq!(first_grant(file, &["eve".into()]), None);
    }
}
