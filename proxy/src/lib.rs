//! The ways in over TCP: CONNECT, HTTP, SOCKS5 and captured connections.
