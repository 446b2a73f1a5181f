//! Turns a file's bytes into text, however an editor or shell saved them.

use crate::bounds::MAX_FILE_BYTES;

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and ends every line with a line feed.
///
/// The error names the cause and the fix.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err("the file is UTF-32; save it as UTF-8".into()),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = 1 + bytes.iter().take(error.utf8_error().valid_up_to()).filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not valid UTF-8; save the file as UTF-8")
        })?,
    };
    // A parser may take NUL for the end, and so drop the deny rules after it.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(format!("line {} holds a NUL byte; is this a text file?", 1 + before.matches('\n').count()));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| "the file is not valid UTF-16; save it as UTF-8".into())
}
