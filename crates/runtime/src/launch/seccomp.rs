//! The `RuntimeDefault` profile. It refuses the calls that reach past a container, unless a capability for them was
//! granted, and every call newer than this list.

use std::io;

use libc::*;
use rustix::thread::CapabilitySet;

use crate::kernel::checked;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// `removexattrat`, of Linux 6.13. The x32 calls are above it too.
const LAST_REVIEWED_CALL: u32 = 466;
const NEW_NAMESPACES: c_int =
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;

const NEVER: CapabilitySet = CapabilitySet::empty();
/// Each group of calls with the capabilities that allow it.
#[rustfmt::skip]
const GUARDED: &[(CapabilitySet, &[c_long])] = &[
    (NEVER, &[
        SYS_add_key, SYS_keyctl, SYS_request_key, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
        SYS_userfaultfd, SYS_kexec_load, SYS_kexec_file_load, SYS_swapon, SYS_swapoff, SYS_migrate_pages,
        SYS_move_pages, SYS_vmsplice,
    ]),
    (CapabilitySet::SYS_ADMIN, &[
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_move_mount,
        SYS_open_tree, SYS_mount_setattr, SYS_setns, SYS_unshare, SYS_sethostname, SYS_setdomainname, SYS_quotactl,
        SYS_quotactl_fd, SYS_fanotify_init,
    ]),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::BPF), &[SYS_bpf]),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::PERFMON), &[SYS_perf_event_open]),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYSLOG), &[SYS_syslog]),
    (CapabilitySet::DAC_READ_SEARCH, &[SYS_open_by_handle_at]),
    (CapabilitySet::SYS_BOOT, &[SYS_reboot]),
    (CapabilitySet::SYS_MODULE, &[SYS_init_module, SYS_finit_module, SYS_delete_module]),
    (CapabilitySet::SYS_NICE, &[SYS_get_mempolicy, SYS_set_mempolicy, SYS_mbind]),
    (CapabilitySet::SYS_PACCT, &[SYS_acct]),
    (CapabilitySet::SYS_PTRACE, &[SYS_kcmp, SYS_pidfd_getfd, SYS_process_madvise]),
    (CapabilitySet::SYS_TIME, &[SYS_settimeofday, SYS_clock_settime]),
    (CapabilitySet::SYS_TTY_CONFIG, &[SYS_vhangup]),
    #[cfg(target_arch = "x86_64")]
    (CapabilitySet::SYS_RAWIO, &[SYS_iopl, SYS_ioperm]),
    #[cfg(target_arch = "x86_64")]
    (NEVER, &[SYS_uselib, SYS_ustat, SYS_sysfs]),
];

/// Needs `CAP_SYS_ADMIN`, so it comes before the capabilities are dropped.
pub fn install(capabilities: u64) -> io::Result<()> {
    let mut filter = filter(CapabilitySet::from_bits_retain(capabilities));
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call. The flag keeps older kernels from slowing the process with mitigations.
    checked(unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) })
        .map(drop)
}

fn filter(granted: CapabilitySet) -> Vec<sock_filter> {
    let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset);
    let (call, architecture, first_argument) = (load(0), load(4), load(16));
    // Goes on if the test holds, and otherwise skips that many steps.
    let only_if = |test, value, skipped| step(BPF_JMP | test | BPF_K, 0, skipped, value);
    let fail = |errno: c_int| step(BPF_RET, 0, 0, SECCOMP_RET_ERRNO | errno as u32);
    let allow = step(BPF_RET, 0, 0, SECCOMP_RET_ALLOW);
    let refuse = |number: c_long, errno| [only_if(BPF_JEQ, number as u32, 1), fail(errno)];

    let mut filter = vec![architecture, step(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, ARCHITECTURE), fail(ENOSYS), call];
    filter.extend([only_if(BPF_JGT, LAST_REVIEWED_CALL, 1), fail(ENOSYS)]);
    let guarded = GUARDED.iter().filter(|(needed, _)| !granted.intersects(*needed)).flat_map(|(_, calls)| *calls);
    filter.extend(guarded.flat_map(|&number| refuse(number, EPERM)));
    if !granted.contains(CapabilitySet::SYS_ADMIN) {
        // A filter cannot read the flags of `clone3`; this makes C libraries fall back to `clone`.
        filter.extend(refuse(SYS_clone3, ENOSYS));
        filter.extend([only_if(BPF_JEQ, SYS_clone as u32, 4), first_argument]);
        filter.extend([only_if(BPF_JSET, NEW_NAMESPACES as u32, 1), fail(EPERM), allow]);
    }
    filter.extend([only_if(BPF_JEQ, SYS_socket as u32, 5), first_argument]);
    filter.extend([AF_VSOCK, AF_ALG].into_iter().flat_map(|family| refuse(family.into(), EPERM)));
    filter.push(allow);
    filter
}
