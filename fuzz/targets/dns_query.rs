//! Our reader of DNS queries and hickory's agree: on what we accept, and on what hickory would send.
#![no_main]

use hickory_proto::op::{Message, MessageType, OpCode};
use hickory_proto::rr::DNSClass;
use outgate_dns::{Query, Unusable};

fn is_plain(message: &Message) -> bool {
    (message.metadata.message_type, message.metadata.op_code) == (MessageType::Query, OpCode::Query)
        && matches!(&message.queries[..], [query] if query.query_class == DNSClass::IN)
        && message.all_sections().next().is_none()
        && message.signature.is_none()
        && message.edns.as_ref().is_none_or(|edns| edns.version() == 0)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match (Query::parse(bytes), Message::from_vec(bytes)) {
        (Ok(ours), Ok(theirs)) => {
            assert!(is_plain(&theirs), "{theirs:?}");
            let asked = &theirs.queries[0];
            assert_eq!((ours.id, ours.record_type), (theirs.metadata.id, asked.query_type.into()));
            assert!(ours.labels().eq(asked.name.iter()));
            assert_eq!(ours.edns.map(|size| size.max(512)), theirs.edns.as_ref().map(|edns| edns.max_payload()));
            if let Some(name) = ours.name() {
                let lower = asked.name.to_lowercase();
                assert!(name.as_str().split('.').map(str::as_bytes).eq(lower.iter()));
            }
        }
        // We skip EDNS options unread, and hickory does not.
        (Ok(ours), Err(error)) => assert!(ours.edns.is_some(), "{error}"),
        (Err(Unusable::Ignored), _) => assert!(bytes.len() < 12 || bytes[2] >= 0x80),
        (Err(Unusable::Rejected(_, code)), theirs) => {
            assert_ne!(code, 0);
            if let Some(clean) = theirs.ok().filter(is_plain).and_then(|message| message.to_vec().ok()) {
                assert!(Query::parse(&clean).is_ok(), "{clean:?}");
            }
        }
    }
});
