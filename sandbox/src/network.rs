//! The sandbox's network: loopback alone, a route for every address over it, and outgate's listeners. There is no
//! interface that leads out, so the firewall only decides what is captured and what fails.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::SocketType;

use crate::error::{Error, Step};
use crate::firewall::{self, LOOPBACK_INDEX, Refusals};
use crate::netlink::{ACK, Attributes, CREATE, Message, Netlink};

/// Resolvers skip a family in which the machine has only loopback. This is the dummy address of RFC 7600.
const OWN_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8));
/// A unique local address, with which clients prefer IPv4.
const OWN_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd6f, 0x7574, 0x6761, 0x7465, 0, 0, 0, 8));

/// The ports to listen on inside the sandbox. Zero picks a free one, which leaves the usual ones to the command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ports {
    /// For clients that follow the proxy variables.
    pub proxy: u16,
    /// For captured TCP.
    pub transparent: u16,
    /// For captured DNS.
    pub dns: u16,
}

/// Sockets on the sandbox's 127.0.0.1 and then, if the kernel has IPv6, its ::1.
#[derive(Default)]
pub struct Listeners {
    /// For clients that follow the proxy variables.
    pub proxy: Vec<TcpListener>,
    /// For captured TCP.
    pub transparent: Vec<TcpListener>,
    /// For captured DNS over TCP.
    pub dns_tcp: Vec<TcpListener>,
    /// For captured DNS over UDP.
    pub dns_udp: Vec<UdpSocket>,
}

pub(crate) struct Network {
    pub(crate) listeners: Listeners,
    pub(crate) refusals: Refusals,
}

impl Network {
    /// Sets up this process's new network namespace.
    pub(crate) fn build(ports: Ports) -> Result<Self, Error> {
        let routes = Netlink::open(None).step("configure the sandbox's network")?;
        routes.request(&[link_up(), address(OWN_V4), default_route(OWN_V4)]).step("bring up loopback")?;
        let mut loopback = vec![IpAddr::V4(Ipv4Addr::LOCALHOST)];
        // This fails where IPv6 is switched off, and then there is none to capture.
        if routes.request(&[address(OWN_V6), default_route(OWN_V6)]).is_ok() {
            loopback.push(Ipv6Addr::LOCALHOST.into());
        }
        // Conveniences, which a read-only /proc/sys may deny: low ports without a capability, and `ping` getting as
        // far as the firewall.
        let group = rustix::process::getgid().as_raw();
        fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").ok();
        fs::write("/proc/sys/net/ipv4/ping_group_range", format!("{group} {group}")).ok();

        let (proxy, _) = listen(&loopback, ports.proxy).step("listen for the proxy")?;
        let (transparent, transparent_port) = listen(&loopback, ports.transparent).step("listen for captured TCP")?;
        let (dns_tcp, dns) = listen(&loopback, ports.dns).step("listen for DNS")?;
        let dns_udp: io::Result<_> = loopback.iter().map(|ip| UdpSocket::bind(SocketAddr::new(*ip, dns))).collect();
        let listeners = Listeners { proxy, transparent, dns_tcp, dns_udp: dns_udp.step("listen for DNS")? };
        let refusals = firewall::enclose(firewall::Ports { transparent: transparent_port, dns }, &[OWN_V4, OWN_V6])?;
        Ok(Self { listeners, refusals })
    }

    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let Listeners { proxy, transparent, dns_tcp, dns_udp } = &self.listeners;
        let streams = [proxy, transparent, dns_tcp].into_iter().flatten().map(AsFd::as_fd);
        let netlink = [self.refusals.reports.as_fd(), self.refusals.rules.as_fd()];
        streams.chain(dns_udp.iter().map(AsFd::as_fd)).chain(netlink).collect()
    }

    /// The inverse of `descriptors`.
    pub(crate) fn from_descriptors(mut descriptors: Vec<OwnedFd>) -> Option<Self> {
        let (rules, reports) = (Netlink(descriptors.pop()?), Netlink(descriptors.pop()?));
        let families = descriptors.len() / 4;
        let mut rest = descriptors.into_iter();
        let mut streams = || rest.by_ref().take(families).map(TcpListener::from).collect();
        let (proxy, transparent, dns_tcp) = (streams(), streams(), streams());
        let dns_udp: Vec<_> = rest.map(UdpSocket::from).collect();
        // The kernel leaves descriptors out when the receiver has too many open.
        let whole = rustix::net::sockopt::socket_type(dns_udp.first()?) == Ok(SocketType::DGRAM);
        let listeners = Listeners { proxy, transparent, dns_tcp, dns_udp };
        whole.then_some(Self { listeners, refusals: Refusals { reports, rules } })
    }
}

/// Listens on the same port of each address.
fn listen(addresses: &[IpAddr], mut port: u16) -> io::Result<(Vec<TcpListener>, u16)> {
    let mut listeners = Vec::new();
    for address in addresses {
        let listener = TcpListener::bind(SocketAddr::new(*address, port))?;
        // The standard library's backlog of 128 is too short for a package manager's burst.
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok((listeners, port))
}

fn link_up() -> Message {
    // struct ifinfomsg: family and type, index, flags, and the flags to change.
    let up = libc::IFF_UP as u32;
    let header = [0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes).concat();
    Message::new(libc::RTM_NEWLINK, ACK, &header, Attributes::new())
}

fn address(address: IpAddr) -> Message {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    // struct ifaddrmsg: family, prefix length, flags, scope, index.
    let head = [family as u8, octets.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let header = [head, LOOPBACK_INDEX.to_ne_bytes()].concat();
    Message::new(libc::RTM_NEWADDR, CREATE, &header, Attributes::new().bytes(libc::IFA_LOCAL, &octets))
}

fn default_route(own: IpAddr) -> Message {
    let (family, scope, kind) = match own {
        IpAddr::V4(_) => (libc::AF_INET, libc::RT_SCOPE_LINK, libc::RTN_UNICAST),
        // The kernel would turn a unicast IPv6 route over loopback into an unreachable one.
        IpAddr::V6(_) => (libc::AF_INET6, libc::RT_SCOPE_UNIVERSE, libc::RTN_LOCAL),
    };
    // struct rtmsg: family, two prefix lengths, type of service, table, origin, scope, type, flags.
    let header = [family as u8, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, scope, kind, 0, 0, 0, 0];
    Message::new(
        libc::RTM_NEWROUTE,
        CREATE,
        &header,
        Attributes::new().bytes(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()),
    )
}
