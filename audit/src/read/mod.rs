//! Reads logs as people have them: compressed, prefixed by a collector, mixed with other output, or cut short.
//! No input is held whole, and every line that is not an event is counted.

mod decode;

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufRead, Read};

use memchr::{memchr, memchr2, memmem};
use serde::{Deserialize, Serialize};

use crate::bounds::READ_LINE_BYTES;
use crate::chain::Link;
use crate::{Event, FORMAT_VERSION};

/// How every line that outgate writes begins.
const OPENING: &[u8] = b"{\"v\":";

/// An event, with the link that the next one must quote.
#[derive(Clone, Debug)]
pub struct Entry {
    pub event: Event,
    pub link: Link,
}

/// Why a line gave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// A diagnostic, or another program's output.
    Other,
    /// It begins as an event does, but is cut or malformed.
    Damaged,
    /// It is in a format that this version does not know.
    Newer,
}

/// Finds the event in one line, which is given without its line end.
pub fn parse_line(line: &[u8]) -> Result<Entry, Skip> {
    let line = line.trim_ascii_end();
    let json = memchr(b'{', line).and_then(|at| line.get(at..)).ok_or(Skip::Other)?;
    parse_json(json).or_else(|skip| match (skip, memmem::find(json, OPENING)) {
        (Skip::Other, Some(at)) => parse_json(json.get(at..).unwrap_or_default()),
        (Skip::Other, None) => unwrap(json),
        _ => Err(skip),
    })
}

fn parse_json(json: &[u8]) -> Result<Entry, Skip> {
    #[derive(Deserialize)]
    struct Version {
        v: u64,
    }
    // Text is checked once here, which is quicker than the parser's check of each string.
    match str::from_utf8(json).ok().and_then(|text| serde_json::from_str::<Event>(text).ok()) {
        Some(event) if event.v == FORMAT_VERSION => Ok(Entry { event, link: Link::to(json) }),
        None if !json.starts_with(OPENING) && !OPENING.starts_with(json) => Err(Skip::Other),
        _ if serde_json::from_slice(json).is_ok_and(|Version { v }| v > FORMAT_VERSION.into()) => Err(Skip::Newer),
        _ => Err(Skip::Damaged),
    }
}

/// Docker's and journald's JSON hold the line as a string.
fn unwrap(json: &[u8]) -> Result<Entry, Skip> {
    #[derive(Deserialize)]
    struct Wrapper<'a> {
        #[serde(alias = "MESSAGE", alias = "message", borrow)]
        log: Cow<'a, str>,
    }
    let Wrapper { log } = serde_json::from_slice(json).map_err(|_| Skip::Other)?;
    if log.starts_with('{') { parse_json(log.trim_ascii_end().as_bytes()) } else { Err(Skip::Other) }
}

/// The lines that gave no event. Blank ones are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub other: u64,
    pub damaged: u64,
    pub newer: u64,
}

impl Skipped {
    pub fn total(&self) -> u64 {
        self.other + self.damaged + self.newer
    }

    pub fn add(&mut self, more: Self) {
        *self = Self {
            other: self.other + more.other,
            damaged: self.damaged + more.damaged,
            newer: self.newer + more.newer,
        };
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [(self.other, "not events"), (self.damaged, "cut or damaged"), (self.newer, "in a newer format")];
        let parts: Vec<_> =
            kinds.iter().filter(|kind| kind.0 > 0).map(|(count, why)| format!("{count} {why}")).collect();
        write!(f, "skipped {} ({})", crate::text::counted(self.total(), "line"), parts.join(", "))
    }
}

/// The events of one file or stream.
pub struct Reader<'a> {
    input: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    /// containerd splits a long line, and marks all parts but the last.
    parts: Vec<u8>,
    pub skipped: Skipped,
}

impl<'a> Reader<'a> {
    /// Reads the first bytes, to tell gzip and UTF-16 from plain text.
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        Ok(Self { input: decode::text(input)?, line: Vec::new(), parts: Vec::new(), skipped: Skipped::default() })
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        while self.next_line()? {
            match container_part(&self.line) {
                Some((true, part)) if self.parts.len() <= READ_LINE_BYTES => {
                    self.parts.extend_from_slice(part);
                    continue;
                }
                Some((_, part)) if !self.parts.is_empty() => {
                    self.parts.extend_from_slice(part);
                    self.line = std::mem::take(&mut self.parts);
                }
                _ => {}
            }
            match parse_line(&self.line) {
                Ok(entry) => return Ok(Some(entry)),
                Err(_) if self.line.trim_ascii().is_empty() => {}
                Err(Skip::Other) => self.skipped.other += 1,
                Err(Skip::Damaged) => self.skipped.damaged += 1,
                Err(Skip::Newer) => self.skipped.newer += 1,
            }
        }
        self.skipped.damaged += u64::from(!std::mem::take(&mut self.parts).is_empty());
        Ok(None)
    }

    fn next_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        loop {
            let bytes = match self.input.fill_buf() {
                Ok(bytes) => bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                // A compressed file that was cut: what came before the cut is good.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.input = Box::new(io::empty());
                    self.skipped.damaged += 1;
                    return Ok(false);
                }
                Err(error) => return Err(error),
            };
            if bytes.is_empty() {
                return Ok(!self.line.is_empty());
            }
            let end = memchr2(b'\n', b'\r', bytes);
            let length = end.unwrap_or(bytes.len());
            self.line.extend_from_slice(bytes.get(..length.min(READ_LINE_BYTES - self.line.len())).unwrap_or_default());
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

/// The text of a container runtime's `TIME stdout P TEXT`, and whether more of the line follows.
fn container_part(line: &[u8]) -> Option<(bool, &[u8])> {
    line.first().filter(|byte| byte.is_ascii_digit())?;
    match line.get(memchr(b' ', line)?..)?.strip_prefix(b" stdout ")? {
        [tag @ (b'P' | b'F'), b' ', text @ ..] => Some((*tag == b'P', text)),
        _ => None,
    }
}
