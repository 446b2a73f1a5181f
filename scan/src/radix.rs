//! Decodes every run of base64 or hex digits in a text, without knowing where in a run the encoding begins.
//!
//! A run is decoded once. Beginning at a later digit gives the same bits shifted, which is much cheaper to compute.

use crate::bounds::WRAPPED_LINE_BYTES;

const NO_DIGIT: u8 = 0xff;
/// Zero digits between runs. They decode to NUL bytes, which end a word.
const GAP: [u8; 4] = [0; 4];

pub(crate) struct Radix {
    bits: usize,
    values: [u8; 256],
}

pub(crate) static BASE64: Radix = Radix::new(
    6,
    [
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
    ],
);
pub(crate) static HEX: Radix = Radix::new(4, [b"0123456789abcdef", b"0123456789ABCDEF"]);

/// Room to decode in.
#[derive(Clone, Default)]
pub(crate) struct Scratch {
    digits: Vec<u8>,
    bytes: Vec<u8>,
}

#[expect(clippy::indexing_slicing, reason = "a byte indexes a table of 256, and the alphabets are constants")]
impl Radix {
    const fn new(bits: usize, [usual, other]: [&[u8]; 2]) -> Self {
        let (mut values, mut digit) = ([NO_DIGIT; 256], 0);
        while digit < usual.len() {
            values[usual[digit] as usize] = digit as u8;
            values[other[digit] as usize] = digit as u8;
            digit += 1;
        }
        Self { bits, values }
    }

    fn value(&self, byte: u8) -> u8 {
        self.values[usize::from(byte)]
    }
}

impl Radix {
    /// Shows `look` each way to read the runs that stand for `least` bytes or more, until it finds something.
    /// A reading begins and ends with a gap, except where a run touches that end of the text.
    pub(crate) fn readings<T>(
        &self,
        text: &[u8],
        least: usize,
        Scratch { digits, bytes }: &mut Scratch,
        mut look: impl FnMut(&[u8]) -> Option<T>,
    ) -> Option<T> {
        self.collect(text, (8 * least).div_ceil(self.bits), digits);
        if digits.is_empty() {
            return None;
        }
        let length = digits.len() * self.bits / 8;
        digits.extend(GAP);
        bytes.clear();
        if self.bits == 4 {
            bytes.extend(digits.as_chunks().0.iter().map(|[high, low]| high << 4 | low));
        } else {
            bytes.resize(digits.len() / 4 * 3, 0);
            for (three, [a, b, c, d]) in bytes.as_chunks_mut().0.iter_mut().zip(digits.as_chunks().0) {
                *three = [a << 2 | b >> 4, b << 4 | c >> 2, c << 6 | d];
            }
        }
        let shifts: &[u32] = if self.bits == 4 { &[4] } else { &[2, 4, 6] };
        look(bytes.get(..length)?).or_else(|| {
            shifts.iter().find_map(|&shift| {
                digits.clear();
                let pairs = bytes.iter().zip(bytes.get(1..)?);
                digits.extend(pairs.map(|(high, low)| high << shift | low >> (8 - shift)));
                look(digits.get(..length)?)
            })
        })
    }

    fn collect(&self, text: &[u8], least: usize, digits: &mut Vec<u8>) {
        digits.clear();
        let mut at = 0;
        // Looking at a run's far end first passes over most of a text that has none.
        while let Some(candidate) = text.get(at..at + least) {
            if let Some(other) = candidate.iter().rposition(|&byte| self.value(byte) == NO_DIGIT) {
                at += other + 1;
                continue;
            }
            if digits.is_empty() && at > 0 {
                digits.extend(GAP);
            }
            loop {
                let rest = text.get(at..).unwrap_or_default();
                let (line, after) = rest.split_at(self.run(rest));
                digits.extend(line.iter().map(|&byte| self.value(byte)));
                at += line.len();
                // The text may begin in the middle of a line.
                let is_wrapped = line.len() >= WRAPPED_LINE_BYTES || at == line.len();
                match after {
                    [b'\n', ..] if is_wrapped => at += 1,
                    [b'\r', b'\n', ..] if is_wrapped => at += 2,
                    [] | [b'\r'] => return,
                    _ => break,
                }
            }
            digits.extend(GAP);
        }
    }

    /// The number of digits that `text` begins with.
    fn run(&self, text: &[u8]) -> usize {
        let all_digits = |eight: &&[u8; 8]| eight.iter().fold(0, |all, &byte| all | self.value(byte)) != NO_DIGIT;
        let whole = 8 * text.as_chunks().0.iter().take_while(all_digits).count();
        whole + text.iter().skip(whole).take_while(|&&byte| self.value(byte) != NO_DIGIT).count()
    }
}

/// The length of the unfinished word that `text` ends in: digits, escapes, and the breaks between wrapped lines.
pub(crate) fn last_word(text: &[u8]) -> usize {
    let in_word = |&&byte: &&u8| BASE64.value(byte) != NO_DIGIT || b"%\\&#;.~".contains(&byte);
    let line = |text: &[u8]| text.iter().rev().take_while(in_word).count();
    let mut rest = text.split_at(text.len() - line(text)).0;
    while let [before @ .., b'\r', b'\n'] | [before @ .., b'\n' | b'\r'] = rest {
        match line(before) {
            length if length >= WRAPPED_LINE_BYTES => rest = before.split_at(before.len() - length).0,
            _ => break,
        }
    }
    text.len() - rest.len()
}
