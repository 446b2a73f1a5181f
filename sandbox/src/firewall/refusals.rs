//! The packets that the rules refused, as the kernel reports them. In a flood the kernel drops reports, but its
//! counter misses nothing, so the total is always exact.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::RecvFlags;
use rustix::net::netlink::NETFILTER;

use crate::bounds;
use crate::netlink::{ACK, Attributes, Message, Netlink, attribute, field};

/// Log groups belong to a network namespace, and nothing else in ours has one.
pub(super) const GROUP: u16 = 1;

/// One refused packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    /// `udp`, `icmp`, `tcp`, `sctp` or `ip`.
    pub protocol: &'static str,
    /// Where it was going.
    pub address: IpAddr,
    /// For protocols that have ports.
    pub port: Option<u16>,
}

/// A subscription to one namespace's refused packets. It is readable when there are some to take.
pub struct Refusals {
    pub(crate) reports: Netlink,
    pub(crate) rules: Netlink,
}

impl Refusals {
    pub(super) fn subscribe(rules: Netlink) -> io::Result<Self> {
        let reports = Netlink::open(Some(NETFILTER))?;
        let mode = [&bounds::REFUSED_PACKET_PREFIX.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0]].concat();
        let settings = Attributes::new()
            .bytes(libc::NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8])
            .bytes(libc::NFULA_CFG_MODE as u16, &mode)
            .number(libc::NFULA_CFG_QTHRESH as u16, 1);
        let kind = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
        reports.request(&[Message::new(kind, ACK, &[[0, 0], GROUP.to_be_bytes()].concat(), settings)])?;
        Ok(Self { reports, rules })
    }

    /// The refusals that are waiting, without blocking.
    pub fn waiting(&self) -> impl Iterator<Item = Refusal> {
        let datagrams = std::iter::from_fn(|| match self.reports.receive(RecvFlags::DONTWAIT) {
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Some(Vec::new()),
            received => received.ok(),
        });
        let reports = datagrams.take(bounds::REFUSALS_AT_ONCE).flatten();
        reports.filter_map(|report| parse(attribute(report.body.get(4..)?, libc::NFULA_PAYLOAD as u16)?))
    }

    /// How many packets were refused in all, reported or not.
    pub fn total(&self) -> io::Result<u64> {
        Ok(super::table::counted(&self.rules, super::REFUSE)?.unwrap_or(0))
    }
}

impl AsFd for Refusals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }
}

fn parse(packet: &[u8]) -> Option<Refusal> {
    let first = *packet.first()?;
    let (number, address, header) = match first >> 4 {
        4 => (*packet.get(9)?, IpAddr::from(field::<4>(packet, 16)?), usize::from(first & 0xf) * 4),
        _ => (*packet.get(6)?, IpAddr::from(field::<16>(packet, 24)?), 40),
    };
    let port = field(packet, header + 2).map(u16::from_be_bytes);
    let (protocol, port) = match i32::from(number) {
        libc::IPPROTO_UDP | libc::IPPROTO_UDPLITE => ("udp", port),
        libc::IPPROTO_TCP => ("tcp", port),
        libc::IPPROTO_SCTP => ("sctp", port),
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => ("icmp", None),
        _ => ("ip", None),
    };
    Some(Refusal { protocol, address, port })
}
