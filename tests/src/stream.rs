//! The two directions of a streamed HTTP body, stepped by hand. Origins and the HTTP/2 client share them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc;

use crate::Headers;
use crate::wait::block_on;

pub(crate) type Body = BoxBody<Bytes, io::Error>;
type Piece = io::Result<Frame<Bytes>>;

pub(crate) fn whole(bytes: Vec<u8>) -> Body {
    http_body_util::Full::from(bytes).map_err(io::Error::other).boxed()
}

/// A body being sent. Dropping it ends the body cleanly.
pub struct Outflow(mpsc::Sender<Piece>);

impl Outflow {
    pub(crate) fn new() -> (Self, Body) {
        let (sender, receiver) = mpsc::channel(4);
        (Self(sender), Pieces(receiver).boxed())
    }

    /// False once the peer has gone.
    #[track_caller]
    pub fn send(&self, bytes: impl Into<Bytes>) -> bool {
        self.push(Ok(Frame::data(bytes.into())))
    }

    #[track_caller]
    pub fn trailers(self, fields: &[(&str, &str)]) {
        self.push(Ok(Frame::trailers(Headers::of(fields).to_map())));
    }

    /// Breaks the body off: a reset on HTTP/2, a closed connection on HTTP/1.1.
    #[track_caller]
    pub fn abort(self) {
        self.push(Err(io::Error::other("aborted by the test")));
    }

    #[track_caller]
    fn push(&self, piece: Piece) -> bool {
        block_on("room to send a body", self.0.send(piece)).is_ok()
    }
}

struct Pieces(mpsc::Receiver<Piece>);

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Piece>> {
        self.0.poll_recv(context)
    }
}

/// A body being received.
pub struct Inflow {
    body: Incoming,
    /// Filled in once the body has ended.
    pub trailers: Headers,
}

impl Inflow {
    pub(crate) fn new(body: Incoming) -> Self {
        Self { body, trailers: Headers::default() }
    }

    /// The next bytes, or `None` at a clean end.
    #[track_caller]
    pub fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(frame) = block_on("more of a body", self.body.frame()) {
            match frame.map_err(io::Error::other)?.into_data() {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => return Ok(Some(bytes)),
                Err(frame) => self.trailers = frame.trailers_ref().map(Headers::from_map).unwrap_or_default(),
            }
        }
        Ok(None)
    }

    #[track_caller]
    pub fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(bytes) = self.chunk()? {
            body.extend_from_slice(&bytes);
        }
        Ok(body)
    }
}
