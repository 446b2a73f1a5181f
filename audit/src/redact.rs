//! What may be written of a request. A header's value is withheld unless its name is known to be harmless.

use std::collections::BTreeMap;

use crate::bounds::{HEADER_BYTES, HEADER_COUNT, TEXT_BYTES};

const HARMLESS: [&str; 8] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
    "upgrade",
    "user-agent",
];

/// The `headers` field for a denied request. Names are lower-case; `withheld` is the manifest's `redact_headers`.
pub fn redact_headers<'a>(
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    withheld: &[String],
) -> BTreeMap<String, String> {
    headers
        .take(HEADER_COUNT)
        .map(|(name, value)| {
            let shown = HARMLESS.contains(&name) && !withheld.iter().any(|other| other == name);
            let value = if shown { String::from_utf8_lossy(value) } else { "[redacted]".into() };
            (clip(name, HEADER_BYTES), clip(&value, HEADER_BYTES))
        })
        .collect()
}

/// Text that a client chose, cut to the length that an event may hold.
pub fn clipped(text: &str) -> String {
    clip(text, TEXT_BYTES)
}

fn clip(text: &str, most: usize) -> String {
    match text.get(..text.floor_char_boundary(most)) {
        Some(start) if start.len() < text.len() => format!("{start}…"),
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_values_are_kept() {
        let sent = [("authorization", &b"secret"[..]), ("accept", b"*/*"), ("user-agent", b"secret")];
        let written = redact_headers(sent.into_iter(), &["user-agent".to_owned()]);
        assert_eq!(written["authorization"], "[redacted]");
        assert_eq!(written["user-agent"], "[redacted]");
        assert_eq!(written["accept"], "*/*");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(clip("aéé", 4), "aé…");
        assert_eq!(clip("aé", 3), "aé");
    }
}
