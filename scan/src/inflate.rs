//! Undoes a content coding a step at a time, so that a small input never becomes a large allocation.

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;
use flate2::{Decompress, FlushDecompress, Status};

/// About what one step puts out.
const STEP_BYTES: usize = 32 << 10;

/// The other registered codings, and unregistered ones that servers implement.
const OTHER_CODINGS: [&str; 19] = [
    "aes128gcm",
    "aesgcm",
    "br",
    "brotli",
    "bzip2",
    "compress",
    "dcb",
    "dcz",
    "deflate",
    "exi",
    "gzip",
    "lz4",
    "lzma",
    "pack200-gzip",
    "sdch",
    "snappy",
    "xz",
    "zlib",
    "zstd",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Identity,
    Gzip,
    Deflate,
    /// One that we cannot undo, or several on top of each other.
    Unreadable,
}

pub struct Inflater {
    decoder: Decoder,
    has_begun: bool,
}

enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    /// It is made at the first byte, which tells whether a zlib header is there. The flag says that the stream ended.
    Deflate(Option<Decompress>, bool),
}

impl Coding {
    /// From the values of `Content-Encoding`. Servers also put labels such as `UTF-8` there, which change nothing.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let names = values.into_iter().flat_map(|value| value.split(|&byte| byte == b','));
        names.fold(Self::Identity, |so_far, name| {
            let name = name.split(|&byte| byte == b';').next().unwrap_or(name).trim_ascii().to_ascii_lowercase();
            match (so_far, name.strip_prefix(b"x-").unwrap_or(&name)) {
                (Self::Identity, b"gzip") => Self::Gzip,
                (Self::Identity, b"deflate") => Self::Deflate,
                (_, name) if OTHER_CODINGS.iter().any(|coding| coding.as_bytes() == name) => Self::Unreadable,
                _ => so_far,
            }
        })
    }

    /// None where there is nothing to undo, or no way to.
    pub fn inflater(self) -> Option<Inflater> {
        let decoder = match self {
            Self::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            Self::Deflate => Decoder::Deflate(None, false),
            Self::Identity | Self::Unreadable => return None,
        };
        Some(Inflater { decoder, has_begun: false })
    }
}

impl Inflater {
    /// Takes some of `input`. Gives how much that was, and all that can be decoded from it.
    pub fn step(&mut self, input: &[u8]) -> io::Result<(usize, Vec<u8>)> {
        let Some(first) = input.first() else { return Ok((0, Vec::new())) };
        self.has_begun = true;
        let (taken, output) = match &mut self.decoder {
            Decoder::Gzip(decoder) => {
                let taken = decoder.write(input)?;
                decoder.flush()?;
                (taken, std::mem::take(decoder.get_mut()))
            }
            Decoder::Deflate(_, true) => (0, Vec::new()),
            Decoder::Deflate(decoder, has_ended) => {
                let decoder = decoder.get_or_insert_with(|| Decompress::new(first & 0x0f == 8));
                let (before, mut input, mut output) = (decoder.total_in(), input, Vec::new());
                while output.len() == output.capacity() && !*has_ended {
                    output.reserve(STEP_BYTES);
                    let status = decoder.decompress_vec(input, &mut output, FlushDecompress::None)?;
                    (*has_ended, input) = (status == Status::StreamEnd, &[]);
                }
                ((decoder.total_in() - before) as usize, output)
            }
        };
        if taken == 0 && output.is_empty() {
            return Err(io::Error::other("there are bytes after the end of the compressed stream"));
        }
        Ok((taken, output))
    }

    /// Fails if the stream was cut short or damaged. An empty body is neither.
    pub fn finish(&mut self) -> io::Result<()> {
        match &mut self.decoder {
            _ if !self.has_begun => Ok(()),
            Decoder::Gzip(decoder) => decoder.try_finish(),
            Decoder::Deflate(_, true) => Ok(()),
            Decoder::Deflate(_, false) => Err(io::Error::other("the compressed stream ends early")),
        }
    }
}
