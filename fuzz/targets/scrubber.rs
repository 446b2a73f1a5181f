//! A value is overwritten wherever it stands and however the stream is cut, and nothing else changes.
//! The input is three bytes of settings, and then lines: the value, what stands before it, and what follows.
#![no_main]

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use outgate_scan::{Needles, Scrubber, Secret, Sieve};

fn spelt(value: &[u8], style: u8) -> Vec<u8> {
    let each = |spell: fn(&u8) -> String| value.iter().map(spell).collect::<String>().into_bytes();
    match style % 5 {
        0 => value.to_vec(),
        1 => each(|byte| format!("%{byte:02X}")),
        2 => each(|byte| format!("\\u{byte:04x}")),
        3 => each(|byte| format!("{byte:02x}")),
        // The last digit may depend on what follows the value.
        _ => STANDARD_NO_PAD.encode(value).as_bytes()[..value.len() * 8 / 6].to_vec(),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [style, first_cut, second_cut, lines @ ..] = input else { return };
    let [value, before, after] = lines.splitn(3, |&byte| byte == b'\n').collect::<Vec<_>>()[..] else { return };
    let Some(secret) = Secret::new(value).ok().filter(|_| value.len() <= 64) else { return };
    let (needles, planted) = (Arc::new(Needles::new([secret.expose()])), spelt(secret.expose(), *style));
    let text = [before, &planted, after].concat();

    let mut whole = text.clone();
    assert!(Scrubber::scrub(&needles, &mut whole));
    assert!(whole[before.len()..][..planted.len()].iter().all(|&byte| byte == b'*'), "{}", whole.escape_ascii());
    assert!(whole.iter().zip(&text).all(|(out, sent)| out == sent || *out == b'*'));

    let (mut scrubber, mut streamed, mut rest) = (Scrubber::new(needles), Vec::new(), &text[..]);
    for cut in [first_cut, second_cut].into_iter().cycle() {
        let Some(piece) = rest.split_off(..rest.len().min(usize::from(*cut) + 1)).filter(|it| !it.is_empty()) else {
            break;
        };
        streamed.extend(scrubber.push(piece).unwrap());
        assert_eq!(streamed.len() + scrubber.held() + rest.len(), text.len());
    }
    streamed.extend(scrubber.finish().unwrap());
    // A short line is let go at its end, so of a value that is wrapped after it only the rest is overwritten.
    let last_line = text.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(0, |end| end + 1);
    assert_eq!(streamed[last_line..].escape_ascii().to_string(), whole[last_line..].escape_ascii().to_string());
    assert!(streamed.iter().zip(&whole).zip(&text).all(|((out, scrubbed), sent)| out == scrubbed || out == sent));
    assert!(streamed[before.len()..][..planted.len()].iter().all(|&byte| byte == b'*'), "{}", streamed.escape_ascii());
});
