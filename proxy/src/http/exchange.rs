//! One request, from its head to its response: identify, judge, clean, send, and vet what comes back.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::{CONNECTION, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use outgate_audit::{Event, Kind, Via};
use outgate_gate::{Attempt, Cause, Client, Fault, HttpAttempt, Permit, Proof, Refusal};
use outgate_policy::{Handling, Host, OWN_NAME, Reason};

use super::asked::{self, Asked};
use super::body::{Download, Source, Upload};
use super::git::Refused;
use super::guard::{self, Guard};
use super::session::{Busy, Scope, Session};
use super::throttle::{InStep, Throttled};
use super::{headers, hold, judged, problem, redirect, upstream, watched};
use crate::bounds::SHORT_RESPONSE_BYTES;
use crate::door::{connect, unreadable};
use crate::relay::Relay;

pub(super) async fn answer(busy: Busy, request: Request<Incoming>) -> Result<Response<InStep<Download>>, h2::Error> {
    let (head, body) = request.into_parts();
    let (http1, has_more) = (head.version != Version::HTTP_2, !body.is_end_stream());
    let old_client = (head.version == Version::HTTP_10).then(|| Arc::clone(busy.session()));
    let outlet = http1.then(|| busy.session().blocked.clone());
    let is_head = head.method == Method::HEAD;
    let is_connect = head.method == Method::CONNECT && matches!(busy.session().scope, Scope::Proxy { .. });
    let outcome = match asked::check(busy.session(), &head) {
        Ok(()) if is_connect => Box::pin(open_tunnel(busy.session(), head, has_more)).await,
        Ok(()) => forward(busy, head, body).await,
        Err(refusal) => Err(refusal),
    };
    // The body is gone, so we cannot send it again. Told this, an HTTP/2 client does, as it would without us.
    match outcome.as_ref().err().filter(|_| !http1).map(Refusal::cause) {
        Some(Cause::Failed(Fault::StreamRefused)) => return Err(h2::Reason::REFUSED_STREAM.into()),
        Some(Cause::Failed(Fault::Http1Required)) => return Err(h2::Reason::HTTP_1_1_REQUIRED.into()),
        _ => {}
    }
    let mut response = outcome.unwrap_or_else(|refusal| {
        let mut response = problem::response(&refusal);
        // What the client has already sent on would be read as its next request. A login is retried on the same socket.
        let unusable = has_more
            || response.status() == StatusCode::BAD_REQUEST
            || (is_connect && response.status() != StatusCode::PROXY_AUTHENTICATION_REQUIRED);
        if http1 && unusable {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(Download::Own)
    });
    // hyper leaves out the body of an answer to HEAD in HTTP/1 only, and an HTTP/2 client resets a stream that has one.
    if let (true, Download::Own(body)) = (is_head && !http1, response.body_mut()) {
        body.clear();
    }
    if let Some(session) = old_client.filter(|_| response.body().size_hint().exact().is_none()) {
        session.unframed.store(true, Relaxed);
    }
    Ok(response.map(|body| InStep { body, outlet }))
}

async fn forward(busy: Busy, mut head: Parts, body: Incoming) -> Result<Response<Download>, Refusal> {
    let session = busy.session();
    let asked = asked::read(session, &head)?;
    let client = identify(session, &head, &asked)?;
    if matches!(&asked.target.host, Host::Name(name) if name.as_str() == OWN_NAME) {
        return Ok(problem::own_page(&client, head.uri.path()).map(Download::Own));
    }
    let (permit, mut source) = match admit(session, &client, &mut head, &asked, body).await {
        Ok(admitted) => admitted,
        Err(refused) => return refused.answer(&head).map(|response| response.map(Download::Own)),
    };

    let protocol = headers::upgrade(&head.headers).and_then(|offer| HeaderValue::from_str(offer).ok());
    let client_side = head.extensions.remove::<OnUpgrade>();
    let (host, method, uri) = (asked.host_header(&head), head.method.clone(), head.uri.clone());
    headers::clean_request(&mut head.headers, permit.policy().strip_headers(), permit.handling() == Handling::Inspect);
    if let Some(host) = host {
        head.headers.insert(HOST, host);
    }
    if let Some(protocol) = &protocol {
        headers::switch_to(&mut head.headers, protocol.clone());
    }
    let mut guard =
        if permit.is_watched() { Box::pin(guard::request(&permit, &mut head, &mut source)).await? } else { None };
    let expects = head.headers.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
    let mut request = Request::from_parts(head, Upload::new(source, permit.clone()));
    if expects {
        Upload::await_continue(&mut request);
    }

    let (mut response, lease) = tokio::select! {
        biased;
        cut = permit.cut() => return Err(permit.refuse_cut(cut)),
        answered = pin!(upstream::send(session, &permit, asked.wire, request)) => answered?,
    };
    let status = response.status();
    // The client would take this for our own challenge, and cannot answer it: the login is ours.
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED && permit.forward_proxy().is_some() {
        let detail = "the upstream proxy answered 407; check the login in --upstream-proxy";
        return Err(permit.fail(Fault::UpstreamProxy.because(detail)));
    }
    permit.answered(status.as_u16());
    if let Some(guard) = &mut guard {
        guard.response(&mut response)?;
    }
    let mut codings = response.headers().get_all(TRANSFER_ENCODING).iter();
    if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(permit.fail(Fault::HttpProtocol.because("the response has a transfer coding other than chunked")));
    }
    if status.is_redirection() {
        redirect::vet(&permit, &asked, &method, &uri, &response)?;
    }
    let switched = (status == StatusCode::SWITCHING_PROTOCOLS).then(|| response.headers().get(UPGRADE).cloned());
    headers::clean_response(response.headers_mut(), status);
    let origin_version = std::mem::replace(response.version_mut(), Version::HTTP_11);
    if let Some(switched) = switched {
        let agreed =
            switched.filter(|to| protocol.is_some_and(|asked| asked.as_bytes().eq_ignore_ascii_case(to.as_bytes())));
        let (Some(agreed), Some(client_side)) = (agreed, client_side) else {
            return Err(
                permit.fail(Fault::HttpProtocol.because("the origin switched to a protocol that was not asked for"))
            );
        };
        headers::switch_to(response.headers_mut(), agreed);
        permit.open();
        tokio::spawn(relay_switched(
            Arc::clone(session),
            permit,
            guard,
            client_side,
            hyper::upgrade::on(&mut response),
        ));
        return Ok(response.map(|_| Download::Own(Bytes::new())));
    }
    // Some HTTP/2 origins send a body after all. Their clients have the head by then and never see the stream's error.
    if method == Method::HEAD && origin_version == Version::HTTP_2 {
        return Ok(response.map(|_| Download::Own(Bytes::new())));
    }
    if response.body().size_hint().exact().is_none_or(|length| length > SHORT_RESPONSE_BYTES) {
        permit.open();
    }
    let response = response.map(|body| Download::relayed(body, permit, lease, busy));
    Ok(if let Some(guard) = guard { guard.scrubbed(response) } else { response })
}

