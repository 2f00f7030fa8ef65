//! What a command prints, in bounded memory.

use std::{collections::VecDeque, fmt};

/// How much is kept of each end of a stream. With the note between them, it is under a million bytes.
const KEPT_BYTES: usize = 499_900;
const HALF: char = char::REPLACEMENT_CHARACTER;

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
        let (older, newer) = self.end.as_slices();
        if self.left_out == 0 {
            return f.write_str(&String::from_utf8_lossy(&[&self.start, older, newer].concat()));
        }
        // The gap may fall inside a character, at either edge.
        let end = [older, newer].concat();
        let (start, end) = (String::from_utf8_lossy(&self.start), String::from_utf8_lossy(&end));
        let (start, end) = (start.trim_end_matches(HALF), end.trim_start_matches(HALF));
        write!(f, "{start}\n[{} bytes were left out]\n{end}", self.left_out)
    }
}
