//! The devices that an unprivileged container may open. It may make any node, which is harmless.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use super::write;
use crate::kernel::checked;

/// Character devices by major and minor number: null, zero, full, random, urandom, tty, ptmx and every pts.
const ALLOWED: [(i32, Option<i32>); 8] =
    [(1, Some(3)), (1, Some(5)), (1, Some(7)), (1, Some(8)), (1, Some(9)), (5, Some(0)), (5, Some(2)), (136, None)];

pub fn confine_v1(folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder)?;
    write(&folder.join("devices.deny"), "a")?;
    let rules =
        ALLOWED.map(|(major, minor)| format!("c {major}:{} rwm", minor.map_or("*".into(), |it| it.to_string())));
    let rules = rules.iter().map(String::as_str).chain(["c *:* m", "b *:* m"]);
    rules.into_iter().try_for_each(|rule| write(&folder.join("devices.allow"), rule))
}

pub fn confine_v2(folder: &Path) -> io::Result<()> {
    const PROGRAM_ATTACH: i32 = 8;
    const CGROUP_DEVICE: u32 = 6;
    const ALLOW_MULTIPLE: u32 = 2;
    static FILTER: OnceLock<OwnedFd> = OnceLock::new();
    let filter = match FILTER.get() {
        Some(filter) => filter,
        None => load().map(|filter| FILTER.get_or_init(|| filter))?,
    };
    let group = File::open(folder)?;
    let request = [group.as_raw_fd() as u32, filter.as_raw_fd() as u32, CGROUP_DEVICE, ALLOW_MULTIPLE];
    // SAFETY: the request has the size given, and holds no pointer.
    checked(unsafe { libc::syscall(libc::SYS_bpf, PROGRAM_ATTACH, &request, size_of_val(&request)) }).map(drop)
}

#[repr(C)]
struct Instruction {
    operation: u8,
    /// The source in the high half, the destination in the low.
    registers: u8,
    offset: i16,
    value: i32,
}

fn load() -> io::Result<OwnedFd> {
    const PROGRAM_LOAD: i32 = 5;
    const CGROUP_DEVICE_PROGRAM: u32 = 15;
    #[repr(C)]
    struct Request(u32, u32, u64, u64);
    let program = program();
    let request =
        Request(CGROUP_DEVICE_PROGRAM, program.len() as u32, program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
    // SAFETY: the program and the licence outlive the call, which returns a descriptor that nobody owns yet.
    unsafe {
        let descriptor = checked(libc::syscall(libc::SYS_bpf, PROGRAM_LOAD, &request, size_of_val(&request)))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

/// Register 1 points to three words: the access above the kind of device, the major number and the minor number.
fn program() -> Vec<Instruction> {
    const MAKE_NODE: i32 = 1;
    const CHARACTER: i32 = 2;
    let (access, kind, major, minor) = (2, 3, 4, 5);
    let step = |operation, registers, offset, value| Instruction { operation, registers, offset, value };
    let load = |register: u8, offset| step(0x61, 1 << 4 | register, offset, 0);
    let (shift_right, mask) =
        (|register, bits| step(0x77, register, 0, bits), |register, bits| step(0x57, register, 0, bits));
    let finish = |verdict| [step(0xb7, 0, 0, verdict), step(0x95, 0, 0, 0)];

    let mut program = vec![
        load(access, 0),
        shift_right(access, 16),
        load(kind, 0),
        mask(kind, 0xffff),
        load(major, 4),
        load(minor, 8),
    ];
    let mut allow_if = |conditions: &[(u8, i32)]| {
        // A mismatch jumps over the conditions left and the two steps that allow.
        for (index, &(register, value)) in conditions.iter().enumerate() {
            program.push(step(0x55, register, (conditions.len() - index + 1) as i16, value));
        }
        program.extend(finish(1));
    };
    allow_if(&[(access, MAKE_NODE)]);
    for (number, instance) in ALLOWED {
        allow_if(&Vec::from_iter(
            [(kind, CHARACTER), (major, number)].into_iter().chain(instance.map(|it| (minor, it))),
        ));
    }
    program.extend(finish(0));
    program
}
