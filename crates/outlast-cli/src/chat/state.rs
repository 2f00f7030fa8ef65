//! The chat's decisions. Keys, events and replies go in; requests and things to show come out.

use std::time::Instant;

use futures::channel::mpsc::UnboundedSender;
use outlast::{Approval, Error, Result, live::Event};

use super::{
    editor::{Action, Editor},
    keyboard::Typed,
    question::{Question, Reading},
    requests::{Reply, Request},
    screen::Frame,
    view::View,
};
use crate::{
    exit::Exit,
    show::{self, ACCENT, BAD, DIM, Line, PLAIN, WARNING},
};

pub(super) struct Chat {
    pub view: View,
    pub question: Option<Question>,
    /// Set once it is time to leave.
    pub exit: Option<Exit>,
    /// Whether the stream has caught up, so that it is known whether a turn is running.
    pub is_ready: bool,
    /// Whether someone is at the keys. Lines from a pipe answer no approval.
    is_attended: bool,
    editor: Editor,
    requests: UnboundedSender<Request>,
}

impl Chat {
    pub fn new(requests: UnboundedSender<Request>, is_attended: bool) -> Self {
        let (view, editor) = Default::default();
        Self { view, question: None, exit: None, is_ready: false, is_attended, editor, requests }
    }

    /// Lines from a pipe wait for the answer to the last, so that they are not steers.
    pub fn takes_input(&self) -> bool {
        self.is_attended || self.is_ready && !self.view.is_busy()
    }

    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::Entry { entry, settles } => self.view.add_entry(&entry.entry, settles),
            Event::Delta(delta) => self.view.add_delta(delta),
            Event::Reset | Event::Gap => self.view.withdraw_draft(),
            Event::Ready => {
                if std::mem::replace(&mut self.is_ready, true) {
                    self.view.note(DIM, "Reconnected.");
                }
                self.request(Request::ListApprovals);
            }
            Event::Changed { .. } => self.request(Request::ListApprovals),
            _ => {}
        }
    }

    pub fn on_typed(&mut self, typed: Typed) {
        let action = match typed {
            Typed::Key(key, at) => self.editor.take(key, at),
            Typed::Line(line) => return self.say(line.trim()),
        };
        match action {
            Some(Action::Submit(line, begun)) => self.submit(line.trim(), begun),
            Some(Action::CtrlC) => self.on_ctrl_c(),
            Some(Action::Leave) => self.exit = Some(Exit::Done),
            None => {}
        }
    }

    pub fn on_reply(&mut self, reply: Reply) -> Result<()> {
        match reply {
            Reply::Done => {}
            Reply::Note(note) => self.view.note(DIM, note),
            Reply::Approvals(waiting) => self.on_approvals(&waiting),
            Reply::Failed(_, error) if !self.is_attended => return Err(error),
            Reply::Failed(request, error) => self.on_failure(request, &error),
        }
        Ok(())
    }

    pub fn frame(&self) -> Frame {
        let prompt = match &self.question {
            Some(question) if question.is_open(Instant::now()) => {
                Line::new(WARNING.bold(), "Approve?").and(DIM, " y, or n and a reason")
            }
            _ => Line::default(),
        };
        let mut above = self.view.unsettled();
        above.extend(Some(prompt).filter(|prompt| prompt.width() > 0));
        let (before, after) = self.editor.halves();
        let typed = |text: &str| Line::new(PLAIN, &text.replace('\n', "↵"));
        Frame { above, before: Line::new(ACCENT, "› ").join(typed(before)), after: typed(after) }
    }

    fn submit(&mut self, line: &str, begun: Instant) {
        match self.question.as_mut().map(|question| question.read(line, begun)) {
            Some(Reading::Answer(resolve)) => self.request(Request::Decide(resolve)),
            Some(Reading::TypedAhead) => self
                .view
                .note(WARNING, "That was typed before the question was asked, so it was not used."),
            Some(Reading::Message) | None => self.say(line),
        }
    }

    fn say(&mut self, text: &str) {
        if !text.is_empty() {
            self.view.sent.push(text.to_owned());
            self.request(Request::Say(text.to_owned()));
        }
    }

    fn on_ctrl_c(&mut self) {
        if !self.view.is_busy() {
            self.exit = (!self.editor.clear()).then_some(Exit::Done);
        } else if std::mem::replace(&mut self.view.is_interrupted, true) {
            self.exit = Some(Exit::Done);
        } else {
            self.request(Request::Interrupt);
        }
    }

    fn on_approvals(&mut self, waiting: &[(Approval, Option<String>)]) {
        self.question.take_if(|asked| waiting.iter().all(|(it, _)| it.id != asked.approval_id));
        let (None, [(approval, asker), ..]) = (&self.question, waiting) else {
            return;
        };
        self.view.settled.push(Line::default());
        self.view.settled.extend(show::approval(approval, asker.as_deref()));
        self.question = Some(Question::new(approval.id.clone()));
        if !self.is_attended {
            self.view.note(PLAIN, &show::how_to_decide(approval));
            self.exit = Some(Exit::Waiting);
        }
    }

    fn on_failure(&mut self, request: Request, error: &Error) {
        self.view.note(BAD, &format!("error: {error}"));
        match request {
            Request::Say(text) => {
                self.view.forget_sent(&text);
                self.view.is_interrupted &= self.view.is_busy();
                self.editor.restore(&text);
            }
            Request::Interrupt => self.view.is_interrupted = false,
            Request::Decide(_) => {
                self.question = None;
                self.request(Request::ListApprovals);
            }
            Request::ListApprovals => {}
        }
    }

    fn request(&self, request: Request) {
        // The other end lives as long as the chat does.
        let _ = self.requests.unbounded_send(request);
    }
}
