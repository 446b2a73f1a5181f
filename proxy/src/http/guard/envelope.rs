//! Finds where gRPC's messages end. A peer waits for a whole message before it answers, so none is kept back in part.

/// A flag byte and a length of four.
const HEAD_BYTES: u8 = 5;

#[derive(Default)]
pub(super) struct Envelopes {
    head_read: u8,
    /// The length so far while the head is read, and then what is left of the message.
    left: u32,
}

impl Envelopes {
    /// How many of `bytes` belong to the current message, and whether it ends with them.
    pub(super) fn take(&mut self, bytes: &[u8]) -> (usize, bool) {
        let mut taken = 0;
        for &byte in bytes.iter().take((HEAD_BYTES - self.head_read).into()) {
            // The flag is shifted out again by the length.
            (self.left, self.head_read, taken) = (self.left << 8 | u32::from(byte), self.head_read + 1, taken + 1);
        }
        if self.head_read < HEAD_BYTES {
            return (taken, false);
        }
        let body = (bytes.len() - taken).min(self.left as usize);
        self.left -= body as u32;
        if self.left == 0 {
            self.head_read = 0;
        }
        (taken + body, self.left == 0)
    }
}
