//! What people and producers ask of the controller.

use std::mem;

use outlast_engine::{Context, Error, Result};

use super::{Controller, Parcel, load};
use crate::{
    TurnId,
    log::Input,
    model::store_attachments,
    session::{
        Ask, Asked, ClientTool, Deliver, Delivered, Delivery, Interrupt, Queued, Routing, Session,
        Stats, Status, WhenBusy, client_tools, text,
    },
};

const MAX_QUEUED: usize = 32;
const MAX_STEERS: u32 = 32;
/// About 250,000 tokens.
pub(in crate::session) const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_REASON_BYTES: usize = 64 << 10;
const MAX_DATA_BYTES: usize = 4 << 10;
const MAX_SOURCE_BYTES: usize = 512;
/// All of it is one state value, which must fit even if JSON escapes every byte.
const MAX_WAITING_BYTES: usize = 5 * MAX_TEXT_BYTES / 2;

/// A message that has been checked, and has yet to be given its number.
struct Received {
    input: Input,
    answer_to: Option<String>,
    client_tools: Vec<ClientTool>,
}

/// Each of these is what the [handler](Session) of that name does.
#[expect(missing_docs, reason = "see the handlers")]
impl Controller {
    pub async fn ask(&mut self, ask: Ask) -> Result<Asked> {
        let message = self.receive(ask).await?;
        self.start_or_queue(message).await
    }

    pub async fn steer(&mut self, steer: Ask) -> Result<bool> {
        let message = self.receive(steer).await?;
        let is_live = self.status().is_live;
        if is_live {
            self.send_to_turn(message)?;
        }
        Ok(is_live)
    }

    pub async fn interrupt(&mut self, Interrupt { reason, message }: Interrupt) -> Result<bool> {
        let reason = text("reason", &reason, MAX_REASON_BYTES)?;
        let replacement = match message {
            Some(message) => Some(self.receive(Ask::new(message)).await?),
            None => self.status().check_open().map(|()| self.check_on_turn()).map(|()| None)?,
        };
        if self.state.turn.is_none() {
            return Ok(false);
        }
        let queued = replacement.map(|message| self.enqueue(message)).transpose()?.is_some();
        Ok(self.begin_interrupt(reason) || queued)
    }

    pub async fn deliver(&mut self, deliver: Deliver) -> Result<()> {
        let Deliver { source, source_id, message, when_busy, interrupt_reason, coalesce } = deliver;
        let source = text("source", &source, MAX_SOURCE_BYTES)?;
        let source_id = source_id.map(|id| text("sourceId", &id, MAX_SOURCE_BYTES)).transpose()?;
        let reason =
            interrupt_reason.unwrap_or_else(|| format!("A message has come from {source}."));
        let reason = text("interruptReason", &reason, MAX_REASON_BYTES)?;
        if self.state.is_retired {
            return Ok(());
        }

        let (mut message, status) = (self.receive(Ask::new(message)).await?, self.status());
        let routing = match when_busy {
            _ if status.turn_id.is_none() => Routing::Start,
            WhenBusy::Steer if status.is_live => Routing::Steer,
            WhenBusy::Interrupt if status.is_live => Routing::Interrupt,
            _ => Routing::Queue,
        };
        message.input.source =
            Some(Delivered { source, source_id, when_busy, routing, turn_id: status.turn_id });
        if coalesce && message.input.delivery_key().is_some_and(|key| self.has_delivery(&key)) {
            return Ok(());
        }
        match routing {
            Routing::Steer => self.send_to_turn(message),
            Routing::Start | Routing::Queue => self.start_or_queue(message).await.map(drop),
            Routing::Interrupt => {
                self.enqueue(message)?;
                self.begin_interrupt(reason);
                Ok(())
            }
        }
    }

    pub fn withdraw(&mut self, message_id: u64) -> bool {
        let withdrawn =
            self.state.queue.extract_if(.., |input| input.number == message_id).count() > 0;
        if withdrawn {
            self.turn_waiters_away(
                |number| number == message_id,
                &Error::new(409, "the message was withdrawn"),
            );
        }
        withdrawn
    }

    /// Interrupts the turn, drops the queue, and refuses every later message with status 410.
    pub fn retire(&mut self) {
        self.check_on_turn();
        self.begin_interrupt("The agent has been retired.".into());
        self.state.is_retired = true;
        self.drop_queue();
    }
}

impl Controller {
    async fn receive(&self, ask: Ask) -> Result<Received> {
        let Ask { message, attachments, data, client_tools, choices, delegated_by, answer_to } =
            ask;
        client_tools::check(&client_tools)?;
        let text = text("message", &message, MAX_TEXT_BYTES)?;
        if [&data, &choices].into_iter().flatten().any(|it| it.to_string().len() > MAX_DATA_BYTES) {
            let why = format!("`data` and the choices may have {} KiB each", MAX_DATA_BYTES >> 10);
            return Err(Error::new(413, why));
        }
        self.status().check_open()?;
        self.check_on_turn();
        let files =
            store_attachments(&self.ctx, self.session.blobs(&self.ctx), attachments).await?;
        let input =
            Input { files, data, choices, delegated_by, ..Input::new(0, text, Delivery::Turn) };
        Ok(Received { input, answer_to, client_tools })
    }

