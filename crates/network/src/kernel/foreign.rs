//! Reads other programs' nftables chains. Attribute numbers are those of `linux/netfilter/nf_tables.h`.

use std::collections::BTreeMap;
use std::io;

use super::netlink::{Attributes, DUMP, Requests, Socket};
use super::nftables::{TABLE, message_type};

#[derive(Clone, Copy)]
pub enum Direction {
    Input,
    Forward,
}

#[derive(Default)]
pub struct Chain {
    /// With its family, as `inet filter`.
    pub table: String,
    pub name: String,
    /// Set if the kernel hands it the packets of pods.
    pub direction: Option<Direction>,
    /// By its policy, or by a rule without a condition.
    pub refuses_the_rest: bool,
    pub callees: Vec<String>,
    /// The constants of its conditions, the names of links among them.
    pub compared: Vec<Vec<u8>>,
}

/// The table that a message is about, if it is another's and sees IPv4.
pub fn foreign_table(message: &[u8]) -> Option<String> {
    let family = match (*message.first()?).into() {
        libc::NFPROTO_IPV4 => "ip",
        libc::NFPROTO_INET => "inet",
        _ => return None,
    };
    Some(format!("{family} {}", Attributes::after(4, message).text(1).filter(|table| *table != TABLE)?))
}

fn read_chain(message: &[u8]) -> Option<Chain> {
    let chain = Attributes::after(4, message);
    let direction = match chain.nested(4).array(1).map(i32::from_be_bytes) {
        Some(libc::NF_INET_LOCAL_IN) => Some(Direction::Input),
        Some(libc::NF_INET_FORWARD) => Some(Direction::Forward),
        _ => None,
    };
    let refuses_the_rest = chain.array(5) == Some(libc::NF_DROP.to_be_bytes());
    let (table, name) = (foreign_table(message)?, chain.text(3)?.into());
    Some(Chain { table, name, direction, refuses_the_rest, ..Chain::default() })
}

fn note_rule(chain: &mut Chain, rule: Attributes) {
    let (mut is_conditional, mut refuses) = (false, false);
    for expression in rule.nested(4).iter().map(|(_, expression)| Attributes(expression)) {
        let data = expression.nested(2);
        match expression.text(1).unwrap_or_default() {
            "counter" | "log" => {}
            "reject" => refuses = true,
            "target" => refuses = data.text(1) == Some("REJECT"),
            "immediate" => {
                let verdict = data.nested(2).nested(2);
                refuses = verdict.array(1) == Some(libc::NF_DROP.to_be_bytes());
                chain.callees.extend(verdict.text(2).map(String::from));
            }
            kind => {
                is_conditional = true;
                chain.compared.extend(data.nested(3).get(1).filter(|_| kind == "cmp").map(Vec::from));
            }
        }
    }
    chain.refuses_the_rest |= refuses && !is_conditional;
}

impl Socket {
    pub fn foreign_chains(&mut self) -> io::Result<Vec<Chain>> {
        let dump = |kind| std::mem::take(Requests::default().add(message_type(kind), DUMP, &[0; 4], |_| {}));
        let chains = self.collect(&dump(libc::NFT_MSG_GETCHAIN), read_chain)?;
        if chains.is_empty() {
            return Ok(chains);
        }
        let mut chains: BTreeMap<_, _> =
            chains.into_iter().map(|it| ((it.table.clone(), it.name.clone()), it)).collect();
        self.exchange(&dump(libc::NFT_MSG_GETRULE), |message| {
            let rule = Attributes::after(4, message);
            let place = foreign_table(message).zip(rule.text(2).map(String::from));
            if let Some(chain) = place.and_then(|place| chains.get_mut(&place)) {
                note_rule(chain, rule);
            }
        })?;
        Ok(chains.into_values().collect())
    }
}
