//! `probe`: the sidecar's start-up probe. The image has no other program, and the kubelet cannot reach a pod's loopback.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;

use anyhow::ensure;
use outgate_kube::bounds::STEP;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(value_name = "IP:PORT")]
    admin: SocketAddr,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        // In a pod this runs as the one user whose packets may leave.
        ensure!(self.admin.ip().is_loopback(), "only a loopback address can be probed");
        match status(self.admin) {
            Ok(line) if line.ends_with(b" 200") => return Ok(ExitCode::SUCCESS),
            Ok(line) => eprintln!("outgate: not ready: {}", line.escape_ascii()),
            Err(error) => eprintln!("outgate: not ready: {error}"),
        }
        Ok(ExitCode::from(crate::NO))
    }
}

fn status(admin: SocketAddr) -> io::Result<[u8; 12]> {
    #[expect(clippy::disallowed_methods, reason = "this is a client of our own admin port")]
    let mut connection = TcpStream::connect_timeout(&admin, STEP)?;
    connection.set_read_timeout(Some(STEP))?;
    connection.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let mut line = *b"HTTP/1.0 000";
    connection.read_exact(&mut line).map(|()| line)
}
