//! The bundle as Java wants it: a PKCS #12 file of trusted certificates. It holds no secret, so it has no encryption
//! and no MAC, and opens with any password.

use rustls::pki_types::CertificateDer;
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

const DATA: &[u64] = &[1, 2, 840, 113_549, 1, 7, 1];
const CERTIFICATE_BAG: &[u64] = &[1, 2, 840, 113_549, 1, 12, 10, 1, 3];
const X509: &[u64] = &[1, 2, 840, 113_549, 1, 9, 22, 1];
const FRIENDLY_NAME: &[u64] = &[1, 2, 840, 113_549, 1, 9, 20];
/// Java trusts only the certificates that carry this attribute.
const JAVA_TRUSTED_FOR: &[u64] = &[2, 16, 840, 1, 113_894, 746_875, 1, 1];
const ANY_USAGE: &[u64] = &[2, 5, 29, 37, 0];

pub(super) fn encode(certificates: &[&CertificateDer]) -> Vec<u8> {
    let bags = yasna::construct_der(|writer| {
        writer.write_sequence(|bags| {
            for (number, certificate) in certificates.iter().enumerate() {
                bag(bags.next(), &format!("root-{number}"), certificate);
            }
        });
    });
    let contents = yasna::construct_der(|writer| writer.write_sequence(|contents| typed(contents.next(), DATA, &bags)));
    yasna::construct_der(|writer| {
        writer.write_sequence(|file| {
            file.next().write_u8(3);
            typed(file.next(), DATA, &contents);
        });
    })
}

fn bag(writer: DERWriter, name: &str, certificate: &[u8]) {
    writer.write_sequence(|bag| {
        oid(bag.next(), CERTIFICATE_BAG);
        bag.next().write_tagged(Tag::context(0), |value| typed(value, X509, certificate));
        bag.next().write_set_of(|attributes| {
            attribute(attributes.next(), FRIENDLY_NAME, |value| value.write_bmp_string(name));
            attribute(attributes.next(), JAVA_TRUSTED_FOR, |value| oid(value, ANY_USAGE));
        });
    });
}

fn typed(writer: DERWriter, kind: &[u64], bytes: &[u8]) {
    writer.write_sequence(|pair| {
        oid(pair.next(), kind);
        pair.next().write_tagged(Tag::context(0), |value| value.write_bytes(bytes));
    });
}

fn attribute(writer: DERWriter, kind: &[u64], value: impl FnOnce(DERWriter)) {
    writer.write_sequence(|pair| {
        oid(pair.next(), kind);
        pair.next().write_set_of(|values| value(values.next()));
    });
}

fn oid(writer: DERWriter, arcs: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(arcs));
}
