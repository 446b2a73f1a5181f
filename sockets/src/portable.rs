//! One datagram for each system call, and no tuning.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;

/// Datagrams moved by one system call.
pub const BATCH: usize = 1;

#[derive(Clone, Default)]
pub struct Datagram {
    pub bytes: Vec<u8>,
    peer: Option<SocketAddr>,
}

impl Datagram {
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }
}

pub fn prepare(_: &UdpSocket) -> io::Result<()> {
    Ok(())
}

pub fn receive(socket: &UdpSocket, datagrams: &mut [Datagram], most: usize) -> io::Result<usize> {
    let Some(datagram) = datagrams.first_mut() else { return Ok(0) };
    datagram.bytes.resize(most, 0);
    let (length, peer) = socket.recv_from(&mut datagram.bytes)?;
    datagram.bytes.truncate(length);
    datagram.peer = Some(peer);
    Ok(1)
}

pub fn send(socket: &UdpSocket, datagrams: &[Datagram]) -> io::Result<usize> {
    match datagrams.first() {
        Some(Datagram { bytes, peer: Some(peer) }) => socket.send_to(bytes, *peer).map(|_| 1),
        _ => Ok(1),
    }
}

pub fn accept_with_data(_: &TcpListener) -> io::Result<()> {
    Ok(())
}

pub fn wake_at(_: &impl AsFd, _: usize) -> io::Result<()> {
    Ok(())
}
