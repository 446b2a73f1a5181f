//! Bodies in both directions. They stream a frame at a time, and each frame is charged to the permit before it passes.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use outgate_gate::{Fault, Permit};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::guard::Sifted;
use super::headers;
use super::pool::Connection;
use super::replay::Replay;
use super::session::Busy;
use crate::bounds::CONTINUE_WAIT;

type Next = Poll<Option<Result<Frame<Bytes>, Box<dyn Error + Send + Sync>>>>;

/// A request's body on its way to the origin.
pub(super) struct Upload {
    source: Source,
    /// None for an empty body, so that a pooled connection holding one does not keep the permit alive.
    permit: Option<Permit>,
    /// Reading the client's body makes hyper send it `100 Continue`, so that waits for the origin's.
    hold: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

pub(super) enum Source {
    Empty,
    Client(Incoming),
    /// Read, at least in part, for the verdict or an approval.
    Read(Box<Replay>),
    Scanned(Box<Sifted<Source>>),
}

/// A response's body on its way to the client.
pub(super) enum Download {
    Own(Bytes),
    Relayed(Relayed),
    Scrubbed(Box<Sifted<Download>>),
}

pub(super) struct Relayed {
    body: Incoming,
    permit: Permit,
    /// The connection that it has to itself, which can be reused once it has ended.
    connection: Option<Connection>,
    busy: Busy,
    ended: bool,
}

impl Upload {
    pub(super) fn new(source: Source, permit: Permit) -> Self {
        Self { permit: (!matches!(source, Source::Empty)).then_some(permit), source, hold: None }
    }

    pub(super) fn empty() -> Self {
        Self { source: Source::Empty, permit: None, hold: None }
    }

    pub(super) fn await_continue(request: &mut Request<Self>) {
        let go = std::sync::Arc::new(Notify::new());
        let signal = std::sync::Arc::clone(&go);
        hyper::ext::on_informational(request, move |interim| {
            if interim.status() == StatusCode::CONTINUE {
                signal.notify_one();
            }
        });
        // An origin that ignores the header is waiting for the body.
        request.body_mut().hold =
            Some(Box::pin(async move { timeout(CONTINUE_WAIT, go.notified()).await.unwrap_or(()) }));
    }

    /// For HTTP/2, where hyper does not show us interim responses.
    pub(super) fn release(&mut self) {
        self.hold = None;
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Next {
        let Self { source, permit: Some(permit), hold } = &mut *self else { return Poll::Ready(None) };
        if let Some(wait) = hold {
            ready!(wait.as_mut().poll(cx));
            *hold = None;
        }
        let Some(frame) = ready!(Pin::new(source).poll_frame(cx)) else { return Poll::Ready(None) };
        let mut frame = frame.inspect_err(|error| permit.abort(Fault::ClientAborted.because(error)))?;
        if let Some(trailers) = frame.trailers_mut() {
            headers::clean_request_trailers(trailers, permit.policy().strip_headers());
            permit.charge(trailers.iter().map(|(name, value)| (name.as_str().len() + value.len()) as u64).sum(), 0)?;
        }
        permit.charge(size(&frame), 0)?;
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}

impl Body for Source {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Next {
        match self.get_mut() {
            Source::Empty => Poll::Ready(None),
            Source::Client(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Source::Read(replay) => Pin::new(&mut **replay).poll_frame(cx),
            Source::Scanned(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Source::Scanned(body) => body.is_end_stream(),
            Source::Empty => true,
            Source::Client(body) => body.is_end_stream(),
            Source::Read(replay) => replay.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Source::Scanned(body) => body.size_hint(),
            Source::Empty => SizeHint::with_exact(0),
            Source::Client(body) => body.size_hint(),
            Source::Read(replay) => replay.size_hint(),
        }
    }
}

impl Download {
    pub(super) fn relayed(body: Incoming, permit: Permit, connection: Connection, busy: Busy) -> Self {
        Self::Relayed(Relayed { body, permit, connection: Some(connection), busy, ended: false })
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Next {
        let Relayed { body, permit, ended, .. } = match &mut *self {
            Self::Own(bytes) => {
                return Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))));
            }
            Self::Relayed(relayed) => relayed,
            Self::Scrubbed(body) => return Pin::new(body).poll_frame(cx),
        };
        match Pin::new(body).poll_frame(cx) {
            Poll::Pending => permit.poll_cut(cx).map(|cut| Some(Err(cut.into()))),
            Poll::Ready(None) => {
                *ended = true;
                Poll::Ready(None)
            }
            Poll::Ready(Some(frame)) => {
                let frame = frame.inspect_err(|error| permit.abort(Fault::ResponseIncomplete.because(error)))?;
                permit.charge(0, size(&frame))?;
                *ended = frame.is_trailers();
                Poll::Ready(Some(Ok(frame)))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(bytes) => bytes.is_empty(),
            Self::Relayed(relayed) => relayed.body.is_end_stream(),
            Self::Scrubbed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Relayed(relayed) => relayed.body.size_hint(),
            Self::Scrubbed(body) => body.size_hint(),
        }
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        if !self.ended && !self.body.is_end_stream() {
            self.permit.abort(Fault::ClientAborted.because("the client's connection ended before the response did"));
        } else if let Some(connection) = self.connection.take() {
            self.busy.session().proxy.pool.put(connection);
        }
    }
}

fn size(frame: &Frame<Bytes>) -> u64 {
    frame.data_ref().map_or(0, |data| data.len() as u64)
}