    /// Starts a turn with messages that another agent had, if there are any.
    pub(in crate::session) async fn open_with(
        &mut self,
        inputs: Vec<Input>,
    ) -> Result<Option<TurnId>> {
        if inputs.is_empty() {
            return Ok(None);
        }
        for Input { text, files, data, source, .. } in inputs {
            let input = Input { files, data, source, ..Input::new(0, text, Delivery::Turn) };
            self.accept(
                Received { input, answer_to: None, client_tools: Vec::new() },
                Delivery::Turn,
            );
        }
        self.start_turn(Vec::new()).await.map(Some)
    }

    fn accept(&mut self, Received { input, answer_to, .. }: Received, delivery: Delivery) {
        self.state.last_message += 1;
        let number = self.state.last_message;
        self.state.queue.push(Input { number, delivery, ..input });
        self.state.waiters.extend(answer_to.map(|awakeable| (number, awakeable)));
    }

    async fn start_or_queue(&mut self, mut message: Received) -> Result<Asked> {
        let Some(active_turn_id) = self.status().turn_id else {
            let client_tools = mem::take(&mut message.client_tools);
            self.accept(message, Delivery::Turn);
            return Ok(Asked::Start {
                turn_id: self.start_turn(client_tools).await?,
                stats: Stats { pending_messages: 0 },
            });
        };
        self.enqueue(message)?;
        Ok(Asked::Queue {
            turn_id: (),
            active_turn_id,
            message_id: self.state.last_message,
            stats: Stats { pending_messages: self.state.queue.len() },
        })
    }

    fn enqueue(&mut self, message: Received) -> Result<()> {
        if self.state.queue.len() >= MAX_QUEUED {
            return Err(too_many(format!("{MAX_QUEUED} messages are queued already")));
        }
        self.check_room(&message)?;
        self.accept(message, Delivery::Queued);
        Ok(())
    }

    fn send_to_turn(&mut self, message: Received) -> Result<()> {
        if self.state.turn.as_ref().is_some_and(|turn| turn.steers >= MAX_STEERS) {
            return Err(too_many(format!("this turn has had {MAX_STEERS} steers")));
        }
        self.check_room(&message)?;
        self.accept(message, Delivery::Steer);
        let messages = mem::take(&mut self.state.queue);
        self.has_overruled = true;
        self.wake(|turn| {
            turn.steers += 1;
            turn.post(messages);
        });
        Ok(())
    }

    /// Returns whether this is the first reason, which stands.
    fn begin_interrupt(&mut self, reason: String) -> bool {
        let is_first = self.state.turn.as_ref().is_some_and(|turn| turn.interrupt.is_none());
        if is_first {
            self.has_overruled = true;
            self.wake(|turn| turn.interrupt = Some(reason));
        }
        is_first
    }

    fn has_delivery(&self, key: &(String, String)) -> bool {
        self.state.turn.iter().any(|turn| turn.delivered.contains(key))
            || self.state.queue.iter().any(|input| input.delivery_key().as_ref() == Some(key))
    }

    fn check_room(&self, more: &Received) -> Result<()> {
        let mail = self.state.turn.iter().flat_map(|turn| &turn.mail).map(Parcel::bytes);
        let waiting: usize =
            mail.chain(self.state.queue.iter().map(|input| input.text.len())).sum();
        if waiting + more.input.text.len() > MAX_WAITING_BYTES {
            return Err(too_many(format!(
                "at most {} KiB of messages can wait for one agent",
                MAX_WAITING_BYTES >> 10
            )));
        }
        Ok(())
    }

    pub(super) fn drop_queue(&mut self) {
        let dropped = mem::take(&mut self.state.queue);
        self.turn_waiters_away(
            |number| dropped.iter().any(|input| input.number == number),
            &Status::retired(),
        );
    }

    pub(super) fn turn_waiters_away(&mut self, waits_in_vain: impl Fn(u64) -> bool, why: &Error) {
        for (_, awakeable) in
            self.state.waiters.extract_if(.., |(number, _)| waits_in_vain(*number))
        {
            self.ctx.reject_awakeable(awakeable, why.clone());
        }
    }
}

impl Session {
    /// The messages that wait for a turn, from any handler of the controller's object.
    pub async fn read_queue(self, ctx: &Context) -> Result<Vec<Queued>> {
        let queued = |input: Input| Queued {
            message_id: input.number,
            attachments: input.attached(),
            source: input.source.map(|it| it.source),
            text: input.text,
        };
        Ok(load(ctx).await?.queue.into_iter().map(queued).collect())
    }
}

fn too_many(why: String) -> Error {
    Error::new(429, format!("{why}; wait for the turn to end, or interrupt it"))
}