fn identify(session: &Session, head: &Parts, asked: &Asked) -> Result<Client, Refusal> {
    match &session.scope {
        Scope::Tunnel { permit, .. } => Ok(permit.client().clone()),
        Scope::Direct { client, .. } => Ok(client.clone()),
        Scope::Proxy { certificate_names } => {
            let login = asked::login(head);
            let event = || Event { kind: Kind::Request, ..Attempt::tunnel(&asked.target).event(None) };
            session.visitor.identify(Via::Http, proof(&login, certificate_names), event)
        }
    }
}

fn proof<'a>(login: &'a Option<(String, Vec<u8>)>, certificate_names: &'a [String]) -> Proof<'a> {
    Proof { login: login.as_ref().map(|(user, password)| (user.as_str(), password.as_slice())), certificate_names }
}

/// Gets the permit. The body stays unread, unless the verdict or an approval depends on it.
async fn admit(
    session: &Session,
    client: &Client,
    head: &mut Parts,
    asked: &Asked,
    body: Incoming,
) -> Result<(Permit, Source), Refused> {
    let has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
    let method_overrides = headers::method_overrides(&head.headers);
    let request = outgate_policy::Request {
        method: head.method.as_str(),
        path: head.uri.path(),
        query: head.uri.query(),
        upgrade: headers::upgrade(&head.headers),
        has_body,
        method_overrides: &method_overrides,
        body: (!has_body).then_some(&[]),
    };
    let tunnelled = session.covers_request();
    let http = HttpAttempt { request, headers: &head.headers, tunnelled };
    let attempt = Attempt { target: &asked.target, wire: Some(asked.wire), http: Some(http) };
    let (permit, mut source) = if has_body && client.needs_body(attempt) {
        let (permit, replay) = Box::pin(judged::admit(client, attempt, http, body)).await?;
        judged::label(&mut head.headers, &replay);
        (permit, Source::Read(Box::new(replay)))
    } else {
        (client.admit(attempt).await?, if has_body { Source::Client(body) } else { Source::Empty })
    };
    if permit.approvers() > 0 {
        source = Box::pin(hold::hold(session, &permit, head, source)).await?;
    }
    Ok((permit, source))
}

/// CONNECT on a connection that already speaks HTTP to us.
async fn open_tunnel(session: &Arc<Session>, mut head: Parts, has_body: bool) -> Result<Response<Download>, Refusal> {
    let authority = head.uri.authority().filter(|_| head.uri.scheme().is_none() && !has_body);
    let (Scope::Proxy { certificate_names }, Some(authority), Some(upgrade)) =
        (&session.scope, authority, head.extensions.remove::<OnUpgrade>())
    else {
        return Err(
            session.refuse(Reason::MalformedRequest, unreadable(Kind::Connect, "CONNECT takes HOST:PORT and no body"))
        );
    };
    let opened =
        connect::open(&session.visitor, authority.as_str(), proof(&asked::login(&head), certificate_names)).await?;
    let (proxy, visitor) = (Arc::clone(&session.proxy), Arc::clone(&session.visitor));
    let handshake = Box::pin(async move { opened.run(proxy, visitor, watched::unwrap(upgrade.await.ok()?)?).await });
    tokio::spawn(Relay::after(handshake));
    Ok(Response::new(Download::Own(Bytes::new())))
}

/// Relays a connection that has switched protocols. The session lives as long, since it holds the tunnel's permit.
async fn relay_switched(
    session: Arc<Session>,
    permit: Permit,
    guard: Option<Box<Guard>>,
    client: OnUpgrade,
    origin: OnUpgrade,
) -> Option<()> {
    let origin = origin.await.ok()?.downcast::<hyper_util::rt::TokioIo<Throttled>>().ok()?;
    let origin = origin.io.into_inner().stream.unread(&origin.read_buf);
    let client = watched::unwrap(client.await.ok()?)?;
    match guard.filter(|guard| guard.is_websocket()) {
        Some(guard) => Box::pin(guard.relay(client, origin, session.proxy.idle_timeout)).await,
        None => Relay::new(client, origin, permit, Arc::clone(&session.visitor), session.proxy.idle_timeout).await,
    }
    Some(())
}
