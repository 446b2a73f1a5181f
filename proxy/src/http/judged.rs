//! Reads as much of a body as the verdict depends on, and no more: all of an API call, but only a push's commands.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use outgate_audit::Event;
use outgate_gate::{Attempt, Client, HttpAttempt, NoRoom, Permit, Room};
use outgate_policy::{Push, PushError, Reason, Request};
use tokio::time::timeout;

use super::git::Refused;
use super::replay::Replay;
use crate::bounds::{HANDSHAKE, JUDGED_BODY_BYTES};

/// Why a body cannot be judged.
#[derive(Clone, Copy)]
enum Unread {
    TooLong,
    Encoded,
    NoRoom,
}

impl From<NoRoom> for Unread {
    fn from(NoRoom: NoRoom) -> Self {
        Self::NoRoom
    }
}

/// Gets the permit for a request whose body the evaluator has asked for.
pub(super) async fn admit(
    client: &Client,
    attempt: Attempt<'_>,
    http: HttpAttempt<'_>,
    mut body: Incoming,
) -> Result<(Permit, Replay), Refused> {
    let is_push = Push::is_in(&http.request);
    let refuse = |unread| {
        let (reason, detail) = match unread {
            Unread::TooLong => (Reason::MalformedRequest, "which is too long or did not arrive"),
            Unread::Encoded => (Reason::MalformedRequest, "whose content coding cannot be read"),
            Unread::NoRoom => (Reason::RateLimited, "and too many others are in memory"),
        };
        let detail = Some(format!("the verdict depends on the body, {detail}"));
        client.refuse(reason, Event { detail, ..attempt.event(None) })
    };
    let gzipped =
        is_gzipped(http.headers).filter(|&gzipped| is_push || !gzipped).ok_or_else(|| refuse(Unread::Encoded))?;
    let mut room = client.room();
    let read = timeout(HANDSHAKE, read(&mut body, &mut room, is_push, gzipped)).await.unwrap_or(Err(Unread::TooLong));
    let (start, ended) = read.map_err(refuse)?;
    let plain = decoded(&start, gzipped).map_err(refuse)?;
    // The permit has a copy, and a push is held parsed as well.
    let copies = 1 + usize::from(gzipped) + usize::from(is_push);
    room.resize(start.len() + copies * plain.len()).map_err(|full| refuse(full.into()))?;
    let push = is_push.then(|| Push::parse(&plain).ok().map(Box::new)).flatten();
    let request = Request { body: Some(&plain), ..http.request };
    let verdict = client.admit(Attempt { http: Some(HttpAttempt { request, ..http }), ..attempt }).await;
    let replay = Replay::started(start.clone(), (!ended).then_some(body), push);
    match verdict {
        Ok(permit) => {
            permit.keep(room);
            Ok((permit, replay))
        }
        Err(refusal) => Err(Refused::after(refusal, replay).await),
    }
}

/// Tells the origin to read a body as it was judged. `curl -d` calls JSON a form, in which a server that believed it
/// could find other fields.
pub(super) fn label(headers: &mut HeaderMap, body: &Replay) {
    let is_json = |value: &HeaderValue| {
        let value = value.to_str().unwrap_or_default().to_ascii_lowercase().replace(' ', "");
        let kind = value.strip_suffix(";charset=utf-8").unwrap_or(&value);
        kind.starts_with("application/") && kind.ends_with("json") && !kind.contains([';', ','])
    };
    let labels: Vec<_> = headers.get_all(CONTENT_TYPE).iter().map(is_json).collect();
    if !body.is_json() {
        return;
    }
    // It could name Content-Type as a header to drop, and a body with no type is a form to some servers.
    headers.remove(CONNECTION);
    if labels != [true] {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
}

/// The start of the body, and whether that is all of it.
async fn read(body: &mut Incoming, room: &mut Room, is_push: bool, gzipped: bool) -> Result<(Bytes, bool), Unread> {
    let (mut start, mut tried) = (Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        start.extend_from_slice(frame.map_err(|_| Unread::TooLong)?.data_ref().map_or(&[], |data| data));
        room.resize(start.capacity())?;
        // Trying again only after the body has grown by a share keeps the work linear.
        if is_push && start.len() > tried + tried / 4 {
            tried = start.len();
            match Push::parse(&decoded(&start, gzipped)?) {
                Err(PushError::Incomplete) => {}
                // What looks like the probe is one only if nothing follows.
                Ok(push) if push.updates.is_empty() => {}
                _ => return Ok((start.into_boxed_slice().into(), false)),
            }
        }
        if start.len() > JUDGED_BODY_BYTES {
            return Err(Unread::TooLong);
        }
    }
    Ok((start.into_boxed_slice().into(), true))
}

/// `None` for any coding but gzip and none.
fn is_gzipped(headers: &HeaderMap) -> Option<bool> {
    let codings: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().map(|coding| coding.as_bytes()).collect();
    match codings.as_slice() {
        [] | [b"identity"] => Some(false),
        [b"gzip" | b"x-gzip"] => Some(true),
        _ => None,
    }
}

/// As much as can be decoded so far, up to the bound.
fn decoded(start: &[u8], gzipped: bool) -> Result<Cow<'_, [u8]>, Unread> {
    if !gzipped {
        return Ok(start.into());
    }
    let mut plain = Vec::new();
    match MultiGzDecoder::new(start).take(JUDGED_BODY_BYTES as u64).read_to_end(&mut plain) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(Unread::Encoded),
        _ => Ok(plain.into()),
    }
}
