//! Turns a stream into UTF-8 text, by its first bytes and never by its name.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

const BUFFER_BYTES: usize = 64 << 10;

pub(super) fn text<'a>(input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let (mut start, mut input) = peek(input)?;
    if start.starts_with(&[0x1f, 0x8b]) {
        (start, input) = peek(MultiGzDecoder::new(input))?;
    }
    let unread = |name| Err(io::Error::other(format!("it is compressed with {name}; unpack it into standard input")));
    let unit: fn([u8; 2]) -> u16 = match start.as_slice() {
        [0x28, 0xb5, 0x2f, 0xfd] => return unread("zstd"),
        [0xfd, b'7', b'z', b'X'] => return unread("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9'] => return unread("bzip2"),
        [b'P', b'K', 3, 4] => return unread("zip"),
        // What `>` writes in Windows PowerShell.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, input))),
    };
    Ok(Box::new(BufReader::new(Utf16 { input, unit, undecoded: Vec::new(), decoded: Cursor::default() })))
}

fn peek<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

struct Utf16<R> {
    input: R,
    unit: fn([u8; 2]) -> u16,
    undecoded: Vec<u8>,
    decoded: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            let mut more = [0; 4096];
            let count = self.input.read(&mut more)?;
            if count == 0 {
                return Ok(0);
            }
            self.undecoded.extend(more.iter().take(count));
            let mut units: Vec<u16> = self.undecoded.as_chunks().0.iter().copied().map(self.unit).collect();
            // The first half of a surrogate pair waits for the second.
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.undecoded.drain(..2 * units.len());
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(into)
    }
}
