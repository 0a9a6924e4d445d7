//! The node's way out: slirp4netns, which turns its packets into connections of the machine.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ipnet::Ipv4Net;
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::{Child, Command};

/// Link-local, so that it hides no network that the machine reaches.
pub const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 77, 0), 24);
/// slirp4netns answers DNS at the third address.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(169, 254, 77, 3);
/// An address that nothing in the node's network has.
pub const STAND_IN: Ipv4Addr = Ipv4Addr::new(169, 254, 77, 99);
const TUNNELS: &str = "/dev/net/tun";
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// The machine's `resolv.conf` for use in the node's network, from where a resolver on its loopback is out of reach.
pub fn resolv_conf(of_machine: &str) -> String {
    let kept = of_machine.lines().filter(|line| line.split_whitespace().next() != Some("nameserver"));
    kept.fold(format!("nameserver {RESOLVER}\n"), |file, line| file + line + "\n")
}

/// Returns once the node's network has its link and default route. The helper ends when its standard input does.
pub async fn start() -> Result<Child> {
    let usable = File::options().read(true).write(true).open(TUNNELS);
    usable.map_err(|cause| {
        anyhow!(
            "cannot open {TUNNELS}: {cause}; have root run `modprobe tun; chmod 666 {TUNNELS}`, \
             use sudo, or pass --no-node"
        )
    })?;
    let (mut ready, signal) = io::pipe()?;
    fcntl_setfd(&signal, FdFlags::empty())?;
    let mut command = Command::new("slirp4netns");
    command.args(["--configure", "--disable-host-loopback", "--enable-sandbox", "--netns-type=path", "--exit-fd=0"]);
    command.args([format!("--cidr={RANGE}"), format!("--ready-fd={}", signal.as_raw_fd())]);
    command.args([&format!("/proc/{}/ns/net", std::process::id()), "uplink"]);
    let helper = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().map_err(|_| {
        anyhow!("running containers without root needs slirp4netns: install that package, use sudo, or pass --no-node")
    })?;
    drop(signal);
    if ready.read(&mut [0])? == 0 {
        let log = fs::read_to_string("/proc/self/fd/2").unwrap_or_default();
        let reason = log.lines().rev().take(4).fold(String::new(), |later, line| format!("{line} {later}"));
        ensure!(reason.is_empty(), "slirp4netns has failed: {}", reason.trim());
        return Err(anyhow!("slirp4netns has failed"));
    }
    Ok(helper)
}

/// Starts the helper again whenever it has ended.
pub async fn keep_up(mut helper: Child) {
    loop {
        // Waiting would otherwise close it.
        let _input = helper.stdin.take();
        _ = helper.wait().await;
        let mut pause = FIRST_PAUSE;
        helper = loop {
            tokio::time::sleep(pause).await;
            match start().await {
                Ok(next) => break next,
                Err(error) if pause == FIRST_PAUSE => eprintln!("{error:#}"),
                Err(_) => {}
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resolvers_are_replaced_and_the_rest_is_kept() {
        let of_machine = "nameserver 127.0.0.53\nsearch lan\n nameserver\t::1\noptions edns0";
        assert_eq!(resolv_conf(of_machine), "nameserver 169.254.77.3\nsearch lan\noptions edns0\n");
    }
}
