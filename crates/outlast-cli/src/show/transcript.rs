//! A conversation's entries as lines, the same in `chat` and in `history`.

use anstyle::Style;
use outlast::session::{
    CallReport, CallStatus, Delivery, Entry, Event, Resolution, ToolPhase, TurnStatus,
};

use super::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARNING, approval, markdown};
use crate::terminal::harmless_json;

const MAX_INPUT_CHARS: usize = 100;
const MAX_RESULT_CHARS: usize = 160;

/// A call is shown when it ends, and only its start has its arguments, so this keeps them till then.
#[derive(Default)]
pub(crate) struct Transcript {
    running: Vec<CallReport>,
}

impl Transcript {
    /// The calls that have yet to end.
    pub fn running(&self) -> &[CallReport] {
        &self.running
    }

    pub fn lines(&mut self, entry: &Entry) -> Vec<Line> {
        match entry {
            Entry::User { text, delivery, attachments, .. } => {
                let marker = if *delivery == Delivery::Steer { "↳ " } else { "› " };
                let mut lines = vec![Line::default()];
                lines.extend(Line::block(&Line::new(ACCENT, marker), BOLD, text));
                let names = attachments.iter().map(|file| format!("  Attached: {}", file.name));
                lines.extend(names.map(|name| Line::new(DIM, &name)));
                lines
            }
            Entry::Assistant { text, status, .. } => {
                self.running.clear();
                match status {
                    TurnStatus::Failed => note(BAD, "Failed", text),
                    _ => said(text),
                }
            }
            Entry::Event(event) => self.event(event),
        }
    }

    fn event(&mut self, event: &Event) -> Vec<Line> {
        match event {
            Event::Activity { message, .. } => said(message),
            Event::Partial { message, .. } => said(&format!("{message} …")),
            Event::Tools { phase: ToolPhase::Started, calls, .. } => {
                self.running.extend_from_slice(calls);
                Vec::new()
            }
            Event::Tools { calls, .. } => calls.iter().flat_map(|it| self.finished(it)).collect(),
            Event::Interrupt { reason, .. } => {
                self.running.clear();
                note(WARNING, "Interrupted", reason)
            }
            Event::Stop { reason, .. } => note(WARNING, "Stopped", reason),
            Event::ApprovalRequest(request) => approval(request, None),
            Event::Approval { decision: Resolution::Approved, question, .. } => {
                note(GOOD, "Approved", question)
            }
            Event::Approval { question, reason, .. } => {
                note(BAD, "Rejected", reason.as_ref().unwrap_or(question))
            }
            Event::ApprovalCancelled { reason, .. } => note(WARNING, "Approval withdrawn", reason),
            Event::Refused { reason, .. } => note(BAD, "Message refused", reason),
            Event::Handoff { tool, .. } => note(DIM, "Handed over", tool),
            Event::Continued { reason, .. } => note(DIM, "Carried on", reason),
            Event::Delivery(delivered) => note(DIM, "Delivered by", &delivered.source),
            _ => Vec::new(),
        }
    }

    fn finished(&mut self, report: &CallReport) -> Vec<Line> {
        let (style, mark) = match report.status {
            Some(CallStatus::Pending) => return Vec::new(),
            Some(CallStatus::Succeeded) => (GOOD, "✓"),
            Some(CallStatus::Cancelled) => (WARNING, "○"),
            Some(CallStatus::Failed) | None => (BAD, "✗"),
        };
        let started = self.running.extract_if(.., |it| it.id == report.id).last();
        let error = report.error.as_ref().map(|it| format!("{}: {}", it.code, it.message));
        let result = error
            .as_ref()
            .or(report.output.as_ref())
            .map(|result| Line::spaces(2).hanging().and(DIM, &brief(result, MAX_RESULT_CHARS)));
        [call(style, mark, started.as_ref().unwrap_or(report))].into_iter().chain(result).collect()
    }
}

pub(crate) fn call(style: Style, mark: &str, call: &CallReport) -> Line {
    let line = Line::new(style, mark).and(PLAIN, " ").hanging().and(BOLD, &call.name);
    let Some(input) = &call.input else { return line };
    line.and(DIM, " ").and(DIM, &brief(&harmless_json(&input.to_string()), MAX_INPUT_CHARS))
}

pub(crate) fn reasoning(text: &str) -> Vec<Line> {
    Line::block(&Line::new(DIM, "∴ "), DIM.italic(), text.trim())
}

fn said(text: &str) -> Vec<Line> {
    [vec![Line::default()], markdown(text)].concat()
}

fn note(style: Style, what: &str, detail: &str) -> Vec<Line> {
    Line::block(&Line::new(style, "• "), style, &format!("{what}: {detail}"))
}

fn brief(text: &str, max_chars: usize) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
