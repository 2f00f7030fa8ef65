//! Printing text that a model, a tool or another user wrote.

use std::io::{self, ErrorKind, Write};

use outlast::Result;

pub(crate) fn say(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", harmless(text)) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// A terminal obeys control characters: they can rewrite the screen or set the clipboard.
fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
