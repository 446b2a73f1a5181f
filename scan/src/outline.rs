//! What a stream keeps back for known values. The sender sees how much that is, so it never depends on whether the
//! bytes agree with a value: only on the values' rough length, and on which of three alphabets they are written in.

use crate::bounds::{MATCH_BYTES, SLIGHT_BYTES, SLIGHT_WORD_BYTES};
use crate::radix;

/// All that may be learnt of some values without guessing one whole.
#[derive(Clone, Copy)]
pub(crate) struct Outline {
    alphabet: Alphabet,
    /// Room for a value with every byte escaped, or encoded twice over. Zero if there are no values.
    pub(crate) reach: usize,
    /// So much of a value's beginning is not worth stalling a stream for.
    slight: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alphabet {
    Token,
    Visible,
    Line,
}

impl Outline {
    pub(crate) fn of(values: &[&[u8]]) -> Self {
        let narrowest =
            |&byte| [Alphabet::Token, Alphabet::Visible].into_iter().find(|it| it.has(byte)).unwrap_or(Alphabet::Line);
        let lengths = || values.iter().map(|value| value.len());
        Self {
            alphabet: values.iter().copied().flatten().map(narrowest).max().unwrap_or(Alphabet::Token),
            reach: lengths().max().map_or(0, |longest| (8 * longest).next_power_of_two().max(MATCH_BYTES)),
            slight: (lengths().min().unwrap_or(0) / 4).clamp(SLIGHT_BYTES, SLIGHT_WORD_BYTES),
        }
    }

    /// Whether a spelling of a value could have this byte.
    pub(crate) fn has(self, byte: u8) -> bool {
        self.alphabet.has(byte)
    }

    /// How many of the last bytes of `text` could be the beginning of some value with this outline.
    pub(crate) fn unfinished(self, text: &[u8]) -> usize {
        radix::last_run(text.split_at(text.len().saturating_sub(self.reach)).1, |byte| self.has(byte))
    }

    /// Whether such bytes are let go when the sender pauses after `text`.
    pub(crate) fn may_rest(self, text: &[u8]) -> bool {
        self.unfinished(text) <= self.slight || text.ends_with(b"\n")
    }
}

impl Alphabet {
    fn has(self, byte: u8) -> bool {
        match self {
            Self::Token => radix::is_in_word(byte) || matches!(byte, b'=' | b':'),
            Self::Visible => byte.is_ascii_graphic(),
            Self::Line => !matches!(byte, b'\r' | b'\n'),
        }
    }
}
