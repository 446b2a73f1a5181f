//! Finds runs of a kind of byte a block at a time. Given a test with no branch, the compiler does it with vectors.

use std::ops::Range;

pub(crate) const BLOCK: usize = 64;

/// Where the next run of `least` such bytes begins, from `at` on. Past half a block, it may be a shorter one.
#[inline]
pub(crate) fn next_run(
    text: &[u8],
    mut at: usize,
    least: usize,
    is_wanted: impl Fn(u8) -> bool + Copy,
) -> Option<usize> {
    // Blocks overlap, so that this much of a run always lies within one.
    let shown = least.clamp(1, BLOCK / 2);
    loop {
        let (mut starts, mut known) = (marks(text.get(at..).filter(|rest| rest.len() >= shown)?, is_wanted), 1);
        while known < shown {
            let step = known.min(shown - known);
            (starts, known) = (starts & starts >> step, known + step);
        }
        if starts != 0 {
            return Some(at + starts.trailing_zeros() as usize);
        }
        at += BLOCK + 1 - shown;
    }
}

/// The next run of ASCII from `at` on that could be `least` bytes long.
pub(crate) fn next_ascii(text: &[u8], at: usize, least: usize) -> Option<Range<usize>> {
    let is_ascii = |byte: u8| byte.is_ascii();
    let start = match least.checked_sub(size_of::<u64>()) {
        None => next_run(text, at, least, is_ascii)?,
        // So long a run covers one of these words.
        Some(slack) => {
            let mut word = at;
            while u64::from_ne_bytes(*text.get(word..)?.first_chunk()?) & 0x8080_8080_8080_8080 != 0 {
                word += slack + 1;
            }
            word - text.get(at..word)?.iter().rev().take_while(|byte| byte.is_ascii()).count()
        }
    };
    Some(start..start + run(text.get(start..)?, is_ascii))
}

/// The number of such bytes that `text` begins with.
#[inline]
pub(crate) fn run(text: &[u8], is_wanted: impl Fn(u8) -> bool + Copy) -> usize {
    let is_full = |block: &&[u8; BLOCK]| block.iter().fold(true, |all, &byte| all & is_wanted(byte));
    let full = BLOCK * text.as_chunks().0.iter().take_while(is_full).count();
    full + marks(text.split_at(full).1, is_wanted).trailing_ones() as usize
}

/// A bit for each such byte in the first block of `text`.
#[inline]
fn marks(text: &[u8], is_wanted: impl Fn(u8) -> bool) -> u64 {
    let mut marks = [0; BLOCK];
    match text.first_chunk::<BLOCK>() {
        Some(block) => marks.iter_mut().zip(block).for_each(|(mark, &byte)| *mark = is_wanted(byte).into()),
        None => marks.iter_mut().zip(text).for_each(|(mark, &byte)| *mark = is_wanted(byte).into()),
    }
    gather(&marks)
}

/// A bit for each mark, which is 0 or 1.
#[inline]
pub(crate) fn gather(marks: &[u8; BLOCK]) -> u64 {
    // The multiplication moves the low bits of eight bytes to the top one.
    let byte = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    marks.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | byte(eight))
}
