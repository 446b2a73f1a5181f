//! Sends a permitted request over a pooled or a new connection, in whichever HTTP version the origin speaks.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use http::header::{CONNECTION, EXPECT, HOST, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING};
use http::uri::{Parts, PathAndQuery, Scheme};
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use outgate_gate::{Failure, Fault, Permit, Refusal};
use outgate_policy::Wire;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};

use super::body::Upload;
use super::headers;
use super::pool::{Connection, Key, Pool, Sender};
use super::session::Session;
use super::throttle::{Blocked, InStep, Throttled};
use crate::bounds::{BUFFER_BYTES, KEEP_ALIVE, ORIGIN_WINDOWS, RESPONSE_HEAD_BYTES, RESPONSE_HEADERS};
use crate::stream::Stream;
use crate::tls::Offer;

/// The HTTP/2 connections that a client's streams share: one, until the origin takes no more streams on it. They are that
/// client's alone until the session ends, so that its streams and windows are never held up by another's.
#[derive(Default)]
pub(super) struct Multiplexed {
    /// Locked while dialling, so that a burst of streams opens one connection.
    connections: tokio::sync::Mutex<Vec<Connection>>,
    /// The last dial that failed, and when. The streams that were waiting for it do not each try again in turn.
    failed: Mutex<Option<(Key, Instant, Failure)>>,
    origin_is_http1: AtomicBool,
}

/// The response, with the handle on its connection, which is given back when its body has ended.
pub(super) async fn send(
    session: &Session,
    permit: &Permit,
    wire: Wire,
    request: Request<Upload>,
) -> Result<(Response<Incoming>, Connection), Refusal> {
    let mut request = request.map(|body| InStep { body, outlet: None });
    let (key, h2_client) = (Key::new(permit, wire), request.version() == Version::HTTP_2);
    let (mut connection, mut reused) =
        match (!h2_client).then(|| session.proxy.pool.take(&key, permit, false)).flatten() {
            Some(connection) => (connection, true),
            None => Box::pin(obtain(session, permit, wire, key, h2_client)).await?,
        };
    loop {
        // An origin may close an idle connection just as we use it. What is safe to send twice is sent again.
        let spare =
            (reused && request.method().is_idempotent() && request.body().is_end_stream()).then(|| copy(&request));
        shape(&mut request, permit, wire, &connection.sender)
            .map_err(|error| permit.fail(Fault::Internal.because(error)))?;
        let outcome = match &mut connection.sender {
            Sender::Http1(sender, _) => sender.try_send_request(request).await,
            Sender::Http2(sender) => sender.try_send_request(request).await,
        };
        let mut error = match outcome {
            Ok(response) => return Ok((response, connection)),
            Err(error) => error,
        };
        match error.take_message().or(spare) {
            Some(unsent) if reused && !error.error().is_parse() => request = unsent,
            _ => return Err(permit.fail(failure(error.error()))),
        }
        (connection, reused) = (Box::pin(dial(session, permit, wire, connection.key, h2_client)).await?, false);
    }
}

/// A connection, and whether it has been used before.
async fn obtain(
    session: &Session,
    permit: &Permit,
    wire: Wire,
    key: Key,
    h2_client: bool,
) -> Result<(Connection, bool), Refusal> {
    let multiplexed = &session.multiplexed;
    let (mut shared, asked) = (None, Instant::now());
    if h2_client {
        shared = Some(multiplexed.connections.lock().await).filter(|_| !multiplexed.origin_is_http1());
    }
    if let Some(shared) = &mut shared {
        shared.retain(|connection| connection.key == key && !connection.is_closed());
        let fitting = shared.iter().find(|connection| connection.has_room() && permit.adopt(connection.address));
        if let Some(connection) = fitting.and_then(Connection::share) {
            return Ok((connection, true));
        }
        let failed = multiplexed.failed.lock().clone();
        if let Some((.., failure)) = failed.filter(|(target, when, _)| *target == key && *when > asked) {
            return Err(permit.fail(failure));
        }
    }
    let (connection, reused) = match session.proxy.pool.take(&key, permit, h2_client) {
        Some(connection) => (connection, true),
        None => {
            let note = |refusal: &Refusal| {
                *multiplexed.failed.lock() = refusal.failure().map(|it| (key.clone(), Instant::now(), it))
            };
            (dial(session, permit, wire, key.clone(), h2_client).await.inspect_err(note)?, false)
        }
    };
    if let Some(shared) = &mut shared {
        shared.extend(connection.share());
        multiplexed.origin_is_http1.store(shared.is_empty(), Relaxed);
    }
    Ok((connection, reused))
}

async fn dial(
    session: &Session,
    permit: &Permit,
    wire: Wire,
    key: Key,
    h2_client: bool,
) -> Result<Connection, Refusal> {
    let mut offer = if h2_client { Offer::Both } else { Offer::Http1 };
    let (stream, address, h2) = loop {
        let dialled = session.dialled.lock().take();
        let (socket, address) =
            match dialled.filter(|(_, address)| permit.forward_proxy().is_none() && permit.adopt(*address)) {
                Some(dialled) => dialled,
                None => permit.dial().await?,
            };
        // The client's own keep-alive pings end at us, so a dead origin would go unnoticed. Without this it only takes longer.
        let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE));
        if wire != Wire::Tls {
            // A client that speaks HTTP/2 in the clear knows that its origin does.
            break (Stream::from(socket), address, h2_client && permit.forward_proxy().is_none());
        }
        match session.proxy.tls.connect(permit.target(), socket.into(), offer).await {
            Ok(Some((stream, h2))) => break (stream, address, h2),
            Ok(None) if offer == Offer::Http1 => offer = Offer::Both,
            Ok(None) => {
                return Err(permit.fail(Fault::TlsProtocol.because("the origin speaks neither HTTP/1.1 nor HTTP/2")));
            }
            Err(failure) => return Err(permit.fail(failure)),
        }
    };
    let (sender, streams) = handshake(stream, h2).await.map_err(|error| permit.fail(failure(&error)))?;
    Ok(Connection { key, policy: Arc::downgrade(&permit.policy()), address, sender, negotiated: h2_client, streams })
}

