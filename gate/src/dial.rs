//! The only place that opens a connection to the outside. It takes addresses, never a name.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::bounds::{DIAL_STAGGER, DIAL_TOTAL};
use crate::refusal::{Failure, Fault};

/// Connects to whichever address answers first, giving each a head start on the next.
pub(crate) async fn race(addresses: &[IpAddr], port: u16) -> Result<(TcpStream, IpAddr), Failure> {
    let attempt = |address| connect(SocketAddr::new(address, port));
    let winner = async {
        match *addresses {
            [only] => attempt(only).await.map(|stream| (stream, only)),
            _ => Box::pin(staggered(addresses, attempt)).await,
        }
    };
    match timeout(DIAL_TOTAL, winner).await {
        Ok(outcome) => outcome.map_err(|error| Failure::of_dial(&error)),
        Err(_) => Err(Fault::ConnectionTimeout.because("no address answered in time")),
    }
}

async fn staggered<T, F: Future<Output = io::Result<T>>>(
    addresses: &[IpAddr],
    attempt: impl Fn(IpAddr) -> F,
) -> io::Result<(T, IpAddr)> {
    let (mut waiting, mut running) = (addresses.iter().copied(), FuturesUnordered::new());
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            let attempt = attempt(address);
            running.push(async move { attempt.await.map(|stream| (stream, address)) });
        }
        let stagger = pin!(sleep(DIAL_STAGGER));
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(Ok(winner)) => return Ok(winner),
                Some(Err(error)) => drop(first_error.get_or_insert(error)),
                None => return Err(first_error.unwrap_or_else(|| io::ErrorKind::HostUnreachable.into())),
            },
            () = stagger, if waiting.len() > 0 => {}
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "this is the dialer")]
async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses() -> [IpAddr; 2] {
        ["2001:db8::1".parse().unwrap(), "192.0.2.1".parse().unwrap()]
    }

    #[tokio::test]
    async fn a_silent_address_does_not_hold_up_the_next() {
        let attempt = |address: IpAddr| async move {
            if address.is_ipv6() {
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        assert_eq!(staggered(&addresses(), attempt).await.unwrap().1, addresses()[1]);
    }

    #[tokio::test]
    async fn when_all_fail_the_first_error_is_reported() {
        let attempt = |address: IpAddr| async move { Err::<(), _>(io::Error::other(address.to_string())) };
        assert_eq!(staggered(&addresses(), attempt).await.unwrap_err().to_string(), "2001:db8::1");
    }
}
