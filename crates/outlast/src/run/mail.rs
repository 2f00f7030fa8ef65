//! Taking in messages, decisions and interrupts. A message is logged only once the hooks have seen it.

use std::collections::VecDeque;

use futures::FutureExt;
use outlast_engine::{Error, Result, Task};

use super::{Event, Halt, Host, Mail, Turn};
use crate::{
    Steer, Verdict,
    hooks::consult,
    log::{Input, Record},
    session::Delivery,
};

#[derive(Default)]
pub(super) struct Unscreened {
    records: VecDeque<Record>,
    /// The hooks, at work on the first of them.
    screening: Option<Task<()>>,
    /// Why the last message was turned away, if it was.
    refusal: Option<Error>,
}

impl Unscreened {
    pub fn is_pending(&self) -> bool {
        self.screening.is_some()
    }
}

impl<H: Host> Turn<H> {
    pub fn open(&mut self, mail: Mail) {
        mail.decisions.into_iter().for_each(|(id, decision)| self.decide(id, decision));
        self.unscreened.records.extend(mail.messages);
        self.screen();
        if let Some(reason) = mail.interrupt {
            self.halt(Halt::Interrupted(reason));
        }
    }

    /// Logs what waits, up to the first message that a hook must see.
    fn screen(&mut self) {
        while !self.unscreened.is_pending()
            && let Some(record) = self.unscreened.records.pop_front()
        {
            match record {
                Record::Message(input) => match self.consult_on(&input) {
                    None => self.accept(*input),
                    screening => {
                        self.unscreened.screening = screening;
                        self.unscreened.records.push_front(Record::Message(input));
                    }
                },
                Record::Steered { .. } if self.unscreened.refusal.is_some() => {}
                marker => self.record(marker),
            }
        }
        self.unscreened.records.shrink_to_fit();
        if self.halt.is_some() {
            self.abandon_screening();
        } else if !self.unscreened.is_pending()
            && !self.progress.has_message
            && let Some(refusal) = self.unscreened.refusal.take()
        {
            self.halt(Halt::Failed(refusal));
        }
    }

    fn consult_on(
        &self,
        Input { text, data, delivery, was_steer, .. }: &Input,
    ) -> Option<Task<()>> {
        let hooks = &self.role().hooks;
        let verdict = match delivery {
            _ if (*delivery == Delivery::Steer || *was_steer) && !hooks.before_steer.is_empty() => {
                let steer = Steer { message: text.clone(), data: data.clone() };
                let verdict =
                    consult(hooks.before_steer.clone(), self.context(), steer, |it, text| {
                        it.message = text
                    });
                verdict.map(|verdict| Ok(verdict?.map(|steer| steer.message))).boxed()
            }
            Delivery::Turn | Delivery::Queued if !hooks.before_run.is_empty() => {
                consult(hooks.before_run.clone(), self.context(), text.clone(), |it, text| {
                    *it = text
                })
                .boxed()
            }
            _ => return None,
        };
        let seat = self.seat.clone();
        Some(self.ctx.spawn(verdict.map(move |verdict| seat.tell(Event::Screened(verdict)))))
    }

    pub(super) fn take_verdict(&mut self, verdict: Result<Verdict<String>>) {
        self.unscreened.screening = None;
        let Some(Record::Message(input)) = self.unscreened.records.pop_front() else { return };
        let input = *input;
        match verdict {
            Ok(Verdict::Allow) => self.accept(input),
            Ok(Verdict::Replace(text)) => self.accept(Input { text, ..input }),
            Ok(Verdict::Reject(reason)) => self.refuse(input, Error::new(403, reason)),
            Err(error) => self.refuse(input, error.context("a check on the message failed")),
        }
        self.screen();
    }

    fn accept(&mut self, input: Input) {
        if input.text.trim().is_empty() {
            return self.refuse(input, Error::bad_request("the message is empty"));
        }
        let (is_steer, is_a_persons) =
            (input.delivery == Delivery::Steer, input.is_a_persons_steer());
        self.unscreened.refusal = None;
        self.record(Record::Message(Box::new(input)));
        if is_steer {
            self.send_yielding_calls_to_background();
        }
        if is_a_persons {
            self.approvals.mark_gates_unwanted();
        }
    }

    fn refuse(&mut self, Input { number, data, .. }: Input, why: Error) {
        self.record(Record::Refused { number, reason: why.to_string(), data });
        self.unscreened.refusal = Some(why);
    }

    /// What is not logged opens the next turn. That will not do for the message that opened this one:
    /// it is still checked, or if there is no time for that, refused.
    pub(super) fn abandon_screening(&mut self) {
        if matches!(self.halt, Some(Halt::Interrupted(_) | Halt::Limit(_)))
            && !self.progress.has_message
        {
            return;
        }
        self.unscreened.screening = None;
        for record in std::mem::take(&mut self.unscreened.records) {
            match record {
                Record::Message(input) if !self.progress.has_message => {
                    self.refuse(
                        *input,
                        Error::new(409, "The turn ended before the message was checked."),
                    );
                }
                _ => {}
            }
        }
    }

    /// A steer that is being checked may yet outdate whatever is about to be accepted.
    pub(super) async fn finish_screening(&mut self) {
        while self.unscreened.is_pending() {
            self.wait().await;
        }
    }
}
