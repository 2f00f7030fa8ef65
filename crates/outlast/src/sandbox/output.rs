//! What a command prints, in bounded memory.

use std::{collections::VecDeque, fmt};

/// How much is kept of each end of a stream. With the note between them, it is under a million bytes.
const KEPT_BYTES: usize = 499_900;

/// What a command has printed so far.
#[derive(Default)]
#[non_exhaustive]
pub struct Printed {
    /// Its standard output.
    pub stdout: Capture,
    /// Its standard error.
    pub stderr: Capture,
}

/// One stream. Of a long one it keeps the start, and the end, where errors usually are.
#[derive(Default)]
pub struct Capture {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Capture {
    /// Adds to it.
    pub fn push(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        self.left_out += self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES)).len();
    }
}

impl fmt::Display for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = match self.left_out {
            0 => String::new(),
            bytes => format!("\n[{bytes} bytes were left out]\n"),
        };
        let (older, newer) = self.end.as_slices();
        f.write_str(&String::from_utf8_lossy(&[&self.start, gap.as_bytes(), older, newer].concat()))
    }
}
