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
    /// How much of the window has been let go.
    given: usize,
    /// Where in the window the first likely match begins.
    likely: usize,
}

impl Scrubber {
    pub fn new(needles: Arc<Needles>) -> Self {
        Self { needles, window: Vec::new(), given: 0, likely: 0 }
    }

    /// Scrubs a text that is complete in itself, and says whether it held anything.
    pub fn scrub(needles: &Needles, text: &mut [u8]) -> bool {
        let found = needles.search(text, true).whole;
        found.iter().for_each(|(range, _)| mask(text, range.start, range.end));
        !found.is_empty()
    }

    fn advance(&mut self, last: bool) -> Vec<u8> {
        let found = self.needles.search(&self.window, last);
        let open = found.open.filter(|_| !last).unwrap_or(self.window.len());
        self.likely = found.likely.unwrap_or(self.window.len()).saturating_sub(open);
        let rest = self.window.split_off(open);
        let mut safe = std::mem::replace(&mut self.window, rest);
        let mut covered = 0;
        for (range, _) in found.whole {
            if range.start < open {
                mask(&mut safe, range.start, range.end);
                covered = covered.max(range.end);
            } else {
                self.likely = self.likely.min(range.start - open);
            }
        }
        safe.drain(..self.given.min(open));
        let given = self.given.saturating_sub(open);
        // Bytes that are overwritten whatever follows need not wait.
        self.given = given.max(covered.saturating_sub(open));
        safe.resize(safe.len() + self.given - given, MASK);
        safe
    }
}

impl Sieve for Scrubber {
    fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, Hit> {
        self.window.extend_from_slice(piece);
        Ok(self.advance(false))
    }

    fn pause(&mut self) -> Vec<u8> {
        let safe = self.window.get(self.given..self.likely).unwrap_or_default().to_vec();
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
