//! Overwrites known values with asterisks, byte for byte, so that every length around them stays true.

use std::sync::Arc;

use crate::{Hit, Needles, Sieve};

const MASK: u8 = b'*';

/// Its [`Sieve`] calls never fail.
#[derive(Clone)]
pub struct Scrubber {
    needles: Arc<Needles>,
    /// The stream from the first open match on, as it came.
    window: Vec<u8>,
    /// How much of the window a pause has let go.
    given: usize,
    /// How much of the window lies in a match that began before it.
    covered: usize,
    /// Where in the window the first likely match begins.
    likely: usize,
    has_masked: bool,
}

impl Scrubber {
    pub fn new(needles: Arc<Needles>) -> Self {
        Self { needles, window: Vec::new(), given: 0, covered: 0, likely: 0, has_masked: false }
    }

    /// Scrubs a text that is complete in itself, and says whether it held anything.
    pub fn scrub(needles: &Needles, text: &mut [u8]) -> bool {
        let found = needles.search(text, true).whole;
        found.iter().for_each(|(range, _)| mask(text, range.start, range.end));
        !found.is_empty()
    }

    /// Whether anything has been overwritten.
    pub fn has_masked(&self) -> bool {
        self.has_masked
    }

    fn advance(&mut self, last: bool) -> Vec<u8> {
        let found = self.needles.search(&self.window, last);
        let open = found.open.filter(|_| !last).unwrap_or(self.window.len());
        self.likely = found.likely.unwrap_or(self.window.len()).saturating_sub(open);
        let rest = self.window.split_off(open);
        let mut safe = std::mem::replace(&mut self.window, rest);
        mask(&mut safe, 0, self.covered);
        for (range, _) in found.whole {
            self.has_masked = true;
            if range.start < open {
                mask(&mut safe, range.start, range.end);
                self.covered = self.covered.max(range.end);
            } else {
                self.likely = self.likely.min(range.start - open);
            }
        }
        safe.drain(..self.given.min(open));
        (self.given, self.covered) = (self.given.saturating_sub(open), self.covered.saturating_sub(open));
        safe
    }
}

impl Sieve for Scrubber {
    fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, Hit> {
        self.window.extend_from_slice(piece);
        Ok(self.advance(false))
    }

    fn pause(&mut self) -> Vec<u8> {
        let mut safe = self.window.get(self.given..self.likely).unwrap_or_default().to_vec();
        mask(&mut safe, 0, self.covered.saturating_sub(self.given));
        self.given += safe.len();
        safe
    }

    fn finish(&mut self) -> Result<Vec<u8>, Hit> {
        Ok(self.advance(true))
    }

    fn held(&self) -> usize {
        self.window.len() - self.given
    }
}

fn mask(text: &mut [u8], start: usize, end: usize) {
    let end = end.min(text.len());
    text.get_mut(start..end).unwrap_or_default().fill(MASK);
}
