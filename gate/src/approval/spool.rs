//! A held request's body and its hash. The file has no name, so only this process can reach it and no crash leaves it.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aws_lc_rs::digest::{Context, SHA256};
use http::HeaderMap;
use outgate_audit::Event;
use outgate_policy::{Push, Reason, Wire, hex};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::bounds::{APPROVALS, SPOOL_BYTES, SPOOL_BYTES_IN_MEMORY, SPOOL_BYTES_PER_TENANT, SPOOL_BYTES_TOTAL};
use crate::permit::Permit;
use crate::refusal::{Fault, Refusal};
use crate::tenant::Tenant;

/// Headers that differ between two sendings of one request and do not change what it does.
#[rustfmt::skip]
const UNHASHED: &[&str] = &[
    "content-length", "date", "expect", "host", "te", "traceparent", "tracestate", "x-correlation-id", "x-request-id",
];

static SPOOLED: AtomicU64 = AtomicU64::new(0);

/// A body that is arriving.
pub struct Spool<'a> {
    permit: &'a Permit,
    body: Spooled,
    hash: Context,
}

/// A whole body. Its room is given back on drop.
pub struct Spooled {
    tenant: Arc<Tenant>,
    /// Its first bytes. The file has the rest.
    pub(super) start: Vec<u8>,
    file: Option<File>,
    pub(super) length: u64,
    pub(super) sha256: String,
}

/// What is to be approved.
pub struct Payload<'a> {
    /// As the origin will get them, but for lent credentials.
    pub headers: &'a HeaderMap,
    pub body: &'a Spooled,
    /// Its ref updates, if it is a git push.
    pub push: Option<&'a Push>,
}

impl<'a> Spool<'a> {
    /// `announced` is the length that the client says will come.
    pub fn new(permit: &'a Permit, announced: u64) -> Result<Self, Refusal> {
        let tenant = Arc::clone(&permit.client().tenant);
        let others = tenant.desk.spools.fetch_add(1, Relaxed);
        let body = Spooled { tenant, start: Vec::new(), file: None, length: 0, sha256: String::new() };
        let spool = Self { permit, body, hash: Context::new(&SHA256) };
        if others >= APPROVALS {
            return Err(spool.refuse(Reason::RateLimited, "too many requests await approval".to_owned()));
        }
        spool.check_length(announced).map(|()| spool)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let (body, more) = (&mut self.body, bytes.len() as u64);
        body.length += more;
        let [ours, all] = [&body.tenant.desk.spooled, &SPOOLED].map(|total| total.fetch_add(more, Relaxed) + more);
        self.check_length(self.body.length)?;
        if ours > SPOOL_BYTES_PER_TENANT || all > SPOOL_BYTES_TOTAL {
            return Err(self.refuse(Reason::RateLimited, "the room for held bodies is full".to_owned()));
        }
        self.hash.update(bytes);
        self.body.append(bytes).await.map_err(|error| self.fail(&error))
    }

    pub async fn finish(mut self) -> Result<Spooled, Refusal> {
        if let Some(file) = &mut self.body.file {
            // A write that failed shows only here.
            let rewound = async { file.flush().await.and(file.rewind().await) }.await;
            rewound.map_err(|error| self.fail(&error))?;
        }
        self.body.sha256 = hex(self.hash.finish());
        Ok(self.body)
    }

    fn check_length(&self, length: u64) -> Result<(), Refusal> {
        let detail = || format!("the body is too long to be held for approval; the most is {} MiB", SPOOL_BYTES >> 20);
        if length > SPOOL_BYTES { Err(self.refuse(Reason::ApprovalRequired, detail())) } else { Ok(()) }
    }

    fn refuse(&self, reason: Reason, detail: String) -> Refusal {
        self.permit.refuse(reason, Event { detail: Some(detail), ..Event::default() })
    }

    fn fail(&self, error: &io::Error) -> Refusal {
        let kind = error.kind();
        self.permit.fail(Fault::Internal.because(format!("cannot hold the body in outgate's TMPDIR: {kind}")))
    }
}

impl Spooled {
    async fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (kept, rest) = bytes.split_at(bytes.len().min(SPOOL_BYTES_IN_MEMORY - self.start.len()));
        self.start.extend_from_slice(kept);
        if rest.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = tempfile::tempfile()?;
                file.set_permissions(Permissions::from_mode(0o600))?;
                self.file.insert(file.into())
            }
        };
        file.write_all(rest).await
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// The next part, which is empty after the last.
    pub async fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut part = std::mem::take(&mut self.start);
        if let Some(file) = self.file.as_mut().filter(|_| part.is_empty()) {
            part.reserve(4 * SPOOL_BYTES_IN_MEMORY);
            file.read_buf(&mut part).await?;
        }
        Ok(part)
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        self.tenant.desk.spools.fetch_sub(1, Relaxed);
        self.tenant.desk.spooled.fetch_sub(self.length, Relaxed);
        SPOOLED.fetch_sub(self.length, Relaxed);
    }
}

impl Payload<'_> {
    /// The hash of a text of lines. No part can hold a line break, so no two requests give one text.
    pub(super) fn sha256(&self, permit: &Permit) -> String {
        let mut hash = Context::new(&SHA256);
        if let Some(request) = &permit.0.request {
            let scheme = if permit.0.state.lock().wire == Some(Wire::Tls) { "https" } else { "http" };
            let query = request.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
            let upgrade = request.upgrade.as_ref().map(|protocol| format!(" {protocol}")).unwrap_or_default();
            let (method, target, path) = (&request.method, permit.target(), &request.path);
            hash.update(format!("{method} {scheme}://{target}{path}{query}{upgrade}\n").as_bytes());
        }
        let mut headers: Vec<_> = self.headers.iter().filter(|(name, _)| !UNHASHED.contains(&name.as_str())).collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        for (name, value) in headers {
            hash.update(&[name.as_ref(), &b": "[..], value.as_bytes(), b"\n"].concat());
        }
        hash.update(format!("\n{}\n", self.body.sha256).as_bytes());
        hex(hash.finish())
    }
}
