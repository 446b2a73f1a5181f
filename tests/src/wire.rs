//! One end of a connection, for a client or a scripted origin: raw bytes, HTTP/1.1 by hand, and TLS on top.
//! It sends exactly what it is given, however wrong.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use crate::wait::{RUNTIME, block_on};
use crate::{Headers, Request, Response, Trust};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Wire {
    pub(crate) io: BufReader<Box<dyn Io>>,
    /// The protocol that TLS agreed on.
    pub alpn: Option<String>,
    /// The chain that the TLS server showed, leaf first.
    pub certificates: Vec<CertificateDer<'static>>,
    tunnelled: bool,
}

impl Wire {
    pub(crate) fn new(io: impl Io + 'static) -> Self {
        Self { io: BufReader::new(Box::new(io)), alpn: None, certificates: Vec::new(), tunnelled: false }
    }

    #[track_caller]
    pub fn dial(address: SocketAddr) -> Self {
        Self::try_dial(None, address).unwrap()
    }

    /// Takes over a socket. Dropping the wire resets the connection, as a peer that crashes does.
    pub fn resetting(stream: std::net::TcpStream) -> Self {
        let _runtime = RUNTIME.enter();
        rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO)).unwrap();
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).unwrap();
        Self::new(TcpStream::from_std(stream).unwrap())
    }

    /// Dials, and resets the connection when it is dropped.
    #[track_caller]
    pub fn dial_resetting(address: SocketAddr) -> Self {
        assert!(address.ip().is_loopback(), "tests dial only loopback, not {address}");
        Self::resetting(std::net::TcpStream::connect(address).unwrap())
    }

    /// Dials, from a chosen loopback address if one is given.
    pub fn try_dial(source: Option<IpAddr>, address: SocketAddr) -> io::Result<Self> {
        assert!(address.ip().is_loopback(), "tests dial only loopback, not {address}");
        block_on("a connection", async {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            if let Some(source) = source {
                socket.bind((source, 0).into())?;
            }
            let stream = socket.connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Self::new(stream))
        })
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).unwrap();
        self
    }

    #[track_caller]
    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        block_on("a write", async {
            self.io.write_all(bytes.as_ref()).await?;
            self.io.flush().await
        })
    }

    /// Closes the sending half only.
    #[track_caller]
    pub fn finish(&mut self) {
        block_on("a half-close", self.io.shutdown()).unwrap();
    }

    /// Exactly `count` bytes.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<u8> {
        self.try_take(count).unwrap()
    }

    #[track_caller]
    fn try_take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        block_on("more bytes", self.io.read_exact(&mut bytes))?;
        Ok(bytes)
    }

    /// Checks that these bytes come next.
    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let got = self.take(bytes.as_ref().len());
        assert!(got == bytes.as_ref(), "expected {:.300}, got {:.300}", printable(bytes.as_ref()), printable(&got));
        self
    }

    /// Whatever has arrived, after waiting for something. Empty once the peer has closed or reset.
    #[track_caller]
    pub fn some(&mut self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64 << 10);
        block_on("bytes or a close", self.io.read_buf(&mut bytes)).ok();
        bytes
    }

    /// Everything until the peer closes or resets.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        block_on("the peer to close", self.io.read_to_end(&mut bytes)).ok();
        bytes
    }

    /// Checks that the peer closes with nothing more to say.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(printable(&self.rest()), "");
    }

    /// Sends a request and reads the whole answer. Inside a tunnel, the target is cut down to its path.
    #[track_caller]
    pub fn ask(&mut self, request: Request) -> Response {
        self.try_ask(request).unwrap()
    }

    #[track_caller]
    pub fn try_ask(&mut self, request: Request) -> io::Result<Response> {
        self.begin(request.clone())?;
        let mut response = self.try_head()?;
        let opened = request.method == "CONNECT" && response.status == 200;
        self.tunnelled |= opened;
        if !opened && request.method != "HEAD" {
            self.try_body(&mut response)?;
        }
        Ok(response)
    }

    /// The sending half of [`Self::ask`].
    #[track_caller]
    pub fn begin(&mut self, request: Request) -> io::Result<()> {
        self.try_send(if self.tunnelled { request.origin_form() } else { request }.bytes())
    }

    /// Sends CONNECT. After a 200, the wire is the tunnel.
    #[track_caller]
    pub fn connect(&mut self, authority: &str) -> Response {
        self.ask(Request::new("CONNECT", authority))
    }

    /// The next response with its body.
    #[track_caller]
    pub fn response(&mut self) -> Response {
        let mut response = self.head();
        self.try_body(&mut response).unwrap();
        response
    }

    /// The next response, interim ones too, without its body.
    #[track_caller]
    pub fn head(&mut self) -> Response {
        self.try_head().unwrap()
    }

    #[track_caller]
    pub fn try_head(&mut self) -> io::Result<Response> {
        let line = self.line()?;
        let status = line.strip_prefix("HTTP/1.").and_then(|rest| rest.get(2..5)?.parse().ok());
        let status = status.ok_or_else(|| io::Error::other(format!("not a status line: {line:?}")))?;
        Ok(Response { status, headers: self.fields()?, ..Response::default() })
    }

    /// Reads the body that a head announced. A body cut short is an error.
    #[track_caller]
    pub fn try_body(&mut self, response: &mut Response) -> io::Result<()> {
        if matches!(response.status, 100..200 | 204 | 304) {
            return Ok(());
        }
        if response.headers.get("transfer-encoding").is_some() {
            while let Some(chunk) = self.chunk()? {
                response.body.extend(chunk);
            }
            response.trailers = self.fields()?;
        } else if let Some(length) = response.headers.get("content-length") {
            response.body = self.try_take(length.parse().unwrap())?;
        } else {
            block_on("the end of a body", self.io.read_to_end(&mut response.body))?;
        }
        Ok(())
    }

    /// The next chunk of a chunked body, or `None` at the last.
    #[track_caller]
    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let size = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        if size == 0 {
            return Ok(None);
        }
        let chunk = self.try_take(size)?;
        self.line()?;
        Ok(Some(chunk))
    }

    /// For a scripted origin: the next request, without its body.
    #[track_caller]
    pub fn request(&mut self) -> io::Result<Request> {
        let line = self.line()?;
        let mut words = line.split(' ').map(str::to_owned);
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        Ok(Request { method, target, headers: self.fields()?, ..Request::default() })
    }

    #[track_caller]
    fn fields(&mut self) -> io::Result<Headers> {
        let mut headers = Headers::default();
        while let Some((name, value)) = self.line()?.split_once(':') {
            headers.0.push((name.to_owned(), value.trim().to_owned()));
        }
        Ok(headers)
    }

    #[track_caller]
    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        block_on("a line", self.io.read_until(b'\n', &mut line))?;
        let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    }

    /// Starts TLS, offering HTTP/1.1.
    #[track_caller]
    pub fn tls(self, name: &str, trust: &Trust) -> Self {
        self.try_tls(name, trust.client(&["http/1.1"])).unwrap()
    }

    #[track_caller]
    pub fn try_tls(self, name: &str, config: ClientConfig) -> io::Result<Self> {
        let name = ServerName::try_from(name.to_owned()).unwrap();
        let stream = block_on("a TLS handshake", TlsConnector::from(Arc::new(config)).connect(name, self.io))?;
        let session = stream.get_ref().1;
        let alpn = session.alpn_protocol().map(printable);
        let certificates = session.peer_certificates().unwrap_or_default().to_vec();
        Ok(Self { alpn, certificates, tunnelled: self.tunnelled, ..Self::new(stream) })
    }

    /// Asks a SOCKS5 server, without login, for a name or an IP address. After reply code 0, the wire is the tunnel.
    #[track_caller]
    pub fn socks(&mut self, host: &str, port: u16) -> u8 {
        let target = match host.parse() {
            Ok(IpAddr::V4(address)) => [&[1][..], &address.octets()].concat(),
            Ok(IpAddr::V6(address)) => [&[4][..], &address.octets()].concat(),
            Err(_) => [&[3, u8::try_from(host.len()).unwrap()], host.as_bytes()].concat(),
        };
        self.send([5, 1, 0]).expect([5, 0]);
        let reply = self.send([&[5, 1, 0][..], &target, &port.to_be_bytes()].concat()).take(4);
        self.take(if reply[3] == 4 { 18 } else { 6 });
        self.tunnelled = reply[1] == 0;
        reply[1]
    }

    /// Marks a tunnel opened by other means than CONNECT, so that requests go in origin form.
    pub fn into_tunnel(self) -> Self {
        Self { tunnelled: true, ..self }
    }
}

fn printable(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}
