//! The doors. Each learns who the client is and what it wants, and leaves the rest to a tunnel or an HTTP session.

mod capture;
pub(crate) mod connect;
pub mod socks;

use std::sync::Arc;

use outgate_audit::{Event, Kind, clipped};
use outgate_gate::Visitor;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::bounds::FIRST_BYTE;
use crate::hello::TLS_HANDSHAKE;
use crate::http::{self, Scope, Session};
use crate::proxy::Proxy;
use crate::relay::Relay;
use crate::stream::Stream;
use crate::tls;

/// What a listener is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Door {
    /// Clients that know of the proxy: HTTP and SOCKS5, told apart by their first byte.
    Proxy,
    /// Connections that a firewall rule redirected here.
    Capture,
}

impl Door {
    pub(crate) async fn enter(self, proxy: Arc<Proxy>, visitor: Arc<Visitor>, socket: TcpStream) -> Option<Relay> {
        if self == Self::Capture {
            return Box::pin(capture::enter(proxy, visitor, socket)).await;
        }
        let (mut client, mut certificate_names) = (Stream::from(socket), Vec::new());
        timeout(FIRST_BYTE, client.read_ahead()).await.ok()?.ok()?;
        if client.ahead().first() == Some(&TLS_HANDSHAKE) {
            (client, certificate_names) =
                Box::pin(tls::accept_front(proxy.front.load_full(), &visitor, client)).await?;
            timeout(FIRST_BYTE, client.read_ahead()).await.ok()?.ok()?;
        }
        if client.ahead().first() == Some(&socks::VERSION) {
            return Box::pin(socks::enter(proxy, visitor, client, &certificate_names)).await;
        }
        if let Some(head) = connect::Head::take(&mut client, &visitor) {
            return connect::enter(proxy, visitor, client, head).await;
        }
        let session = Session::new(proxy, visitor, Scope::Proxy { certificate_names }, None);
        tokio::spawn(http::serve(session, client, false));
        None
    }
}

/// The event for something that was refused before it had a target.
pub(crate) fn unreadable(kind: Kind, detail: &str) -> Event {
    Event { kind, detail: Some(clipped(detail)), ..Event::default() }
}

/// The event for a host that cannot be read. Anything up to an `@` may be a password, and is left out.
pub(crate) fn invalid_host(kind: Kind, text: &str) -> Event {
    match text.rsplit_once('@') {
        Some((_, host)) => unreadable(kind, &format!("user info before `{}` is not accepted", host.escape_debug())),
        None => unreadable(kind, &format!("`{}` is not a valid host and port", text.escape_debug())),
    }
}
