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
use crate::groups::{GROUP, Groups, fold};

/// The text is sampled in groups of four bytes. One of them lies within the first `SAMPLED` bytes of any match.
const SAMPLED: usize = 2 * GROUP - 1;
/// A match that the end of the text cuts off before a whole group can be read begins within this many bytes of it.
const TAIL: usize = 48;

type Wiped = Zeroizing<Vec<u8>>;

pub struct Needles {
    /// Each spelling, with the place of its value among those given. They are sorted by their initials.
    spellings: Vec<(Wiped, usize)>,
    /// The groups that begin in the first four bytes of a spelling.
    groups: Groups,
    /// Whether any spelling has this byte, once folded.
    alphabet: Wiped,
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
        spellings.sort_by_key(initial);
        let mut alphabet = Wiped::new(vec![0; 256]);
        for &byte in spellings.iter().flat_map(|(spelling, _)| spelling.iter()) {
            alphabet.get_mut(usize::from(fold(byte))).into_iter().for_each(|is_used| *is_used = 1);
        }
        Self { groups: Groups::new(spellings.iter().map(|(spelling, _)| &spelling[..])), alphabet, spellings }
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
        for (index, &group) in text.as_chunks::<GROUP>().0.iter().enumerate() {
            if self.groups.may_hold(group) {
                self.try_groups(group, text, |offset| (index * GROUP).checked_sub(offset), &mut found);
            }
        }
        let mut plain_from = 0;
        escape::each_suspect(text, |at| {
            let (byte, length) = match text.get(at..).map(escape::read) {
                Some(Unit::Byte(byte, length)) => (byte, length),
                _ => return,
            };
            let is_break = matches!(byte, b'\r' | b'\n');
            if length == 1 && !is_break {
                return;
            }
            // A match may begin with an escape, but not with a line break.
            let needed = if is_break { text.get(at.wrapping_sub(1)) } else { Some(&byte) };
            if needed.is_some_and(|&byte| self.alphabet.get(usize::from(fold(byte))) == Some(&1)) {
                self.search_before(text, at.saturating_sub(SAMPLED - 1).max(plain_from)..at, &mut found);
            }
            plain_from = at + 1;
        });
        if !last {
            self.search_tail(text, &mut found);
        }
        found
    }

    /// Finds the open matches that are still too short for sampling.
    fn search_tail(&self, text: &[u8], found: &mut Found) {
        for (start, &byte) in text.iter().enumerate().skip(text.len().saturating_sub(TAIL)) {
            let escaped = match text.get(start..).map(escape::read) {
                Some(Unit::Byte(escaped, length)) => (length > 1).then_some(escaped),
                _ => {
                    found.open = Some(found.open.map_or(start, |open| open.min(start)));
                    None
                }
            };
            for first in std::iter::once(byte).chain(escaped).map(fold) {
                let [from, to] =
                    [u8::lt, u8::le].map(|is| self.spellings.partition_point(|it| is(&initial(it), &first)));
                (from..to).for_each(|index| self.try_at(index, text, start, found));
            }
        }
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
        let mut add = |byte: u8| {
            (group, count) = (group >> 8 | u32::from(byte) << 24, count + 1);
            if count >= GROUP && self.groups.may_hold(group.to_le_bytes()) {
                let start = plain.start + count - GROUP;
                self.try_groups(group.to_le_bytes(), text, |offset| (offset == 0).then_some(start), found);
            }
        };
        text.get(plain.clone()).unwrap_or_default().iter().copied().for_each(&mut add);
        unescaped.take(GROUP).for_each(add);
    }

    #[cold]
    fn try_groups(&self, group: [u8; GROUP], text: &[u8], start: impl Fn(usize) -> Option<usize>, found: &mut Found) {
        for (index, offset) in self.groups.places(group) {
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
        let differs_at_once =
            |(&wanted, &byte): (&u8, &u8)| !escape::leads(byte) && byte >= b' ' && fold(wanted) != fold(byte);
        if !text.first().is_some_and(|&byte| escape::leads(byte))
            && spelling.get(1).zip(text.get(1)).is_some_and(differs_at_once)
        {
            return;
        }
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

fn initial((spelling, _): &(Wiped, usize)) -> u8 {
    spelling.first().copied().map_or(0, fold)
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
