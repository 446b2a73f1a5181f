//! DNS over UDP. What the cache or the policy settles is answered in the receiving loop; only a miss gets a task.

use std::io;
use std::sync::Arc;

use outgate_gate::Gate;
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::answer::{Answer, answer};
use crate::batch::{self, Datagram};
use crate::bounds::BATCH;
use crate::response::Transport;

/// Answers queries on `socket` until the future is dropped. Several may serve clones of one socket, one per core.
pub fn serve_udp(gate: Arc<Gate>, socket: std::net::UdpSocket) -> io::Result<impl Future<Output = ()>> {
    socket.set_nonblocking(true)?;
    batch::prepare(&socket)?;
    let socket = Arc::new(UdpSocket::from_std(socket)?);
    Ok(async move {
        let mut datagrams: [Datagram; BATCH] = std::array::from_fn(|_| Datagram::default());
        let mut out = Vec::new();
        loop {
            // An error here reports an earlier datagram that could not be delivered.
            let received =
                socket.async_io(Interest::READABLE, || batch::receive(&socket, &mut datagrams)).await.unwrap_or(0);
            let arrived = datagrams.get_mut(..received).unwrap_or_default();
            for datagram in &mut *arrived {
                let outcome =
                    datagram.peer().map(|from| answer(&gate, from, &datagram.bytes, Transport::Udp, &mut out));
                datagram.bytes.clear();
                match outcome {
                    Some(Answer::Ready) => datagram.bytes.extend_from_slice(&out),
                    Some(Answer::Later(pending)) => {
                        let (socket, mut datagram) = (Arc::clone(&socket), datagram.clone());
                        tokio::spawn(async move {
                            datagram.bytes = pending.response().await;
                            send(&socket, &[datagram]).await;
                        });
                    }
                    Some(Answer::Never) | None => {}
                }
            }
            for run in arrived.split(|datagram| datagram.bytes.is_empty()) {
                send(&socket, run).await;
            }
        }
    })
}

async fn send(socket: &UdpSocket, mut datagrams: &[Datagram]) {
    while !datagrams.is_empty() {
        // A response that cannot be sent, as to a client that has gone, must not hold up the others.
        let done = socket.async_io(Interest::WRITABLE, || batch::send(socket, datagrams)).await.unwrap_or(1);
        datagrams = datagrams.get(done.max(1)..).unwrap_or_default();
    }
}
