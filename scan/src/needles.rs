//! Known values, found in any of their usual spellings: raw, base64 or hex; the same again over base64, as an echo of
//! Basic authentication is; each in any letter case, with any bytes escaped, and wrapped over lines.
//!
//! The search is written here because a library's automaton would hold the values in memory that is never wiped.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use zeroize::Zeroizing;

use crate::bounds::{SECRET_BYTES, SLIGHT_BYTES};
use crate::escape::{self, Unit};

/// The text is sampled in groups of four bytes. One of them lies within the first `SAMPLED` bytes of any match.
const GROUP: usize = 4;
const SAMPLED: usize = 2 * GROUP - 1;
/// A match that the end of the text cuts off before a whole group can be read begins within this many bytes of it.
const TAIL: usize = 48;

type Wiped = Zeroizing<Vec<u8>>;

pub struct Needles {
    /// Each spelling, with the place of its value among those given.
    spellings: Vec<(Wiped, usize)>,
    /// One bit for the hash of each group that begins in the first four bytes of a spelling.
    filter: Zeroizing<Vec<u64>>,
    /// Those groups, sorted: the hash, the spelling, and the group's offset in it.
    groups: Zeroizing<Vec<(u16, usize, usize)>>,
}

/// What a text holds.
#[derive(Default)]
pub(crate) struct Found {
    /// Each match, with the place of its value.
    pub(crate) whole: Vec<(Range<usize>, usize)>,
    /// Where the first match that more text could complete begins.
    pub(crate) open: Option<usize>,
    /// The same, among those that are more than slight.
    pub(crate) likely: Option<usize>,
}

enum Comparison {
    Differs,
    /// It matches, over this many bytes of text.
    Whole(usize),
    /// The text ends after this many bytes of the spelling.
    Open(usize),
}

impl Needles {
    /// Values shorter than a [`Secret`](crate::Secret) may be are never found.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut spellings: Vec<(Wiped, usize)> = Vec::new();
        for (place, value) in values.into_iter().enumerate() {
            for spelling in spellings_of(value) {
                if spelling.len() >= *SECRET_BYTES.start() && !spellings.iter().any(|(known, _)| *known == spelling) {
                    spellings.push((spelling, place));
                }
            }
        }
        let mut filter = Zeroizing::new(vec![0; 1 << 10]);
        let mut groups = Zeroizing::new(Vec::with_capacity(GROUP * spellings.len()));
        for (index, (spelling, _)) in spellings.iter().enumerate() {
            for (offset, group) in spelling.array_windows().take(GROUP).enumerate() {
                let hash = hash(*group);
                filter.get_mut(usize::from(hash >> 6)).into_iter().for_each(|word| *word |= 1 << (hash & 63));
                groups.push((hash, index, offset));
            }
        }
        groups.sort_unstable();
        Self { spellings, filter, groups }
    }

    /// The most bytes that a match takes up when every byte of a plain value is escaped, or none of an encoded one.
    pub fn reach(&self) -> usize {
        3 * self.spellings.iter().map(|(spelling, _)| spelling.len()).max().unwrap_or(0)
    }

    /// The place of a value that `text` holds. If there are several, it is the one given first.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        self.search(text, true).whole.iter().map(|&(_, place)| place).min()
    }

    /// `last` says that no text follows, so that there is no need to look for open matches.
    pub(crate) fn search(&self, text: &[u8], last: bool) -> Found {
        let mut found = Found::default();
        if self.spellings.is_empty() {
            return found;
        }
        for (index, group) in text.as_chunks::<GROUP>().0.iter().enumerate() {
            let hash = hash(*group);
            if self.may_hold(hash) {
                self.try_groups(hash, text, |offset| (index * GROUP).checked_sub(offset), &mut found);
            }
        }
        let mut plain_from = 0;
        for at in memchr::memchr3_iter(b'%', b'\\', b'&', text) {
            if text.get(at..).is_some_and(|rest| matches!(escape::read(rest), Unit::Byte(_, 2..))) {
                self.search_before(text, at.saturating_sub(SAMPLED - 1).max(plain_from)..at, &mut found);
                plain_from = at + 1;
            }
        }
        for at in memchr::memchr_iter(b'\n', text) {
            let at = at - usize::from(text.get(at.wrapping_sub(1)) == Some(&b'\r'));
            self.search_before(text, at.saturating_sub(SAMPLED - 1)..at, &mut found);
        }
        for (start, &byte) in text.iter().enumerate().skip(text.len().saturating_sub(TAIL)).filter(|_| !last) {
            for (index, (spelling, _)) in self.spellings.iter().enumerate() {
                if escape::leads(byte) || spelling.first().is_some_and(|&first| fold(first) == fold(byte)) {
                    self.try_at(index, text, start, &mut found);
                }
            }
        }
        found
    }

    /// Finds the matches that sampling misses, as they begin in the `plain` bytes before an escape or a line break.
    fn search_before(&self, text: &[u8], plain: Range<usize>, found: &mut Found) {
        let mut rest = text.get(plain.end..).unwrap_or_default();
        let mut broken = 0;
        let unescaped = std::iter::from_fn(|| {
            loop {
                let Unit::Byte(byte, length) = escape::read(rest) else { return None };
                rest = rest.get(length..)?;
                if !matches!(byte, b'\r' | b'\n') {
                    return Some(byte);
                }
                broken += 1;
                if broken > 2 {
                    return None;
                }
            }
        });
        let (mut group, mut count) = (0u32, 0);
        for byte in text.get(plain.clone()).unwrap_or_default().iter().copied().chain(unescaped.take(GROUP)) {
            (group, count) = (group >> 8 | u32::from(fold(byte)) << 24, count + 1);
            if count >= GROUP && self.may_hold(mix(group)) {
                self.try_groups(mix(group), text, |offset| (offset == 0).then(|| plain.start + count - GROUP), found);
            }
        }
    }

    fn may_hold(&self, hash: u16) -> bool {
        self.filter.get(usize::from(hash >> 6)).is_some_and(|word| word >> (hash & 63) & 1 == 1)
    }

    #[cold]
    fn try_groups(&self, hash: u16, text: &[u8], start: impl Fn(usize) -> Option<usize>, found: &mut Found) {
        let from = self.groups.partition_point(|group| group.0 < hash);
        for &(_, index, offset) in self.groups.iter().skip(from).take_while(|group| group.0 == hash) {
            if let Some(start) = start(offset) {
                self.try_at(index, text, start, found);
            }
        }
    }

    fn try_at(&self, index: usize, text: &[u8], start: usize, found: &mut Found) {
        let (Some((spelling, place)), Some(text)) = (self.spellings.get(index), text.get(start..)) else { return };
        let earliest = |known: &mut Option<usize>| *known = Some(known.map_or(start, |known| known.min(start)));
        // A value may hold what looks like an escape, so it is also compared as it stands.
        let as_it_stands = |text: &[u8]| text.first().map_or(Unit::Short, |&byte| Unit::Byte(byte, 1));
        for comparison in [compare(spelling, text, as_it_stands), compare(spelling, text, escape::read)] {
            match comparison {
                Comparison::Differs => {}
                Comparison::Whole(length) => found.whole.push((start..start + length, *place)),
                Comparison::Open(matched) => {
                    earliest(&mut found.open);
                    if matched > SLIGHT_BYTES {
                        earliest(&mut found.likely);
                    }
                }
            }
        }
    }
}

