//! How things look: from answers, entries and approvals to styled lines. Nothing here prints.

mod approval;
mod line;
mod markdown;
mod table;
mod transcript;

use anstyle::{AnsiColor, Style};

pub(crate) use self::{
    approval::{approval, how_to_decide},
    line::Line,
    markdown::markdown,
    table::table,
    transcript::{Transcript, call, reasoning},
};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = PLAIN.bold();
pub(crate) const DIM: Style = PLAIN.dimmed();
pub(crate) const ACCENT: Style = AnsiColor::Cyan.on_default();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();

/// Such as "1 agent" or "2 agents".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
