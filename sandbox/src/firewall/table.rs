//! outgate's own nftables table. It is replaced in one transaction, and no other table is touched.

use std::io;

use super::rule::Rule;
use crate::netlink::{self, ACK, APPEND, Attributes, CREATE, Message, Netlink, attribute, attributes, field};

const TABLE: &str = "outgate";
/// `struct nfgenmsg` for the family that covers both IPv4 and IPv6.
const INET: [u8; 4] = [libc::NFPROTO_INET as u8, 0, 0, 0];

pub(super) struct Chain {
    pub(super) name: &'static str,
    pub(super) hook: Option<Hook>,
    pub(super) rules: Vec<Rule>,
}

pub(super) struct Hook {
    pub(super) kind: &'static str,
    pub(super) point: i32,
    pub(super) priority: i32,
    pub(super) policy: i32,
}

pub(super) fn replace(socket: &Netlink, chains: Vec<Chain>) -> io::Result<()> {
    let table = || Attributes::new().text(1, TABLE);
    let mut batch = vec![boundary(libc::NFNL_MSG_BATCH_BEGIN)];
    // Deleting costs a wait in the kernel, which a new namespace need not pay.
    if exists(socket)? {
        batch.push(Message::new(kind(libc::NFT_MSG_DELTABLE), ACK, &INET, table()));
    }
    // Exclusive, so that two installs at once cannot interleave their rules.
    batch.push(Message::new(kind(libc::NFT_MSG_NEWTABLE), CREATE | libc::NLM_F_EXCL as u16, &INET, table()));
    for chain in chains {
        // Chain attributes: 3 name, 4 hook (1 point, 2 priority), 5 policy, 7 type.
        let mut declared = table().text(3, chain.name);
        if let Some(hook) = chain.hook {
            let place = Attributes::new().number(1, hook.point).number(2, hook.priority);
            declared = declared.nested(4, place).number(5, hook.policy).text(7, hook.kind);
        }
        batch.push(Message::new(kind(libc::NFT_MSG_NEWCHAIN), CREATE, &INET, declared));
        // Rule attributes: 2 chain, 4 expressions.
        batch.extend(chain.rules.into_iter().map(|Rule(expressions)| {
            Message::new(kind(libc::NFT_MSG_NEWRULE), APPEND, &INET, table().text(2, chain.name).nested(4, expressions))
        }));
    }
    batch.push(boundary(libc::NFNL_MSG_BATCH_END));
    socket.request(&batch)
}

/// The packets that the counter in `chain` has seen, or `None` if the table is not installed.
pub(super) fn counted(socket: &Netlink, chain: &str) -> io::Result<Option<u64>> {
    let rules = socket.dump(kind(libc::NFT_MSG_GETRULE), &INET, Attributes::new().text(1, TABLE).text(2, chain))?;
    let expressions = rules.iter().filter_map(|rule| attribute(rule.get(INET.len()..)?, 4)).flat_map(attributes);
    let mut counters = expressions.filter(|(_, expression)| attribute(expression, 1) == Some(b"counter\0"));
    Ok(counters.find_map(|(_, counter)| field(attribute(attribute(counter, 2)?, 2)?, 0).map(u64::from_be_bytes)))
}

fn exists(socket: &Netlink) -> io::Result<bool> {
    let tables = socket.dump(kind(libc::NFT_MSG_GETTABLE), &INET, Attributes::new())?;
    let mut names = tables.iter().filter_map(|table| netlink::attribute(table.get(INET.len()..)?, 1));
    Ok(names.any(|name| name.strip_suffix(&[0]) == Some(TABLE.as_bytes())))
}

fn kind(message: i32) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16
}

fn boundary(kind: i32) -> Message {
    Message::new(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8], Attributes::new())
}
