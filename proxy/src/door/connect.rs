//! CONNECT. The common case, a whole request in the first packet, is read here and never builds HTTP state; any other
//! comes through an HTTP session. Both are decided by [`open`].

use std::sync::Arc;

use outgate_audit::{Kind, Via};
use outgate_gate::{Attempt, Client, Proof, Refusal, Visitor};
use outgate_policy::{Host, OWN_NAME, Reason, Target};
use tokio::io::AsyncWriteExt;

use super::invalid_host;
use crate::http::{self, Scope, Session, problem};
use crate::proxy::Proxy;
use crate::relay::Relay;
use crate::stream::Stream;
use crate::tunnel::Tunnel;

/// The target of a CONNECT request that has been taken off the stream.
pub(crate) struct Head(String);

/// A CONNECT request that was granted.
pub(crate) enum Opened {
    Tunnel(Tunnel),
    /// To outgate's own name, from a client that tunnels even cleartext.
    Own(Client),
}

impl Head {
    /// Leaves alone a request that may need a login challenge or that has framing headers.
    pub(crate) fn take(client: &mut Stream, visitor: &Visitor) -> Option<Self> {
        if !client.ahead().starts_with(b"CONNECT ") || visitor.may_log_in() {
            return None;
        }
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = request.parse(client.ahead()).ok()? else { return None };
        let count = |name| request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name)).count();
        let plain = count("host") <= 1 && count("content-length") + count("transfer-encoding") == 0;
        let target = request.path.filter(|target| plain && !target.contains(['/', '?', '#']))?.to_owned();
        client.consume(length);
        Some(Self(target))
    }
}

pub(crate) async fn enter(proxy: Arc<Proxy>, visitor: Arc<Visitor>, mut client: Stream, head: Head) -> Option<Relay> {
    match open(&visitor, &head.0, Proof::default()).await {
        Ok(opened) => {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await.ok()?;
            client.flush().await.ok()?;
            opened.run(proxy, visitor, client).await
        }
        Err(refusal) => {
            Box::pin(client.part_with(&problem::raw(&refusal))).await;
            None
        }
    }
}

pub(crate) async fn open(visitor: &Visitor, authority: &str, proof: Proof<'_>) -> Result<Opened, Refusal> {
    let target = Target::parse(authority, None);
    let event = || match &target {
        Ok(target) => Attempt::tunnel(target).event(None),
        Err(_) => invalid_host(Kind::Connect, authority),
    };
    let client = visitor.identify(Via::Connect, proof, event)?;
    match &target {
        Ok(Target { host: Host::Name(name), port: 80 }) if name.as_str() == OWN_NAME => Ok(Opened::Own(client)),
        Ok(target) => Tunnel::open(&client, target).await.map(Opened::Tunnel),
        Err(_) => Err(client.refuse(Reason::InvalidHost, event())),
    }
}

impl Opened {
    pub(crate) async fn run(self, proxy: Arc<Proxy>, visitor: Arc<Visitor>, stream: Stream) -> Option<Relay> {
        match self {
            Self::Tunnel(tunnel) => tunnel.run(proxy, visitor, stream).await,
            Self::Own(client) => {
                let session = Session::new(proxy, visitor, Scope::Direct { client, port: 80 }, None);
                tokio::spawn(http::serve(session, stream, false));
                None
            }
        }
    }
}
