//! Why an attempt got no permit. A denial is the manifest's doing and a fault is not, and the two never mix.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use outgate_audit::{Decision, Event};
use outgate_policy::Reason;

/// An attempt that was turned away. Holding one means that its event is recorded.
#[derive(Debug)]
pub struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) event: Box<Event>,
    pub(crate) retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Denied(Reason),
    Failed(Fault),
}

/// A fault, with what is known about it.
#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    pub detail: String,
}

/// Something allowed that did not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    // The resolver's side.
    DnsError,
    DnsTimeout,
    // The origin's side.
    ConnectionRefused,
    ConnectionTimeout,
    Unroutable,
    ConnectionTerminated,
    /// An HTTP/2 origin turned the request away unread, as it does when it retires a connection.
    StreamRefused,
    /// An HTTP/2 origin wants the request again in HTTP/1.1.
    Http1Required,
    TlsCertificate,
    TlsProtocol,
    HttpProtocol,
    ResponseIncomplete,
    UpstreamProxy,
    // The client's side.
    ClientRejectedCa,
    ClientTls,
    ClientAborted,
    // Both sides.
    Idle,
    // Our side.
    LogUnavailable,
    Overloaded,
    Internal,
}

impl Refusal {
    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    /// The fault behind it, for another attempt that shares its fate.
    pub fn failure(&self) -> Option<Failure> {
        let Cause::Failed(fault) = self.cause else { return None };
        Some(Failure { fault, detail: self.event.detail.clone().unwrap_or_default() })
    }

    /// When a rate or connection limit may let the attempt through.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl Cause {
    pub(crate) fn mark(self, event: &mut Event) {
        match self {
            Self::Denied(reason) => (event.decision, event.reason) = (Some(Decision::Deny), Some(reason)),
            Self::Failed(fault) => (event.decision, event.error) = (Some(Decision::Error), Some(fault.as_str().into())),
        }
    }
}

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self::Denied(reason)
    }
}

impl From<Fault> for Cause {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl Fault {
    /// RFC 9209's name for it, where it has one.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::DnsError => "dns_error",
            Self::DnsTimeout => "dns_timeout",
            Self::ConnectionRefused => "connection_refused",
            Self::ConnectionTimeout => "connection_timeout",
            Self::Unroutable => "destination_ip_unroutable",
            Self::ConnectionTerminated | Self::StreamRefused => "connection_terminated",
            Self::TlsCertificate => "tls_certificate_error",
            Self::TlsProtocol => "tls_protocol_error",
            Self::HttpProtocol | Self::Http1Required => "http_protocol_error",
            Self::ResponseIncomplete => "http_response_incomplete",
            Self::UpstreamProxy => "destination_unavailable",
            Self::ClientRejectedCa => "client_rejected_ca",
            Self::ClientTls => "client_tls_error",
            Self::ClientAborted => "client_aborted",
            Self::Idle => "connection_read_timeout",
            Self::LogUnavailable => "log_unavailable",
            Self::Overloaded => "connection_limit_reached",
            Self::Internal => "proxy_internal_error",
        }
    }

    /// EMFILE and ENFILE, which have the same numbers on every Unix and no `ErrorKind`.
    pub fn is_out_of_files(error: &io::Error) -> bool {
        matches!(error.raw_os_error(), Some(23 | 24))
    }

    pub fn because(self, detail: impl Display) -> Failure {
        Failure { fault: self, detail: detail.to_string() }
    }
}

impl Failure {
    pub(crate) fn of_dial(error: &io::Error) -> Self {
        let fault = match error.kind() {
            _ if Fault::is_out_of_files(error) => Fault::Overloaded,
            io::ErrorKind::ConnectionRefused => Fault::ConnectionRefused,
            io::ErrorKind::TimedOut => Fault::ConnectionTimeout,
            io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof => Fault::ConnectionTerminated,
            _ => Fault::Unroutable,
        };
        fault.because(error)
    }
}
