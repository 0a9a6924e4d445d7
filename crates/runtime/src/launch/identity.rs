//! Who a container runs as, by its spec and its image's account files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::rootfs;
use crate::{ErrorKind, Result, Security, User};

const MAX_ACCOUNT_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct WantedUser {
    /// Names or numbers; empty for the default.
    user: String,
    group: String,
    extra_groups: Vec<u32>,
    strict_groups: bool,
    non_root: bool,
}

impl WantedUser {
    /// `image_user` is as in a Dockerfile: `USER` or `USER:GROUP`.
    pub fn new(security: &Security, image_user: &str) -> Self {
        let (user, group) = match security.user {
            Some(uid) => (uid.to_string(), ""),
            None => image_user.split_once(':').map_or((image_user.into(), ""), |(user, group)| (user.into(), group)),
        };
        let group = security.group.map_or(group.into(), |gid| gid.to_string());
        let Security { strict_groups, non_root, .. } = *security;
        Self { user, group, extra_groups: security.extra_groups.clone(), strict_groups, non_root }
    }

    /// For an exec, so that a container cannot choose another user by rewriting its files.
    pub fn exactly(user: &User) -> Self {
        let (extra_groups, group) = (user.groups.clone(), user.gid.to_string());
        Self { user: user.uid.to_string(), group, extra_groups, strict_groups: true, non_root: false }
    }

    /// Inside the container's root. Also returns the home folder.
    pub fn resolve(&self) -> Result<(User, String)> {
        self.look_up(&read_accounts("/etc/passwd"), &read_accounts("/etc/group"))
    }

    fn look_up(&self, passwd: &str, groups: &str) -> Result<(User, String)> {
        let unknown = |what: &str, name: &str| ErrorKind::Config.because(format!("the image has no {what} {name:?}"));
        let number = if self.user.is_empty() { Some(0) } else { id(&self.user) };
        let account = rows(passwd).find(|row| number.map_or(row[0] == self.user, |uid| id(row[2]) == Some(uid)));
        let uid = number.or_else(|| id(account.as_ref()?[2])).ok_or_else(|| unknown("user", &self.user))?;
        if self.non_root && uid == 0 {
            return Err(ErrorKind::Config.because("container has runAsNonRoot and image will run as root"));
        }
        let gid = if self.group.is_empty() {
            account.as_ref().and_then(|row| id(row[3])).unwrap_or(0)
        } else {
            let named = || id(rows(groups).find(|row| row[0] == self.group)?[2]);
            id(&self.group).or_else(named).ok_or_else(|| unknown("group", &self.group))?
        };
        let name = account.as_ref().filter(|_| !self.strict_groups).map(|row| row[0]);
        let memberships = rows(groups).filter(|row| row[3].split(',').any(|member| Some(member) == name));
        let mut groups = Vec::from_iter(memberships.filter_map(|row| id(row[2])).chain([gid]));
        groups.extend(&self.extra_groups);
        groups.sort_unstable();
        groups.dedup();
        let home = account.as_ref().and_then(|row| row.get(5).copied()).filter(|home| !home.is_empty());
        Ok((User { uid, gid, groups }, home.unwrap_or("/").into()))
    }
}

/// The kernel takes the largest number to mean "unchanged", which would be root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn rows(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.trim().split(':').collect::<Vec<_>>()).filter(|row| row.len() >= 4)
}

/// Empty if it is missing, or is a pipe or device that would never end.
fn read_accounts(path: &str) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = rootfs::open(Path::new(path), OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from)
        && file.metadata().is_ok_and(|metadata| metadata.is_file())
    {
        let _ = file.take(MAX_ACCOUNT_FILE_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(security: Security, image_user: &str) -> Result<String> {
        let passwd = "root:x:0:0::/root:/bin/sh\r\nbroken\napp:x:10:11::/home/app:/bin/sh\n";
        let (user, home) =
            WantedUser::new(&security, image_user).look_up(passwd, "staff:x:50:other,app\nwheel:x:9:\n")?;
        Ok(format!("{} {} {:?} {home}", user.uid, user.gid, user.groups))
    }

    #[test]
    fn the_spec_overrides_the_image_and_the_files_fill_in_the_rest() {
        let plain = Security::default;
        assert_eq!(resolve(plain(), "").unwrap(), "0 0 [0] /root");
        assert_eq!(resolve(plain(), "app").unwrap(), "10 11 [11, 50] /home/app");
        assert_eq!(resolve(plain(), "10:wheel").unwrap(), "10 9 [9, 50] /home/app");
        assert_eq!(resolve(Security { user: Some(77), ..plain() }, "app:wheel").unwrap(), "77 0 [0] /");
        let strict = Security { group: Some(2), extra_groups: vec![3], strict_groups: true, ..plain() };
        assert_eq!(resolve(strict, "app").unwrap(), "10 2 [2, 3] /home/app");
    }

    #[test]
    fn unknown_names_and_root_in_disguise_are_refused() {
        for user in ["nobody", "app:none", "4294967295", "root", "", "00"] {
            let refused = resolve(Security { non_root: true, ..Security::default() }, user);
            assert_eq!(refused.unwrap_err().kind, ErrorKind::Config, "{user}");
        }
    }
}
