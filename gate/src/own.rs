//! outgate's own listeners, which no rule can open: through them a workload would reach the admin port or loop.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};

#[derive(Clone, Default)]
pub struct OwnAddresses(pub Vec<SocketAddr>);

impl OwnAddresses {
    pub fn contains(&self, target: SocketAddr) -> bool {
        let address = target.ip().to_canonical();
        self.0.iter().filter(|own| own.port() == target.port()).any(|own| {
            // A connection to the unspecified address arrives on loopback.
            own.ip().to_canonical() == address
                || address.is_unspecified()
                || (own.ip().is_unspecified() && is_local(address))
        })
    }
}

/// Only a local address can be bound, which stays right as interfaces come and go. In doubt, it counts as local.
fn is_local(address: IpAddr) -> bool {
    !UdpSocket::bind((address, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_listener_is_own_and_its_neighbours_are_not() {
        let own = OwnAddresses(vec!["127.0.0.1:3128".parse().unwrap(), "0.0.0.0:9090".parse().unwrap()]);
        for target in ["127.0.0.1:3128", "[::ffff:127.0.0.1]:3128", "0.0.0.0:3128", "127.0.0.7:9090"] {
            assert!(own.contains(target.parse().unwrap()), "{target}");
        }
        for target in ["127.0.0.2:3128", "127.0.0.1:3129"] {
            assert!(!own.contains(target.parse().unwrap()), "{target}");
        }
    }
}
