//! What first bytes are taken for does not depend on how they arrive, and a server name is the one that rustls reads.
#![no_main]

use outgate_proxy::hello::{Hello, read};
use rustls::pki_types::DnsName;
use rustls::server::Acceptor;

/// `None` if rustls takes it for no ClientHello.
fn name_for_rustls(mut bytes: &[u8]) -> Option<Option<String>> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some(accepted.client_hello().server_name().map(str::to_owned));
        }
    }
    None
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = read(bytes);
    for end in (0..bytes.len()).filter(|end| *end < 24 || end % 37 == 0 || end + 1 == bytes.len()) {
        let early = read(&bytes[..end]);
        assert!(early.is_none() || early == whole, "{early:?} after {end} bytes, and then {whole:?}");
    }
    match (whole, name_for_rustls(bytes)) {
        (Some(Hello::Tls { server_name }), Some(theirs)) => {
            // rustls treats an address in the name's place as no name.
            let ours = server_name.filter(|name| DnsName::try_from(name.as_str()).is_ok());
            // It drops a final dot at once, and we do when the name is judged.
            let judged = |name: String| name.strip_suffix('.').unwrap_or(&name).to_ascii_lowercase();
            assert_eq!(ours.map(judged), theirs.map(judged));
        }
        (Some(Hello::Http1 | Hello::Http2), Some(_)) => panic!("a ClientHello was taken for HTTP"),
        _ => {}
    }
});
