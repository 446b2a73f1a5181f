//! One datagram for each system call.

use std::io;
use std::net::SocketAddr;

use tokio::net::UdpSocket;

use crate::bounds::QUERY_BYTES;

#[derive(Clone, Default)]
pub(crate) struct Datagram {
    pub(crate) bytes: Vec<u8>,
    peer: Option<SocketAddr>,
}

impl Datagram {
    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }
}

pub(crate) fn prepare(_: &std::net::UdpSocket) -> io::Result<()> {
    Ok(())
}

pub(crate) fn receive(socket: &UdpSocket, datagrams: &mut [Datagram]) -> io::Result<usize> {
    let Some(datagram) = datagrams.first_mut() else { return Ok(0) };
    datagram.bytes.resize(QUERY_BYTES, 0);
    let (length, peer) = socket.try_recv_from(&mut datagram.bytes)?;
    datagram.bytes.truncate(length);
    datagram.peer = Some(peer);
    Ok(1)
}

pub(crate) fn send(socket: &UdpSocket, datagrams: &[Datagram]) -> io::Result<usize> {
    match datagrams.first() {
        Some(Datagram { bytes, peer: Some(peer) }) => socket.try_send_to(bytes, *peer).map(|_| 1),
        _ => Ok(1),
    }
}
