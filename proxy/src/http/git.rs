//! Refusals in the forms that git shows to its user. Of a problem document it would show only "403".

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use outgate_gate::{Cause, Refusal};
use outgate_policy::Push;
use tokio::time::timeout;

use super::problem;
use super::replay::Replay;
use crate::bounds::HANDSHAKE;

/// A refusal, with the push that it refuses if that has arrived in full.
pub(super) struct Refused {
    pub(super) refusal: Refusal,
    pub(super) push: Option<Box<Push>>,
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, push: None }
    }
}

impl Refused {
    /// git reads a report only once it has sent its pack, so that is taken and dropped, for a while.
    pub(super) async fn after(refusal: Refusal, mut body: Replay) -> Self {
        let Some(push) = body.push.take() else { return refusal.into() };
        let drained = timeout(HANDSHAKE, async { while let Some(Ok(_)) = body.frame().await {} }).await;
        Self { refusal, push: drained.ok().map(|()| push) }
    }

    /// The answer for git. Any other client gets the refusal as it is.
    pub(super) fn answer(self, head: &Parts) -> Result<Response<Bytes>, Refusal> {
        let Self { refusal, push } = self;
        let is_git = head.headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"git/"));
        let (true, Cause::Denied(reason)) = (is_git, refusal.cause()) else { return Err(refusal) };
        let (mut response, event) = (problem::response(&refusal), refusal.event());
        let detail = event.detail.as_deref().unwrap_or(reason.describe());
        let text = format!("outgate: {} {reason}: {detail:.500}", response.status().as_u16());
        let (media_type, body) = match push.and_then(|push| report(&push, &text)) {
            Some(report) => {
                *response.status_mut() = StatusCode::OK;
                ("application/x-git-receive-pack-result", report)
            }
            None if head.method == Method::GET && head.uri.path().ends_with("/info/refs") => {
                ("text/plain; charset=utf-8", format!("{text}\n").into_bytes())
            }
            None => return Err(refusal),
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        Ok(response.map(|_| body.into()))
    }
}

/// The report of a server whose hook has declined every ref. `None` if the client would not read one.
fn report(push: &Push, text: &str) -> Option<Vec<u8>> {
    /// What a packet can carry on the narrower side band.
    const BAND_BYTES: usize = 995;
    if !push.asks_for("report-status") && !push.asks_for("report-status-v2") {
        return None;
    }
    let packet = |payload: &[u8]| [format!("{:04x}", payload.len() + 4).as_bytes(), payload].concat();
    let lines = push.updates.iter().map(|update| format!("ng {:.4096} {text}\n", update.name));
    let mut report: Vec<u8> =
        ["unpack ok\n".to_owned()].into_iter().chain(lines).flat_map(|it| packet(it.as_bytes())).collect();
    report.extend(b"0000");
    if push.asks_for("side-band-64k") || push.asks_for("side-band") {
        report = report.chunks(BAND_BYTES).flat_map(|part| packet(&[&[1], part].concat())).chain(*b"0000").collect();
    }
    Some(report)
}
