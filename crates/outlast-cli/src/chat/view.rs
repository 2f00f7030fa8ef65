//! What the chat shows of the agent's stream.

use std::time::Instant;

use anstyle::Style;
use outlast::{
    live::{Delta, Part},
    session::{Answer, Entry, Event},
};

use crate::show::{self, ACCENT, DIM, Line, PLAIN, Transcript};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

#[derive(Default)]
pub(super) struct View {
    /// For good, and yet to be printed.
    pub settled: Vec<Line>,
    /// Messages that no turn has taken yet.
    pub sent: Vec<String>,
    /// Ctrl-C has been pressed since the last turn ended.
    pub is_interrupted: bool,
    turn: Option<Turn>,
    transcript: Transcript,
    draft: Draft,
}

struct Turn {
    since: Instant,
    doing: String,
}

#[derive(Default)]
struct Draft {
    reasoning: String,
    text: String,
    /// The tool whose arguments are being written.
    calling: Option<String>,
}

impl View {
    pub fn is_busy(&self) -> bool {
        self.turn.is_some() || !self.sent.is_empty()
    }

    pub fn note(&mut self, style: Style, text: &str) {
        self.settled.extend(Line::block(&Line::default(), style, text));
    }

    pub fn add_delta(&mut self, delta: Delta) {
        match delta.part {
            Part::Text => self.draft.text += &delta.text,
            Part::Reasoning => self.draft.reasoning += &delta.text,
            Part::Arguments { name, .. } => self.draft.calling = Some(name),
            _ => {}
        }
    }

    pub fn withdraw_draft(&mut self) {
        if !std::mem::take(&mut self.draft).text.trim().is_empty() {
            self.note(DIM, "(An unfinished reply was withdrawn.)");
        }
    }

    pub fn add_entry(&mut self, entry: &Entry, settles: bool) {
        if settles {
            self.settled.extend(show::reasoning(&std::mem::take(&mut self.draft).reasoning));
        }
        match entry {
            Entry::User { text, .. } => {
                self.forget_sent(text);
                self.turn();
            }
            // Its text is not kept, but messages are taken in order.
            Entry::Event(Event::Refused { .. }) => drop(self.sent.drain(..self.sent.len().min(1))),
            Entry::Event(Event::Progress { message, .. }) => self.turn().doing.clone_from(message),
            Entry::Event(Event::Tools { .. }) => self.turn().doing = "Working".into(),
            // The chat asks only about those that still wait.
            Entry::Event(Event::ApprovalRequest(_)) => return,
            _ if Answer::of(entry).is_some() => (self.turn, self.is_interrupted) = (None, false),
            _ => {}
        }
        self.settled.extend(self.transcript.lines(entry));
    }

    pub fn forget_sent(&mut self, text: &str) {
        if let Some(index) = self.sent.iter().position(|sent| sent == text) {
            self.sent.remove(index);
        }
    }

    /// All that may yet change.
    pub fn unsettled(&self) -> Vec<Line> {
        let mut lines = show::reasoning(&self.draft.reasoning);
        if !self.draft.text.is_empty() {
            lines.push(Line::default());
            lines.extend(show::markdown(&self.draft.text));
        }
        lines.extend(self.transcript.running().iter().map(|call| show::call(ACCENT, "…", call)));
        lines.extend(self.sent.iter().map(|text| Line::new(DIM, "… ").hanging().and(DIM, text)));
        lines.push(Line::default());
        lines.extend(self.turn.as_ref().map(|turn| self.status(turn)));
        lines
    }

    fn status(&self, turn: &Turn) -> Line {
        let elapsed = turn.since.elapsed();
        let spinner = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        let (doing, keys) = match &self.draft.calling {
            _ if self.is_interrupted => ("Interrupting".into(), "Ctrl-C again leaves"),
            Some(tool) => (format!("Calling {tool}"), "type to steer, Ctrl-C interrupts"),
            None => (turn.doing.clone(), "type to steer, Ctrl-C interrupts"),
        };
        let hint = format!(" · {}s · {keys}", elapsed.as_secs());
        Line::new(ACCENT, spinner).and(PLAIN, " ").and(PLAIN, &doing).and(DIM, &hint)
    }

    fn turn(&mut self) -> &mut Turn {
        self.turn.get_or_insert_with(|| Turn { since: Instant::now(), doing: "Working".into() })
    }
}
