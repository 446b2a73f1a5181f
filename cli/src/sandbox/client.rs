//! The workload's side of the proxy, for the commands that run inside a sandbox.
#![allow(clippy::disallowed_methods, reason = "this code runs behind the walls, as a client of the gate")]

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, bail, ensure};

const VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];

/// Far more than any answer of outgate's own, and a bound on a stranger's.
const MAX_HEAD: usize = 16 * 1024;
const MAX_BODY: u64 = 256 * 1024;

pub(super) struct Proxy {
    /// `host:port`, without the login.
    pub(super) authority: String,
    /// A whole header line, or nothing.
    login: String,
}

impl Proxy {
    /// The proxy that the usual variables name, if they name one.
    pub(super) fn from_environment() -> anyhow::Result<Option<Self>> {
        let set = |name| Some((name, std::env::var(name).ok().filter(|value| !value.is_empty())?));
        let first = VARIABLES.into_iter().find_map(set);
        first.map(|(name, value)| Self::parse(&value).with_context(|| format!("cannot use ${name}"))).transpose()
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let url = url::Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") })?;
        ensure!(url.scheme() == "http", "the proxy's URL must begin with http://");
        let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default()) else { bail!("it has no host") };
        let login = outgate_gate::basic_login(&url).map(|login| format!("Proxy-Authorization: {login}\r\n"));
        Ok(Self { authority: format!("{host}:{port}"), login: login.unwrap_or_default() })
    }

    /// Sends one request. The connection is left just after the answer's head, which for a tunnel is its start.
    pub(super) fn ask(&self, method: &str, target: &str, patience: Duration) -> io::Result<(Head, TcpStream)> {
        let mut connection = Err(io::Error::other("its name has no address"));
        for address in resolve(&self.authority)? {
            connection = connection.or_else(|_| dial(address, patience));
        }
        let mut connection = connection?;
        let host = target.trim_start_matches("http://").split('/').next().unwrap_or_default();
        connection.write_all(format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{}\r\n", self.login).as_bytes())?;
        Ok((Head::read(&mut connection)?, connection))
    }
}

pub(super) fn resolve(authority: &str) -> io::Result<Vec<SocketAddr>> {
    authority.to_socket_addrs().map(Vec::from_iter)
}

/// Connects, with `patience` for that and for each later read.
pub(super) fn dial(address: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    let connection = TcpStream::connect_timeout(&address, patience)?;
    connection.set_read_timeout(Some(patience))?;
    connection.set_nodelay(true)?;
    Ok(connection)
}

/// The head of an HTTP response.
pub(super) struct Head {
    pub(super) status: u16,
    /// The reason code, if outgate refused.
    pub(super) reason: Option<String>,
    length: u64,
}

impl Head {
    pub(super) fn read(connection: &mut TcpStream) -> io::Result<Self> {
        let mut bytes = Vec::new();
        // Byte by byte, because what follows may already be the server's greeting.
        while !bytes.ends_with(b"\r\n\r\n") && bytes.len() < MAX_HEAD {
            let mut byte = [0];
            connection.read_exact(&mut byte)?;
            bytes.extend(byte);
        }
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut fields);
        response.parse(&bytes).map_err(io::Error::other)?;
        let field = |name: &str| {
            let found = response.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(found.value).into_owned())
        };
        let length = field("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
        Ok(Self { status: response.code.unwrap_or(0), reason: field("x-outgate-reason"), length })
    }

    /// As much of the body as arrives.
    pub(super) fn body(&self, connection: TcpStream) -> String {
        let mut body = Vec::new();
        connection.take(self.length.min(MAX_BODY)).read_to_end(&mut body).ok();
        String::from_utf8_lossy(&body).into_owned()
    }
}

/// `host:port` for a request line, refusing what could end that line.
pub(super) fn authority(host: &str, port: u16) -> anyhow::Result<String> {
    let plain = !host.is_empty() && !host.contains(|c: char| c.is_whitespace() || c.is_control() || "/@".contains(c));
    ensure!(plain, "{host:?} is not a host");
    Ok(if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_url_gives_its_address_and_its_decoded_login() {
        let proxy = Proxy::parse("http://team:p%40ss@[::1]:3128/").unwrap();
        assert_eq!(proxy.authority, "[::1]:3128");
        assert_eq!(proxy.login, "Proxy-Authorization: Basic dGVhbTpwQHNz\r\n");
        assert_eq!(Proxy::parse("gateway:3128").unwrap().login, "");
        assert!(Proxy::parse("socks5://gateway:3128").is_err());
    }

    #[test]
    fn a_host_cannot_add_lines_to_a_request() {
        assert_eq!(authority("2001:db8::1", 22).unwrap(), "[2001:db8::1]:22");
        assert!(authority("ok.test\r\nX: y", 22).is_err());
    }
}
