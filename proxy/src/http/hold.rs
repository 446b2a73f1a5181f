//! Holds a request until it is approved. The origin gets no byte of it before, and exactly the hashed bytes after.

use std::sync::Arc;

use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use outgate_gate::{Announcement, Failure, Fault, Payload, Permit, Refusal, Spool, Spooled};
use outgate_policy::Target;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::body::Source;
use super::git::Refused;
use super::headers;
use super::replay::Replay;
use super::session::Session;
use crate::proxy::Proxy;
use crate::stream::Stream;
use crate::tls::Offer;

pub(super) async fn hold(
    session: &Session,
    permit: &Permit,
    head: &Parts,
    mut source: Source,
) -> Result<Source, Refused> {
    let push = if let Source::Read(replay) = &mut source { replay.push.take() } else { None };
    let spooled = tokio::select! {
        biased;
        cut = permit.cut() => Err(permit.refuse_cut(cut)),
        spooled = spool(permit, source) => spooled,
    };
    let body = spooled?;
    let mut sent = head.headers.clone();
    headers::clean_request(&mut sent, permit.policy().strip_headers(), true);
    let announce = |announcement: Announcement| {
        let proxy = Arc::clone(&session.proxy);
        tokio::spawn(announcement.deliver(|socket, tls, request| post(proxy, socket, tls, request)));
    };
    match permit.await_approval(&Payload { headers: &sent, body: &body, push: push.as_deref() }, announce).await {
        Ok(()) if body.length() == 0 => Ok(Source::Empty),
        Ok(()) => Ok(Source::Read(Box::new(Replay::spooled(body)))),
        Err(refusal) => Err(Refused { refusal, push }),
    }
}

/// Trailers are dropped, since no approver sees them.
async fn spool(permit: &Permit, mut body: Source) -> Result<Spooled, Refusal> {
    let mut spool = Spool::new(permit, body.size_hint().lower())?;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| permit.fail(Fault::ClientAborted.because(error)))?;
        spool.write(frame.data_ref().map_or(&[], |data| data)).await?;
    }
    spool.finish().await
}

/// Sends the webhook's request over the connection that the gate dialled, and reads no further than the status.
async fn post(proxy: Arc<Proxy>, socket: TcpStream, tls: Option<Target>, request: String) -> Result<u16, Failure> {
    let not_http = || Fault::HttpProtocol.because("it does not speak HTTP/1.1");
    let mut stream = Stream::from(socket);
    if let Some(target) = tls {
        (stream, _) = proxy.tls.connect(&target, stream, Offer::Http1).await?.ok_or_else(not_http)?;
    }
    let mut line = *b"HTTP/1.1 000";
    let exchange = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        stream.read_exact(&mut line).await
    };
    exchange.await.map_err(|error| Fault::ConnectionTerminated.because(error))?;
    let status = line.strip_prefix(b"HTTP/1.").and_then(|rest| str::from_utf8(rest.get(2..)?).ok()?.parse().ok());
    status.ok_or_else(not_http)
}
