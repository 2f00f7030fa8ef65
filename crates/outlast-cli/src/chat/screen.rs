//! The terminal in two parts. What is settled scrolls away as in any program. Below it is a frame
//! that is painted over and over: the draft, the running tools and the prompt.
//!
//! The frame is never taller than the terminal, so all of it can always be taken back.

use outlast::Result;

use super::keyboard::RawMode;
use crate::{
    show::{Line, PLAIN},
    terminal::{self, Page},
};

const ERASE_BELOW: &str = "\x1b[J";
/// The terminal shows what is between these at once, with no flicker.
const UPDATE: (&str, &str) = ("\x1b[?2026h", "\x1b[?2026l");
/// A row that the terminal finds wider than we do is then cut short, and the count of rows holds.
const NO_WRAP: (&str, &str) = ("\x1b[?7l", "\x1b[?7h");
const MARK_PASTES: (&str, &str) = ("\x1b[?2004h", "\x1b[?2004l");

/// The lines above the prompt, and the prompt on either side of the cursor.
#[derive(Default)]
pub(super) struct Frame {
    pub above: Vec<Line>,
    pub before: Line,
    pub after: Line,
}

pub(super) struct Screen {
    _raw: RawMode,
    painted: String,
    /// The widths of the frame's rows above the cursor.
    above: Vec<usize>,
}

impl Screen {
    pub fn open() -> Result<Self> {
        let screen = Self { _raw: RawMode::enter()?, painted: String::new(), above: Vec::new() };
        terminal::write(MARK_PASTES.0)?;
        Ok(screen)
    }

    /// Adds `settled` for good, and puts `frame` in the place of the last.
    pub fn draw(&mut self, settled: &[Line], frame: Frame) -> Result<bool> {
        let page = Page::of_stdout();
        let (rows, (row, column)) = lay_out(frame, page);
        let text = Vec::from_iter(rows.iter().map(|row| row.paint(page.has_styles))).join("\n");
        let painted = format!("{text}{}\x1b[{}G", up(rows.len() - 1 - row), column + 1);
        if settled.is_empty() && painted == self.painted {
            return Ok(true);
        }
        // A terminal that has been made narrower has wrapped those rows.
        let top = up(self.above.iter().map(|width| width.div_ceil(page.columns).max(1)).sum());
        let settled = String::from_iter(page.paint(settled).map(|row| row + "\n"));
        let (start, end) = ([UPDATE.0, &top, "\r", ERASE_BELOW], [NO_WRAP.1, UPDATE.1]);
        let output = [&*start.concat(), &settled, NO_WRAP.0, &painted, &end.concat()].concat();
        (self.painted, self.above) = (painted, rows[..row].iter().map(Line::width).collect());
        terminal::write(&output)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.draw(&[], Frame::default()).and(terminal::write(MARK_PASTES.1));
    }
}

/// The rows that fit, and the row and column of the cursor among them.
fn lay_out(Frame { above, before, after }: Frame, page: Page) -> (Vec<Line>, (usize, usize)) {
    let latest = &above[above.len().saturating_sub(page.rows)..];
    let mut rows = Vec::from_iter(latest.iter().flat_map(|line| line.rows(page.columns)));
    // The space stands for the cursor, which may be alone on a new row.
    let to_cursor = before.clone().and(PLAIN, " ").verbatim().rows(page.columns);
    let row = rows.len() + to_cursor.len() - 1;
    let column = to_cursor.last().map_or(0, |last| last.width().saturating_sub(1));
    rows.extend(before.join(after).verbatim().rows(page.columns));
    rows.resize(rows.len().clamp(row + 1, row + 1 + page.rows / 2), Line::default());
    let hidden = rows.len().saturating_sub(page.rows - 1).min(row);
    (rows.split_off(hidden), (row - hidden, column))
}

fn up(rows: usize) -> String {
    if rows == 0 { String::new() } else { format!("\x1b[{rows}A") }
}
