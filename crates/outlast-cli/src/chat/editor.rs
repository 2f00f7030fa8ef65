//! The line being typed, and those that were sent before it.

use std::time::Instant;

use terminput::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::{Input, InputRequest};

pub(super) enum Action {
    /// A line, and when its first key was pressed.
    Submit(String, Instant),
    CtrlC,
    Leave,
}

#[derive(Default)]
pub(super) struct Editor {
    input: Input,
    begun: Option<Instant>,
    first_key: Option<Instant>,
    /// The lines above the one that is shown, and those below it, nearest last.
    earlier: Vec<String>,
    later: Vec<String>,
}

impl Editor {
    /// The text on either side of the cursor.
    pub fn halves(&self) -> (&str, &str) {
        let text = self.input.value();
        text.split_at(text.char_indices().nth(self.input.cursor()).map_or(text.len(), |it| it.0))
    }

    /// Returns whether there was anything to clear.
    pub fn clear(&mut self) -> bool {
        self.begun = None;
        !self.input.value_and_reset().is_empty()
    }

    /// Puts `text` in front of whatever has been typed since. The line then counts as an old one.
    pub fn restore(&mut self, text: &str) {
        self.input = Input::new(format!("{text}{}", self.input.value()));
        self.begun = self.first_key;
    }

    pub fn take(&mut self, event: Event, at: Instant) -> Option<Action> {
        self.first_key.get_or_insert(at);
        let begun = *self.begun.get_or_insert(at);
        let action = match event {
            Event::Key(key) => self.press(key, begun),
            Event::Paste(text) => {
                let ((before, after), text) = (self.halves(), text.replace("\r\n", "\n"));
                let before = before.to_owned() + &text.replace('\r', "\n");
                let cursor = before.chars().count();
                self.input = Input::new(before + after).with_cursor(cursor);
                None
            }
            _ => None,
        };
        self.begun = Some(begun).filter(|_| !self.input.value().is_empty());
        action
    }

    fn press(&mut self, key: KeyEvent, begun: Instant) -> Option<Action> {
        use {InputRequest::*, KeyCode::*};
        let [ctrl, alt] =
            [KeyModifiers::CTRL, KeyModifiers::ALT].map(|it| key.modifiers.contains(it));
        let request = match (key.code, ctrl, alt) {
            (Enter, _, false) | (Char('j'), true, _) => {
                return Some(Action::Submit(self.submit(), begun));
            }
            (Char('c'), true, _) => return Some(Action::CtrlC),
            (Char('d'), true, _) if self.input.value().is_empty() => return Some(Action::Leave),
            (Up, ..) | (Char('p'), true, _) => {
                recall(&mut self.input, &mut self.earlier, &mut self.later);
                return None;
            }
            (Down, ..) | (Char('n'), true, _) => {
                recall(&mut self.input, &mut self.later, &mut self.earlier);
                return None;
            }
            (Enter, ..) => InsertChar('\n'),
            (Left, false, false) | (Char('b'), true, _) => GoToPrevChar,
            (Right, false, false) | (Char('f'), true, _) => GoToNextChar,
            (Left, ..) | (Char('b'), _, true) => GoToPrevWord,
            (Right, ..) | (Char('f'), _, true) => GoToNextWord,
            (Home, ..) | (Char('a'), true, _) => GoToStart,
            (End, ..) | (Char('e'), true, _) => GoToEnd,
            (Backspace, _, false) | (Char('h'), true, _) => DeletePrevChar,
            (Delete, ..) | (Char('d'), true, _) => DeleteNextChar,
            (Backspace, ..) | (Char('w'), true, _) => DeletePrevWord,
            (Char('d'), _, true) => DeleteNextWord,
            (Char('u'), true, _) => DeleteFromStart,
            (Char('k'), true, _) => DeleteTillEnd,
            (Char('y'), true, _) => Yank,
            (Char(c), false, false) => InsertChar(c),
            _ => return None,
        };
        self.input.handle(request);
        None
    }

    fn submit(&mut self) -> String {
        let line = self.input.value_and_reset();
        if !self.later.is_empty() {
            self.earlier.push(line.clone());
            self.earlier.extend(self.later.drain(..).skip(1).rev());
        }
        if !line.trim().is_empty() && self.earlier.last() != Some(&line) {
            self.earlier.push(line.clone());
        }
        line
    }
}

fn recall(input: &mut Input, from: &mut Vec<String>, to: &mut Vec<String>) {
    if let Some(line) = from.pop() {
        to.push(std::mem::replace(input, Input::new(line)).value_and_reset());
    }
}
