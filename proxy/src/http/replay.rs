//! A request's body that was read before it could be sent, in part or whole. The origin gets the same bytes.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use outgate_gate::Spooled;
use outgate_policy::Push;

pub(super) struct Replay {
    start: Bytes,
    rest: Rest,
    /// What `start` says, if it opens a git push.
    pub(super) push: Option<Box<Push>>,
}

type Reading = Pin<Box<dyn Future<Output = io::Result<(Vec<u8>, Spooled)>> + Send>>;

enum Rest {
    None,
    Client(Incoming),
    /// With the number of bytes that are left.
    Spooled(Reading, u64),
}

impl Replay {
    pub(super) fn started(start: Bytes, rest: Option<Incoming>, push: Option<Box<Push>>) -> Self {
        Self { start, rest: rest.map_or(Rest::None, Rest::Client), push }
    }

    pub(super) fn spooled(body: Spooled) -> Self {
        Self { start: Bytes::new(), rest: Rest::of(body.length(), body), push: None }
    }

    /// Whether it was read whole, and as a JSON object.
    pub(super) fn is_json(&self) -> bool {
        matches!(self.rest, Rest::None) && self.start.trim_ascii_start().starts_with(b"{")
    }
}

impl Rest {
    fn of(left: u64, mut body: Spooled) -> Self {
        if left == 0 { Self::None } else { Self::Spooled(Box::pin(async { Ok((body.read().await?, body)) }), left) }
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        match &mut self.rest {
            Rest::None => Poll::Ready(None),
            Rest::Client(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Rest::Spooled(reading, left) => {
                let (read, left) = (ready!(reading.as_mut().poll(cx)), *left);
                self.rest = Rest::None;
                let (part, body) = read?;
                if part.is_empty() {
                    return Poll::Ready(Some(Err("the held body is shorter than it was".into())));
                }
                self.rest = Rest::of(left.saturating_sub(part.len() as u64), body);
                Poll::Ready(Some(Ok(Frame::data(part.into()))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::None => Some(0),
            Rest::Client(body) => body.size_hint().exact(),
            Rest::Spooled(_, left) => Some(*left),
        };
        rest.map(|rest| SizeHint::with_exact(rest + self.start.len() as u64)).unwrap_or_default()
    }
}
