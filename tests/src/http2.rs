//! An HTTP/2 client over any [`Wire`]. Clones share one connection.

use std::io;

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::stream::{Body, whole};
use crate::wait::{RUNTIME, block_on};
use crate::{Headers, Inflow, Outflow, Request, Response, Wire};

#[derive(Clone)]
pub struct Http2(SendRequest<Body>);

impl Http2 {
    #[track_caller]
    pub fn over(wire: Wire) -> Self {
        Self::with_windows(wire, 2 << 20, 5 << 20)
    }

    /// With these flow-control windows for a stream and for the connection.
    #[track_caller]
    pub fn with_windows(wire: Wire, stream: u32, connection: u32) -> Self {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(stream).initial_connection_window_size(connection);
        let (sender, connection) = block_on("an HTTP/2 handshake", builder.handshake(TokioIo::new(wire.io))).unwrap();
        RUNTIME.spawn(connection);
        Self(sender)
    }

    /// Sends a request, whose target is a whole URL, and reads the whole answer.
    #[track_caller]
    pub fn ask(&mut self, request: Request) -> Response {
        self.try_ask(request).unwrap()
    }

    #[track_caller]
    pub fn try_ask(&mut self, request: Request) -> io::Result<Response> {
        let (mut response, mut inflow) = self.start(&request, whole(request.body.clone()))()?;
        response.body = inflow.rest()?;
        response.trailers = inflow.trailers;
        Ok(response)
    }

    /// Opens a stream. Gives its request body, and a call that waits for the response's head.
    pub fn open(&mut self, request: Request) -> (Outflow, impl FnOnce() -> io::Result<(Response, Inflow)> + use<>) {
        let (outflow, body) = Outflow::new();
        (outflow, self.start(&request, body))
    }

    fn start(&mut self, request: &Request, body: Body) -> impl FnOnce() -> io::Result<(Response, Inflow)> + use<> {
        let mut message = http::Request::builder().method(&*request.method).uri(&request.target).body(body).unwrap();
        *message.headers_mut() = request.headers.to_map();
        // Real clients send only `:authority`. A Host that differs from it is kept: the test means it.
        if request.headers.get("host") == message.uri().authority().map(http::uri::Authority::as_str) {
            message.headers_mut().remove("host");
        }
        let pending = self.0.send_request(message);
        move || {
            let (head, body) = block_on("an HTTP/2 response", pending).map_err(io::Error::other)?.into_parts();
            let response = Response { headers: Headers::from_map(&head.headers), ..Response::new(head.status.into()) };
            Ok((response, Inflow::new(body)))
        }
    }
}
