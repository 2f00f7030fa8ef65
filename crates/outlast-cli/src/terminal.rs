//! Printing text that a model, a tool or another user wrote.

use std::io::{self, ErrorKind, IsTerminal, Write};

use outlast::{Result, variable};
use serde::Serialize;

use crate::show::Line;

/// A reader that has left, as `head` does, is no error.
pub(crate) fn say(text: &str) -> Result<()> {
    write(&(harmless(text) + "\n")).map(drop)
}

pub(crate) fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Returns whether anyone still reads.
pub(crate) fn print(lines: &[Line]) -> Result<bool> {
    let page = Page::of_stdout();
    write(&String::from_iter(page.paint(lines).map(|row| row + "\n")))
}

/// One value on one line. Returns whether anyone still reads.
pub(crate) fn print_json(value: &impl Serialize) -> Result<bool> {
    write(&(harmless_json(&serde_json::to_string(value)?) + "\n"))
}

/// For what is harmless already. Returns whether anyone still reads.
pub(crate) fn write(output: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// What stdout can show.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub columns: usize,
    pub rows: usize,
    pub has_styles: bool,
}

impl Page {
    pub fn of_stdout() -> Self {
        let (columns, rows) = if is_screen() { size() } else { (usize::MAX, usize::MAX) };
        Self { columns, rows, has_styles: is_screen() && variable("NO_COLOR").is_none() }
    }

    /// Verbatim lines are left for the terminal to wrap, so that they can be copied whole.
    pub fn paint(self, lines: &[Line]) -> impl Iterator<Item = String> {
        let width = move |line: &Line| if line.is_verbatim() { usize::MAX } else { self.columns };
        let rows = lines.iter().flat_map(move |line| line.rows(width(line)));
        rows.map(move |row| row.paint(self.has_styles))
    }
}

/// Whether stdout is a terminal that knows escape sequences.
pub(crate) fn is_screen() -> bool {
    cfg!(unix) && io::stdout().is_terminal() && variable("TERM").is_none_or(|term| term != "dumb")
}

fn size() -> (usize, usize) {
    #[cfg(unix)]
    if let Ok(size) = rustix::termios::tcgetwinsize(io::stdout())
        && size.ws_col.min(size.ws_row) > 0
    {
        return (size.ws_col.into(), size.ws_row.into());
    }
    (80, 24)
}

/// Each character is judged alone, so it does not matter where a text was split.
pub(crate) fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(is_obeyed, "\u{fffd}")
}

/// The same JSON value, with nothing in it that is obeyed or cannot be seen.
pub(crate) fn harmless_json(json: &str) -> String {
    let mut escaped = String::new();
    for c in json.chars() {
        if is_obeyed(c) || is_invisible(c) {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// These can rewrite the screen, set the clipboard, or show a line in another order.
fn is_obeyed(c: char) -> bool {
    c.is_control() && c != '\n' && c != '\t'
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn is_invisible(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || unicode_width::UnicodeWidthChar::width(c) == Some(0))
}
