//! What the proxy's connections share, and the loop that accepts them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use outgate_audit::Via;
use outgate_gate::Gate;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::bounds::REFUSALS;
use crate::door::Door;
use crate::http::{Pool, problem};
use crate::relay::Relay;
use crate::stream::Stream;
use crate::tls::{CaFolder, Tls, TlsError};

pub struct Settings {
    pub ca: CaFolder,
    /// Roots that origins may chain to, besides the system's.
    pub upstream_roots: Vec<CertificateDer<'static>>,
    /// Lets the proxy port speak TLS as well, for clients with certificates.
    pub front: Option<Arc<ServerConfig>>,
    /// A connection on which nothing moves either way for this long is closed.
    pub idle_timeout: Duration,
}

pub struct Proxy {
    gate: Arc<Gate>,
    pub(crate) tls: Tls,
    pub(crate) pool: Pool,
    pub(crate) front: arc_swap::ArcSwapOption<ServerConfig>,
    pub(crate) idle_timeout: Duration,
    refusals: Arc<Semaphore>,
}

impl Proxy {
    pub fn new(gate: Arc<Gate>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            gate,
            tls: Tls::new(settings.ca, settings.upstream_roots),
            pool: Pool::default(),
            front: settings.front.into(),
            idle_timeout: settings.idle_timeout,
            refusals: Arc::new(Semaphore::new(REFUSALS)),
        })
    }

    /// Opens or makes the CA, and writes the files that clients need to trust it. Later calls do nothing.
    pub fn prepare_inspection(&self) -> Result<(), TlsError> {
        self.tls.authority().map(drop)
    }

    /// Takes a renewed certificate for the proxy port.
    pub fn set_front(&self, front: Arc<ServerConfig>) {
        self.front.store(Some(front));
    }

    /// Closes upstream connections that have been idle too long. Call it every second or so.
    pub fn tick(&self) {
        self.pool.sweep();
    }

    /// Serves `listener` until its task is aborted, which leaves open connections running.
    pub fn serve(self: Arc<Self>, listener: std::net::TcpListener, door: Door) -> io::Result<AbortHandle> {
        listener.set_nonblocking(true)?;
        // Accepted sockets inherit this, which saves a system call on each.
        socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
        // A captured client may be waiting for its server to speak.
        if door == Door::Proxy {
            let _only_slower_without = outgate_sockets::accept_with_data(&listener);
        }
        let listener = TcpListener::from_std(listener)?;
        let via = if door == Door::Capture { Via::Transparent } else { Via::Connect };
        let accepting = tokio::spawn(async move {
            loop {
                let (socket, from) = self.gate.accept(&listener, via).await;
                match self.gate.seat(from, via) {
                    Ok(visitor) => {
                        tokio::spawn(Relay::after(Box::pin(door.enter(Arc::clone(&self), Arc::new(visitor), socket))));
                    }
                    Err(refusal) => {
                        let Ok(turn) = Arc::clone(&self.refusals).try_acquire_owned() else { continue };
                        tokio::spawn(async move {
                            Stream::from(socket).part_with(&problem::raw(&refusal)).await;
                            drop(turn);
                        });
                    }
                }
            }
        });
        Ok(accepting.abort_handle())
    }
}
