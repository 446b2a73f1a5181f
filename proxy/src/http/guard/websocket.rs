//! Relays a WebSocket message by message, scanning the client's and scrubbing the origin's.

use std::time::Duration;

use outgate_gate::{Cut, Fault, Room, Watch};
use outgate_policy::Reason;
use outgate_scan::Sieve;
use outgate_scan::websocket::{Messages, Stop};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::{Instant, sleep_until};

use super::Guard;
use crate::bounds::RELAY_BYTES;
use crate::stream::Stream;

impl Guard {
    pub(in crate::http) fn is_websocket(&self) -> bool {
        self.is_websocket
    }

    pub(in crate::http) async fn relay(&self, client: Stream, origin: Stream, idle: Duration) {
        let (watch, permit, moved) = (&self.watch, self.watch.permit(), &Mutex::new(Instant::now()));
        let ((from_client, to_client), (from_origin, to_origin)) = (split(client), split(origin));
        let up =
            flow(from_client, to_origin, Some(watch.scanner(false)), watch, moved, |count| permit.charge(count, 0));
        let down = flow(from_origin, to_client, watch.scrubber(), watch, moved, |count| permit.charge(0, count));
        let silence = async {
            loop {
                let last = *moved.lock();
                sleep_until(last + idle).await;
                if last == *moved.lock() {
                    break permit.abort(Fault::Idle.because("nothing was sent either way for the idle timeout"));
                }
            }
        };
        tokio::select! {
            biased;
            _ = permit.cut() => {}
            _ = async { tokio::try_join!(up, down) } => {}
            () = silence => {}
        }
    }
}

/// One direction. An error ends the other as well.
async fn flow(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    sieve: Option<impl Sieve + Clone>,
    watch: &Watch,
    moved: &Mutex<Instant>,
    charge: impl Fn(u64) -> Result<(), Cut>,
) -> Result<(), Cut> {
    let (mut messages, mut buffer) = (sieve.map(Messages::new), Vec::with_capacity(RELAY_BYTES));
    let mut room = watch.permit().client().room();
    // A WebSocket has a close frame of its own, so a peer can tell a broken connection from a finished one.
    while let Ok(1..) = from.read_buf(&mut buffer).await {
        *moved.lock() = Instant::now();
        let sifted =
            messages.as_mut().map(|messages| messages.push(&buffer)).transpose().map_err(|stop| match stop {
                Stop::Found(hit) => watch.caught(&hit, "a WebSocket message"),
                Stop::Unreadable => {
                    watch.cut(Reason::ProtocolNotAllowed, "a WebSocket frame cannot be read".to_owned())
                }
            })?;
        let size = messages.as_ref().map_or(0, Messages::buffered);
        let resize =
            |room: &mut Room, size| room.resize(size).map_err(|full| watch.cut(Reason::RateLimited, full.to_string()));
        resize(&mut room, size + sifted.as_ref().map_or(0, Vec::len))?;
        let bytes = sifted.as_ref().unwrap_or(&buffer);
        charge(bytes.len() as u64)?;
        if to.write_all(bytes).await.is_err() || to.flush().await.is_err() {
            break;
        }
        resize(&mut room, size)?;
        buffer.clear();
    }
    let _already_gone = to.shutdown().await;
    Ok(())
}