/// A connection's own errors reach the requests on it, so its task has nothing to report.
async fn handshake(stream: Stream, h2: bool) -> hyper::Result<(Sender, Option<Arc<AtomicUsize>>)> {
    if h2 {
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(ORIGIN_WINDOWS.0)
            .initial_connection_window_size(ORIGIN_WINDOWS.1)
            .max_header_list_size(RESPONSE_HEAD_BYTES as u32)
            .handshake(TokioIo::new(stream))
            .await?;
        let streams = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let known = Arc::downgrade(&streams);
        // This wakes for each request, which is often enough to learn the origin's limit before it is reached.
        tokio::spawn(poll_fn(move |cx| {
            known.upgrade().inspect(|known| known.store(connection.current_max_send_streams(), Relaxed));
            Pin::new(&mut connection).poll(cx)
        }));
        return Ok((Sender::Http2(sender), Some(streams)));
    }
    let blocked = Blocked::default();
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .max_header_size(RESPONSE_HEAD_BYTES)
        .max_headers(RESPONSE_HEADERS)
        .max_buf_size(BUFFER_BYTES)
        .handshake(TokioIo::new(Throttled::new(stream, blocked.clone())))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok((Sender::Http1(sender, blocked), None))
}

/// Puts the target where this connection's HTTP version expects it. The Host header has been set from the judged target.
fn shape(
    request: &mut Request<InStep<Upload>>,
    permit: &Permit,
    wire: Wire,
    sender: &Sender,
) -> Result<(), http::Error> {
    let (h2, forward_proxy) = (matches!(sender, Sender::Http2(_)), permit.forward_proxy());
    let mut uri = Parts::default();
    uri.path_and_query = Some(match request.uri().path_and_query() {
        Some(path) if path.as_str().starts_with(['/', '*']) => path.clone(),
        _ => PathAndQuery::try_from(request.uri().query().map_or("/".to_owned(), |query| format!("/?{query}")))?,
    });
    // A request that is sent again after HTTP/2 has its host in the URI.
    let host = request.headers().get(HOST).cloned().or_else(|| request.uri().authority()?.as_str().try_into().ok());
    if let (Some(host), true) = (&host, h2 || forward_proxy.is_some()) {
        uri.scheme = Some(if wire == Wire::Tls { Scheme::HTTPS } else { Scheme::HTTP });
        uri.authority = Some(host.as_bytes().try_into()?);
    }
    *request.uri_mut() = Uri::from_parts(uri)?;
    request.body_mut().outlet = if let Sender::Http1(_, blocked) = sender { Some(blocked.clone()) } else { None };
    if h2 {
        request.headers_mut().remove(HOST);
        request.headers_mut().remove(EXPECT);
        request.body_mut().body.release();
        return Ok(());
    }
    let (was_h2, unknown_length) = (request.version() == Version::HTTP_2, request.body().size_hint().exact().is_none());
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    if was_h2 {
        headers::join_cookies(headers);
    }
    if let Some(host) = host {
        headers.entry(HOST).or_insert(host);
    }
    if unknown_length {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.contains_key(TE) {
        headers.entry(CONNECTION).or_insert(HeaderValue::from_static("TE"));
    }
    if let Some(login) = forward_proxy.and_then(|proxy| proxy.login()) {
        headers.insert(PROXY_AUTHORIZATION, login.clone());
    }
    Ok(())
}

/// Without the record of its headers' letter case, which costs more to copy than all the rest.
fn copy(request: &Request<InStep<Upload>>) -> Request<InStep<Upload>> {
    let mut copy = Request::new(InStep { body: Upload::empty(), outlet: None });
    (*copy.method_mut(), *copy.uri_mut(), *copy.version_mut()) =
        (request.method().clone(), request.uri().clone(), request.version());
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn failure(error: &hyper::Error) -> Failure {
    let h2 = error.source().and_then(|source| source.downcast_ref::<h2::Error>()).filter(|h2| h2.is_remote());
    let fault = match h2.and_then(|h2| Some((h2.reason()?, h2.is_go_away()))) {
        Some((h2::Reason::NO_ERROR, true) | (h2::Reason::REFUSED_STREAM, _)) => Fault::StreamRefused,
        Some((h2::Reason::HTTP_1_1_REQUIRED, _)) => Fault::Http1Required,
        _ if error.is_parse() => Fault::HttpProtocol,
        _ if error.is_user() => Fault::ClientAborted,
        _ => Fault::ConnectionTerminated,
    };
    fault.because(error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}")))
}

impl Multiplexed {
    pub(super) fn origin_is_http1(&self) -> bool {
        self.origin_is_http1.load(Relaxed)
    }

    pub(super) fn release(&mut self, pool: &Pool) {
        self.connections.get_mut().drain(..).for_each(|connection| pool.put(connection));
    }
}
