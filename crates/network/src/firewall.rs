//! Finds other programs' rules that drop the pods' packets. No rule of muster's can overrule them, and muster never
//! edits a firewall, so it says what to add.

use std::collections::BTreeSet;
use std::process::Command;
use std::{fs, io};

use rustix::net::netlink::NETFILTER;

use crate::kernel::foreign::{Chain, Direction};
use crate::kernel::netlink::Socket;

/// What the names of all muster's links start with.
const LINKS: &str = "muster";

/// One line for each chain in the way, with the commands that mend it.
pub fn obstacles() -> io::Result<BTreeSet<String>> {
    let (current, legacy) = (Socket::open(Some(NETFILTER))?.foreign_chains()?, legacy_chains());
    Ok(advice(&current, "iptables").chain(advice(&legacy, "iptables-legacy")).collect())
}

/// The table exists only where the program has made it. Without this check, the program would make it now.
fn legacy_chains() -> Vec<Chain> {
    let tables = fs::read_to_string("/proc/thread-self/net/ip_tables_names").unwrap_or_default();
    let list = |program| Command::new(program).args(["-w", "-S"]).output();
    let listing = tables.contains("filter").then(|| list("iptables-legacy").or_else(|_| list("iptables")).ok());
    listing.flatten().map_or(Vec::new(), |listing| read_listing(&String::from_utf8_lossy(&listing.stdout)))
}

fn read_listing(listing: &str) -> Vec<Chain> {
    let mut chains: Vec<Chain> = Vec::new();
    for line in listing.lines() {
        match &Vec::from_iter(line.split(' '))[..] {
            ["-P" | "-N", name, policy @ ..] => chains.push(Chain {
                table: "ip filter".into(),
                name: (*name).into(),
                direction: match *name {
                    "INPUT" => Some(Direction::Input),
                    "FORWARD" => Some(Direction::Forward),
                    _ => None,
                },
                refuses_the_rest: policy == ["DROP"],
                ..Chain::default()
            }),
            ["-A", name, rule @ ..] => {
                let Some(chain) = chains.iter_mut().find(|chain| chain.name == *name) else { continue };
                chain.refuses_the_rest |= matches!(rule, ["-j", "DROP" | "REJECT", ..]);
                for pair in rule.windows(2) {
                    match pair[0] {
                        "-i" | "-o" => chain.compared.push(pair[1].into()),
                        "-j" | "-g" => chain.callees.push(pair[1].into()),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    chains
}

/// A rule that names muster's links shows that somebody has decided about them.
fn provides_for_pods(start: &Chain, all: &[Chain]) -> bool {
    let (mut pending, mut seen) = (vec![start], BTreeSet::new());
    while let Some(chain) = pending.pop() {
        if chain.compared.iter().any(|value| value.starts_with(LINKS.as_bytes())) {
            return true;
        }
        let called = all.iter().filter(|other| other.table == chain.table && chain.callees.contains(&other.name));
        pending.extend(called.filter(|other| seen.insert(&other.name)));
    }
    false
}

fn advice<'a>(chains: &'a [Chain], iptables: &'a str) -> impl Iterator<Item = String> + 'a {
    chains.iter().filter_map(move |chain| {
        let direction = chain.direction.filter(|_| chain.refuses_the_rest && !provides_for_pods(chain, chains))?;
        let Chain { table, name, .. } = chain;
        let (loss, ways) = match direction {
            Direction::Input => ("pods cannot reach DNS or the API", &[("i", "in")][..]),
            Direction::Forward => ("pods cannot reach each other or other machines", &[("i", "in"), ("o", "out")][..]),
        };
        let ufw = chain.callees.iter().any(|callee| callee.starts_with("ufw-"));
        let command = |(letter, word): &(&str, &str)| match (table.as_str(), name.as_str()) {
            ("inet firewalld", _) => {
                format!("firewall-cmd --permanent --zone=trusted --add-interface={LINKS}+ && firewall-cmd --reload")
            }
            (_, "INPUT") if ufw => format!("ufw allow {word} on {LINKS}+"),
            (_, "FORWARD") if ufw => format!("ufw route allow {word} on {LINKS}+"),
            ("ip filter", "INPUT" | "FORWARD") => format!("{iptables} -I {name} -{letter} {LINKS}+ -j ACCEPT"),
            _ => format!("nft insert rule {table} {name} {letter}ifname '\"{LINKS}*\"' accept"),
        };
        let mut commands = Vec::from_iter(ways.iter().map(command));
        commands.dedup();
        Some(format!("{loss}, since the firewall's chain {name} drops their packets; run `{}`", commands.join(" && ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(listing: &str) -> Vec<String> {
        advice(&read_listing(listing), "iptables").map(|line| line.split('`').nth(1).unwrap().into()).collect()
    }

    #[test]
    fn the_advice_fits_the_firewall_and_ends_once_it_is_followed() {
        let docker = "-P INPUT ACCEPT\n-P FORWARD DROP\n-N DOCKER-USER\n-A FORWARD -j DOCKER-USER\n";
        assert_eq!(
            commands(docker),
            ["iptables -I FORWARD -i muster+ -j ACCEPT && iptables -I FORWARD -o muster+ -j ACCEPT"]
        );
        assert!(commands(&format!("{docker}-A DOCKER-USER -i muster+ -j ACCEPT")).is_empty());
        assert_eq!(commands("-P INPUT DROP\n-A INPUT -j ufw-before-input"), ["ufw allow in on muster+"]);
        assert_eq!(commands("-P INPUT ACCEPT\n-A INPUT -j REJECT --reject-with icmp-host-prohibited").len(), 1);
        assert!(commands("-P INPUT ACCEPT\n-P OUTPUT DROP\n-A INPUT -p tcp -j DROP").is_empty());
    }
}
