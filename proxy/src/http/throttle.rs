//! Keeps HTTP/1 transfers small while their receivers are behind. Left alone, hyper grows its reads and queues them for
//! as long as the sender keeps up, until each stalled transfer holds a mebibyte.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::bounds::{NARROW_READ_BYTES, WIDE_READ_BYTES};
use crate::stream::Stream;

/// The large reads that have not been followed by another, as their bytes are still on their way.
static WIDE: AtomicUsize = AtomicUsize::new(0);

/// A stream that hyper reads and writes.
pub(super) struct Throttled {
    pub(super) stream: Stream,
    pub(super) blocked: Blocked,
    last_read: Wide,
}

/// Whether a write is waiting for the peer to read.
#[derive(Clone, Default)]
pub(super) struct Blocked(Arc<AtomicBool>);

/// A body that yields nothing while the stream that it goes to is blocked. Both must be polled by the same task.
pub(super) struct InStep<B> {
    pub(super) body: B,
    pub(super) outlet: Option<Blocked>,
}

/// A part of `WIDE`.
#[derive(Default)]
struct Wide(usize);

impl Throttled {
    pub(super) fn new(stream: Stream, blocked: Blocked) -> Self {
        Self { stream, blocked, last_read: Wide::default() }
    }

    fn write<T>(&mut self, cx: &mut Context, write: impl FnOnce(Pin<&mut Stream>, &mut Context) -> Poll<T>) -> Poll<T> {
        let outcome = write(Pin::new(&mut self.stream), cx);
        if outcome.is_pending() != self.blocked.get() {
            self.blocked.0.store(outcome.is_pending(), Relaxed);
            if outcome.is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        outcome
    }
}

impl Blocked {
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Wide {
    fn of(read: usize) -> Self {
        if read <= NARROW_READ_BYTES {
            return Self(0);
        }
        WIDE.fetch_add(read, Relaxed);
        Self(read)
    }
}

impl Drop for Wide {
    fn drop(&mut self) {
        if self.0 > 0 {
            WIDE.fetch_sub(self.0, Relaxed);
        }
    }
}

impl AsyncRead for Throttled {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (room, is_narrow) = (buffer.remaining(), WIDE.load(Relaxed) >= WIDE_READ_BYTES);
        self.last_read = Wide::default();
        if is_narrow {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room.min(NARROW_READ_BYTES)));
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut part))?;
            let read = part.filled().len();
            buffer.advance(read);
        } else {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            self.last_read = Wide::of(room - buffer.remaining());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Throttled {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.write(cx, |stream, cx| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl<B: Body + Unpin> Body for InStep<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        if self.outlet.as_ref().is_some_and(Blocked::get) {
            return Poll::Pending;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
