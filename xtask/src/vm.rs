//! Boots Debian under qemu, with systemd and cgroup v2 alone, and runs `e2e/vm/check` in it.
//!
//! It needs root, mmdebstrap and qemu-system-x86. The guest is emulated in software and has no network device.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{build, fresh_folder, install, output, package, project};

const PACKAGES: &str = "systemd-sysv,udev,kmod,dbus-user-session,libpam-systemd,curl,iproute2,procps,slirp4netns,uidmap,\
    linux-image-cloud-amd64,tiny-initramfs";
const KERNEL_LINE: &str = "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 mitigations=off cgroup_no_v1=all \
    systemd.wants=check.service systemd.mask=serial-getty@ttyS0.service systemd.show_status=0";
const PATIENCE: &str = "30m";
/// The guest's last word, if every check has passed.
const SUCCESS: &str = "== all passed";

pub fn run() -> Result<()> {
    let folder = project().join("target/vm");
    let debian = debian(&folder)?;
    let disk = disk(&folder, &debian)?;
    let mut boot = fs::read_dir(debian.join("boot"))?.flatten();
    let kernel = boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz")).context("no kernel")?;

    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", PATIENCE, "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "2G"]);
    qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-device", "nvme,drive=root,serial=root"]);
    qemu.arg("-drive").arg(format!("id=root,if=none,format=raw,cache=unsafe,file={}", disk.display()));
    qemu.arg("-kernel").arg(kernel.path()).args(["-append", KERNEL_LINE]);
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start qemu")?;
    let mut passed = false;
    for line in BufReader::new(guest.stdout.take().context("qemu has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line.ends_with(SUCCESS);
        println!("{line}");
    }
    guest.wait()?;
    ensure!(passed, "the checks have not all passed; the guest's disk is {}", disk.display());
    Ok(fs::remove_file(disk)?)
}

/// Made once, and kept.
fn debian(folder: &Path) -> Result<PathBuf> {
    let root = folder.join("debian");
    if !root.exists() {
        let partial = fresh_folder(folder.join("partial"))?;
        let flags = ["--variant=essential", "--include", PACKAGES, "bookworm"];
        output(Command::new("mmdebstrap").args(flags).arg(&partial).arg("http://deb.debian.org/debian"))?;
        fs::rename(partial, &root)?;
    }
    Ok(root)
}

fn disk(folder: &Path, debian: &Path) -> Result<PathBuf> {
    let tests = build(&["test", "--no-run", "-p", "muster", "--test", "containers"], "containers")?;
    let target = tests.ancestors().nth(3).context("the tests are not in a target folder")?;
    let binary = target.join("debug/muster");

    let root = fresh_folder(folder.join("root"))?;
    output(Command::new("cp").arg("-alT").args([debian, &root]))?;
    install(&tests, &root.join("check/containers"), "755")?;
    fs::rename(package::deb(&binary, folder)?, root.join("check/muster.deb"))?;
    for file in ["check", "pods.yaml"] {
        install(&project().join("e2e/vm").join(file), &root.join("check").join(file), "755")?;
    }
    install(&project().join("e2e/vm/check.service"), &root.join("etc/systemd/system/check.service"), "644")?;
    // The tests look for these two where cargo had them.
    let inside = root.join(target.strip_prefix("/")?);
    ["tmp", "debug"].iter().try_for_each(|name| fs::create_dir_all(inside.join(name)))?;
    std::os::unix::fs::symlink("/usr/bin/muster", inside.join("debug/muster"))?;

    let disk = folder.join("disk");
    fs::File::create(&disk)?.set_len(8 << 30)?;
    output(Command::new("mke2fs").args(["-q", "-t", "ext4", "-d"]).args([&root, &disk]))?;
    fs::remove_dir_all(root)?;
    Ok(disk)
}