fn compare(spelling: &[u8], text: &[u8], read: impl Fn(&[u8]) -> Unit) -> Comparison {
    let mut at = 0;
    for (matched, &wanted) in spelling.iter().enumerate() {
        // One line break may come between two bytes. An empty line, as ends a server-sent event, ends the match.
        let mut breaks: &[u8] = if matched == 0 { b"" } else { b"\r\n" };
        loop {
            let Some(Unit::Byte(byte, length)) = text.get(at..).map(&read) else { return Comparison::Open(matched) };
            at += length;
            if fold(byte) == fold(wanted) {
                break;
            }
            let Some(used) = breaks.iter().position(|&allowed| allowed == byte) else { return Comparison::Differs };
            breaks = breaks.get(used + 1..).unwrap_or_default();
        }
    }
    Comparison::Whole(at)
}

fn spellings_of(value: &[u8]) -> Vec<Wiped> {
    let mut sent = vec![Wiped::new(value.to_vec()), escape::percent_encoded(value)];
    sent.extend(in_base64(value));
    let mut all = sent.clone();
    for spelling in &sent {
        let mut hex = Wiped::new(Vec::with_capacity(2 * spelling.len()));
        hex.extend(spelling.iter().flat_map(|&byte| escape::hex_digits(byte)));
        all.extend(in_base64(spelling).into_iter().chain([hex]));
    }
    all
}

/// The digits that depend on the value alone, for each of the three places that it can have in a longer text.
fn in_base64(value: &[u8]) -> [Wiped; 3] {
    [0usize, 1, 2].map(|before| {
        let padded = Wiped::new([&vec![0; before], value].concat());
        let digits = Zeroizing::new(STANDARD_NO_PAD.encode(&padded));
        Wiped::new(digits.as_bytes().get((8 * before).div_ceil(6)..8 * padded.len() / 6).unwrap_or_default().to_vec())
    })
}

fn hash(group: [u8; GROUP]) -> u16 {
    mix(u32::from_le_bytes(group.map(fold)))
}

fn mix(folded: u32) -> u16 {
    (folded.wrapping_mul(0x9e37_79b1) >> 16) as u16
}

/// Makes equal what differs only by case, by base64's alphabet, or by a form's spelling of a space.
#[expect(clippy::indexing_slicing, reason = "a byte indexes a table of 256")]
fn fold(byte: u8) -> u8 {
    static FOLDED: [u8; 256] = {
        let (mut table, mut byte) = ([0; 256], 0);
        while byte < 256 {
            table[byte] = match byte as u8 {
                b'-' | b' ' => b'+',
                b'_' => b'/',
                other => other.to_ascii_lowercase(),
            };
            byte += 1;
        }
        table
    };
    FOLDED[usize::from(byte)]
}
