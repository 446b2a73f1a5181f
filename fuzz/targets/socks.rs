//! A SOCKS5 request takes exactly its own bytes, is never read early, and leads where those bytes say.
#![no_main]

use std::net::IpAddr;

use outgate_policy::Host;
use outgate_proxy::socks::{Request, request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // RFC 1928, section 4.
    let length = match bytes {
        [_, _, _, 1, ..] => 10,
        [_, _, _, 4, ..] => 22,
        [_, _, _, 3, name, ..] => 7 + usize::from(*name),
        [_, _, _, 3] => 7,
        _ => 4,
    };
    let mut rest = bytes;
    let Some(parsed) = request(&mut rest) else { return assert!(bytes.len() < length) };
    assert_eq!(rest, &bytes[length..]);
    assert_eq!(request(&mut &bytes[..length - 1]), None);
    let is_connect = matches!(bytes, [5, 1, _, 1 | 3 | 4, ..]);
    assert_eq!(matches!(parsed, Request::Unsupported(_)), !is_connect);
    let Request::Connect(target) = parsed else { return };
    let (address, port) = bytes[4..length].split_last_chunk().unwrap();
    let host = match bytes[3] {
        1 => Host::Ip(<[u8; 4]>::try_from(address).unwrap().into()),
        4 => Host::Ip(IpAddr::from(<[u8; 16]>::try_from(address).unwrap()).to_canonical()),
        _ => Host::parse(str::from_utf8(&address[1..]).unwrap()).unwrap(),
    };
    assert_eq!((target.host, target.port), (host, u16::from_be_bytes(*port)));
    assert_ne!(target.port, 0);
});
