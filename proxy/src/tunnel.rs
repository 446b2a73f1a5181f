//! A tunnel from its target to its relay, whichever door it came through. No byte of the client's is passed on before
//! the permit is confirmed for what those bytes are.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use outgate_gate::{Attempt, Client, Permit, Refusal, Visitor};
use outgate_policy::{Handling, Target, Wire};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::bounds::{HANDSHAKE, UNLISTED_WAIT};
use crate::hello::{self, Hello, TLS_DENIED};
use crate::http::{self, Scope, Session, problem};
use crate::proxy::Proxy;
use crate::relay::Relay;
use crate::stream::Stream;

pub(crate) struct Tunnel {
    permit: Permit,
    /// Dialled before the client is answered, so that a dead origin is reported as such. A tunnel that will be
    /// decrypted has none: its requests use the pool.
    upstream: Option<(TcpStream, Option<IpAddr>)>,
}

impl Tunnel {
    pub(crate) async fn open(client: &Client, target: &Target) -> Result<Self, Refusal> {
        let permit = client.admit(Attempt::tunnel(target)).await?;
        let upstream = if permit.handling() == Handling::Inspect { None } else { Some(permit.dial().await?) };
        Ok(Self { permit, upstream })
    }

    /// For a client that is already known to speak neither TLS nor HTTP.
    pub(crate) async fn open_opaque(client: &Client, target: &Target) -> Result<Self, Refusal> {
        let permit = client.admit(Attempt { wire: Some(Wire::Opaque), ..Attempt::tunnel(target) }).await?;
        let upstream = Some(permit.dial().await?);
        Ok(Self { permit, upstream })
    }

    /// Serves the tunnel, or returns the relay that will.
    pub(crate) async fn run(self, proxy: Arc<Proxy>, visitor: Arc<Visitor>, mut client: Stream) -> Option<Relay> {
        let Self { permit, mut upstream } = self;
        if permit.handling() != Handling::Opaque {
            let patience = if permit.is_tolerated() { unlisted_wait(permit.target().port) } else { HANDSHAKE };
            let hello = sniff(&mut client, patience).await?;
            let (wire, named) = match &hello {
                Hello::Tls { server_name } => (Wire::Tls, server_name.as_deref()),
                Hello::Http1 | Hello::Http2 => (Wire::Http, None),
                Hello::Other => (Wire::Opaque, None),
            };
            let handling = match permit.confirm(wire, named) {
                Ok(handling) => handling,
                Err(refusal) => {
                    drop((permit, upstream));
                    return turn_away(client, &hello, &refusal).await;
                }
            };
            // Cleartext is always read, since each request on a connection can name another Host.
            if wire == Wire::Http || (wire, handling) == (Wire::Tls, Handling::Inspect) {
                let session = Session::new(proxy, visitor, Scope::Tunnel { permit, wire }, upstream);
                // A task of its own, so that its every wake-up need not pass through the handshake's state.
                tokio::spawn(http::serve_tunnel(session, client, hello == Hello::Http2));
                return None;
            }
        }
        if upstream.is_none() {
            upstream = Box::pin(permit.dial()).await.ok();
        }
        let (origin, _) = upstream?;
        permit.open();
        Some(Relay::new(client, origin.into(), permit, visitor, proxy.idle_timeout))
    }
}

/// A client of the web that is silent is only slow. Elsewhere it may be waiting for its server.
pub(crate) fn unlisted_wait(port: u16) -> Duration {
    if matches!(port, 80 | 443 | 8080 | 8443) { HANDSHAKE } else { UNLISTED_WAIT }
}

/// What the client speaks. One that waits for the server to speak first is `Other`; one that leaves is `None`.
pub(crate) async fn sniff(client: &mut Stream, patience: Duration) -> Option<Hello> {
    let read = async {
        loop {
            if let Some(hello) = hello::read(client.ahead()) {
                return Some(hello);
            }
            if client.read_ahead().await.is_err() {
                return (!client.ahead().is_empty()).then_some(Hello::Other);
            }
        }
    };
    timeout(patience, read).await.unwrap_or(Some(Hello::Other))
}

/// Says no in the client's own protocol, where it has a way to.
pub(crate) async fn turn_away(client: Stream, hello: &Hello, refusal: &Refusal) -> Option<Relay> {
    let message = match hello {
        Hello::Tls { .. } => TLS_DENIED.to_vec(),
        Hello::Http1 => problem::raw(refusal),
        Hello::Http2 | Hello::Other => Vec::new(),
    };
    Box::pin(client.part_with(&message)).await;
    None
}
