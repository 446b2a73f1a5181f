//! The ways in which an HTTP request can reach outgate and leave it. A promise about requests is tested at each.

use std::io;

use crate::{Lab, Origin, Outgate, Request, Response, Wire};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    /// A whole URL sent to the proxy.
    Plain,
    /// Cleartext HTTP inside CONNECT.
    Tunnelled,
    /// TLS inside SOCKS5.
    Socks,
    /// TLS inside CONNECT, with HTTP/2 on the legs named.
    Tls { client_http2: bool, origin_http2: bool },
}

impl Door {
    pub const HTTPS: Self = Self::Tls { client_http2: false, origin_http2: false };
    pub const HTTP2: Self = Self::Tls { client_http2: true, origin_http2: true };
    pub const ALL: [Self; 7] = [
        Self::Plain,
        Self::Tunnelled,
        Self::Socks,
        Self::HTTPS,
        Self::HTTP2,
        Self::Tls { client_http2: true, origin_http2: false },
        Self::Tls { client_http2: false, origin_http2: true },
    ];

    /// Runs a test at every door, each time with a new lab and an origin called `ok.test` that suits the door.
    pub fn each(test: impl Fn(Self, &Lab, &Origin)) {
        Self::each_of(&Self::ALL, test);
    }

    pub fn each_of(doors: &[Self], test: impl Fn(Self, &Lab, &Origin)) {
        for &door in doors {
            // Shown only if the test fails, and then the last one is the door at fault.
            eprintln!("door: {door:?}");
            let lab = Lab::new();
            test(door, &lab, &door.origin(&lab, "ok.test"));
        }
    }

    pub fn origin(self, lab: &Lab, name: &str) -> Origin {
        match self {
            Self::Plain | Self::Tunnelled => lab.http(name),
            // With no choice, or outgate would speak the client's version.
            Self::Tls { origin_http2: true, .. } => lab.origin(name, Some(lab.ca.server(name, &["h2"]))),
            Self::Socks | Self::Tls { .. } => lab.https(name),
        }
    }

    pub fn is_http2(self) -> bool {
        matches!(self, Self::Tls { client_http2: true, .. })
    }

    /// A connection through this door that is ready for HTTP/1.1.
    #[track_caller]
    pub fn wire(self, outgate: &Outgate, origin: &Origin) -> Wire {
        match self {
            Self::Plain => outgate.client(),
            Self::Tunnelled => outgate.tunnel(origin),
            Self::Socks => {
                let mut wire = outgate.client();
                assert_eq!(wire.socks(&origin.name, origin.port()), 0);
                wire.tls(&origin.name, &outgate.trust_both())
            }
            Self::Tls { client_http2: false, .. } => outgate.https(origin),
            Self::Tls { .. } => panic!("{self:?} is not for HTTP/1.1"),
        }
    }

    /// One request on a new connection.
    #[track_caller]
    pub fn ask(self, outgate: &Outgate, origin: &Origin, request: Request) -> Response {
        self.try_ask(outgate, origin, request).unwrap()
    }

    #[track_caller]
    pub fn try_ask(self, outgate: &Outgate, origin: &Origin, request: Request) -> io::Result<Response> {
        eprintln!("asking: {} {:.200} {:.300}", request.method, request.target, format!("{:?}", request.headers.0));
        if self.is_http2() {
            outgate.http2(origin).try_ask(request)
        } else {
            self.wire(outgate, origin).try_ask(request)
        }
    }
}
