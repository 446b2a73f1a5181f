//! splice(2) through pooled pipes. A pipe is borrowed only while it holds bytes, and is never reused with any left in.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::bounds::{PIPE_BYTES, PIPES};

static SPARE: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());
static EXISTING: AtomicUsize = AtomicUsize::new(0);
/// Spare pipes kept. More are in use only while receivers are slow.
const KEPT: usize = 4;

pub(super) struct Pipe {
    /// The reading and the writing end; taken only on drop.
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipe {
    /// A pipe with what `socket` has, which is nothing at the stream's end. `None` means: copy instead.
    pub(super) fn poll_fill(cx: &mut Context, socket: &TcpStream) -> Poll<io::Result<Option<Self>>> {
        loop {
            ready!(socket.poll_read_ready(cx))?;
            let Some(mut pipe) = Self::borrow() else { return Poll::Ready(Ok(None)) };
            let Some((_, inlet)) = &pipe.ends else { return Poll::Ready(Ok(None)) };
            match socket.try_io(Interest::READABLE, || {
                Ok(splice(socket, None, inlet, None, PIPE_BYTES, SpliceFlags::NONBLOCK)?)
            }) {
                Ok(count) => {
                    pipe.held = count;
                    return Poll::Ready(Ok(Some(pipe)));
                }
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => {}
                    // Some sandboxed kernels and seccomp profiles have no splice for sockets.
                    io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied => {
                        return Poll::Ready(Ok(None));
                    }
                    _ => return Poll::Ready(Err(error)),
                },
            }
        }
    }

    pub(super) fn poll_drain(&mut self, cx: &mut Context, socket: &TcpStream) -> Poll<io::Result<()>> {
        while let (Some((outlet, _)), 1..) = (&self.ends, self.held) {
            ready!(socket.poll_write_ready(cx))?;
            match socket.try_io(Interest::WRITABLE, || {
                Ok(splice(outlet, None, socket, None, self.held, SpliceFlags::NONBLOCK)?)
            }) {
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Ok(count) => self.held -= count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn len(&self) -> usize {
        self.held
    }

    fn borrow() -> Option<Self> {
        let spare = SPARE.lock().pop();
        let ends = spare.or_else(|| {
            let (outlet, inlet) =
                (EXISTING.load(Relaxed) < PIPES).then(|| pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK))?.ok()?;
            // A smaller pipe is only slower.
            let _ = fcntl_setpipe_size(&inlet, PIPE_BYTES);
            EXISTING.fetch_add(1, Relaxed);
            Some((outlet, inlet))
        });
        ends.map(|ends| Self { ends: Some(ends), held: 0 })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        if self.held == 0 && spare.len() < KEPT {
            spare.extend(self.ends.take());
        } else {
            EXISTING.fetch_sub(1, Relaxed);
        }
    }
}
