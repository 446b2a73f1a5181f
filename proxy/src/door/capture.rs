//! Connections that a firewall rule redirected here. The address that the client chose gives the port and, for opaque
//! protocols, a hint at the name. It is dialled only when a rule names that address itself.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use outgate_audit::{Event, Kind, Via};
use outgate_gate::{Proof, Visitor};
use outgate_policy::{Handling, Host, Reason, Target};
use tokio::net::TcpStream;

use super::invalid_host;
use crate::bounds::HANDSHAKE;
use crate::hello::Hello;
use crate::http::{self, Scope, Session};
use crate::proxy::Proxy;
use crate::relay::Relay;
use crate::stream::Stream;
use crate::tunnel::{Tunnel, sniff, turn_away, unlisted_wait};

pub(crate) async fn enter(proxy: Arc<Proxy>, visitor: Arc<Visitor>, socket: TcpStream) -> Option<Relay> {
    // A connection made straight to this listener has no other destination, and is judged as one to this port.
    let destination = original_destination(&socket).or_else(|_| socket.local_addr()).ok()?;
    let (mut stream, port) = (Stream::from(socket), destination.port());
    let event = || Event { kind: Kind::Connect, address: Some(destination.ip()), port: Some(port), ..Event::default() };
    let client = visitor.identify(Via::Transparent, Proof::default(), event).ok()?;
    let captured = client.captured(destination);
    let hello = match captured.handling {
        Some(Handling::Opaque) => Hello::Other,
        Some(_) => sniff(&mut stream, HANDSHAKE).await?,
        None => sniff(&mut stream, unlisted_wait(port)).await.unwrap_or(Hello::Other),
    };
    let opened = match &hello {
        Hello::Http1 | Hello::Http2 => {
            let session = Session::new(proxy, visitor, Scope::Direct { client, port }, None);
            tokio::spawn(http::serve(session, stream, hello == Hello::Http2));
            return None;
        }
        Hello::Tls { server_name: Some(name) } => match Host::parse(name) {
            Ok(host) => Tunnel::open(&client, &Target { host, port }).await,
            Err(_) => Err(client.refuse(Reason::InvalidHost, invalid_host(Kind::Connect, name))),
        },
        // The wait is over, so what was said by now is all that will be judged.
        Hello::Other if captured.handling != Some(Handling::Opaque) => {
            Tunnel::open_opaque(&client, &captured.target).await
        }
        Hello::Tls { server_name: None } | Hello::Other => Tunnel::open(&client, &captured.target).await,
    };
    match opened {
        Ok(tunnel) => tunnel.run(proxy, visitor, stream).await,
        Err(refusal) => turn_away(stream, &hello, &refusal).await,
    }
}

#[cfg(target_os = "linux")]
fn original_destination(socket: &TcpStream) -> io::Result<SocketAddr> {
    use rustix::net::sockopt::{ip_original_dst, ipv6_original_dst};
    let over_v4 = socket.local_addr()?.ip().to_canonical().is_ipv4();
    Ok(if over_v4 { ip_original_dst(socket)?.into() } else { ipv6_original_dst(socket)?.into() })
}

#[cfg(not(target_os = "linux"))]
fn original_destination(_: &TcpStream) -> io::Result<SocketAddr> {
    Err(io::ErrorKind::Unsupported.into())
}
