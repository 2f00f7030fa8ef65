//! The agent behind a thread: all that a run asks of it, and reads from it.

use outlast_engine::{Client, KeyedHandler, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    events::{Failure, Listed},
    input::{Mode, Resume},
    messages::{Message, Reader, amend},
};
use crate::{
    Ask, TurnId,
    live::{Cursor, Events, Watching},
    session::{
        Answer, Asked, ClientToolCall, Entry, Event, Interrupt, Note, ResolveClientTool, Session,
        Status, call_once, patiently,
    },
};

pub(super) struct Thread {
    watching: Watching,
    session: Session,
    agent: String,
}

/// What became of a client's message. It is kept by the message's id, so that none is sent twice.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The last entry from before it was sent.
    pub after: u64,
    pub routed: Routed,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Routed {
    Started(TurnId),
    Queued(u64),
    Steered,
    Interrupted,
}

impl Thread {
    pub fn new(watching: Watching, agent: &str) -> Self {
        Self { session: watching.session(), watching, agent: agent.to_owned() }
    }

    pub fn events(&self, after: u64) -> Events {
        self.watching.events(&self.agent, Cursor::after(after))
    }

    pub async fn last_sequence(&self) -> Result<u64> {
        self.read(self.session.last_sequence).await
    }

    pub async fn status(&self) -> Result<Status> {
        self.read(self.session.status).await
    }

    pub async fn client_tool_calls(&self) -> Result<Vec<ClientToolCall>> {
        self.read(self.session.client_tool_calls).await
    }

    pub async fn approvals(&self) -> Result<Vec<Listed>> {
        let target = || self.session.approvals.key(&self.agent).returning();
        patiently(|| self.client().call(target(), &())).await
    }

    /// Whether a queued message still waits, or was taken soon after the entry `after`.
    pub async fn is_to_come(&self, id: u64, after: u64) -> Result<bool> {
        if self.read(self.session.queue).await?.iter().any(|it| it.message_id == id) {
            return Ok(true);
        }
        let page = self.session.page_from(self.client(), &self.agent, after + 1).await?;
        Ok(page
            .entries
            .iter()
            .any(|it| matches!(it.entry, Entry::User { message_id, .. } if message_id == Some(id))))
    }

    /// Whether no turn is open in the history, as far as the entry `sequence`.
    pub async fn rests_at(&self, sequence: u64) -> Result<bool> {
        if sequence == 0 {
            return Ok(true);
        }
        let page = self.session.page_from(self.client(), &self.agent, sequence).await?;
        Ok(page.entries.first().is_some_and(|it| Answer::of(&it.entry).is_some()))
    }

    /// The messages of the entries from `first` to `last`.
    pub async fn messages(&self, first: u64, last: u64) -> Result<Vec<Message>> {
        let (mut reader, mut messages, mut next) = (Reader::default(), Vec::new(), first);
        while next <= last {
            let page = self.session.page_from(self.client(), &self.agent, next).await?;
            for numbered in page.entries.iter().take_while(|it| it.sequence <= last) {
                messages.extend(reader.read(numbered).into_iter().flat_map(|(_, more)| more));
                if let Entry::Event(Event::ClientToolRequest(request)) = &numbered.entry {
                    amend(&mut messages, request);
                }
            }
            if page.entries.is_empty() {
                break;
            }
            next = page.next_sequence;
        }
        Ok(messages)
    }

    pub async fn receipt(&self, message_id: &str) -> Result<Option<Receipt>> {
        self.note(name("receipt", &message_id), None).await
    }

    /// Sends a message, unless one with this id has been sent.
    pub async fn send(&self, message_id: &str, mode: Mode, ask: Ask) -> Result<Receipt, Failure> {
        if let Some(receipt) = self.receipt(message_id).await? {
            return Ok(receipt);
        }
        // Until there is a receipt, the key keeps it to one turn, and this says where that begins.
        let (key, last) = (name("message", &message_id), self.last_sequence().await?);
        let after = self.note(key.clone(), Some(&last)).await?.unwrap_or(last);

        let routed = match mode {
            Mode::Interrupt => {
                let interrupt = Interrupt { reason: ask.message, message: None };
                if !self.call(self.session.interrupt, &key, &interrupt).await? {
                    let why = "no turn is running, or it is being interrupted already";
                    return Err(Failure::new("not_running", why));
                }
                Routed::Interrupted
            }
            Mode::Steer if self.call(self.session.steer, &key, &ask).await? => Routed::Steered,
            Mode::Ask | Mode::Steer => match self.call(self.session.ask, &key, &ask).await? {
                Asked::Start { turn_id, .. } => Routed::Started(turn_id),
                Asked::Queue { message_id, .. } => Routed::Queued(message_id),
            },
        };
        let receipt = Receipt { after, routed };
        self.note(name("receipt", &message_id), Some(&receipt)).await?;
        Ok(receipt)
    }

    /// Decides none if any answer is malformed. To send the same answer again is no error.
    pub async fn decide(&self, resumes: &[Resume]) -> Result<(), Failure> {
        let decisions: Vec<_> = resumes.iter().map(Resume::decision).collect::<Result<_, _>>()?;
        let mut unknown = Vec::new();
        for (resume, decision) in resumes.iter().zip(decisions) {
            let key = name("decision", &decision);
            // A client may not go on until it has answered, so it must always be able to cancel.
            if !self.call(self.session.resolve_approval, &key, &decision).await?
                && !resume.is_cancelled()
            {
                unknown.push(format!("{:.100}", decision.approval_id));
            }
        }
        if unknown.is_empty() {
            return Ok(());
        }
        let why = format!("not waiting for a decision: {}; cancel it to go on", unknown.join(", "));
        Err(Failure::new("unknown_interrupt", why))
    }

    /// Hands the turn a client's tool message. If another has come first, that one stands.
    pub async fn answer(&self, call: &ClientToolCall, answer: &Message) -> Result<()> {
        let resolve = ResolveClientTool {
            tool_call_id: call.tool_call_id.clone(),
            outcome: answer.outcome(),
        };
        self.call(self.session.resolve_client_tool, &crate::nonce(), &resolve).await.map(drop)
    }

    /// The first value that `name` was given.
    async fn note<T: Serialize + DeserializeOwned + Sync>(
        &self,
        name: String,
        value: Option<&T>,
    ) -> Result<Option<T>> {
        let note = Note { name, value: value.map(serde_json::to_string).transpose()? };
        let noted = patiently(|| self.client().call(self.session.receipt.key(&self.agent), &note));
        Ok(noted.await?.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    fn client(&self) -> &Client {
        self.watching.client()
    }

    async fn read<O: DeserializeOwned + Send>(&self, handler: KeyedHandler<(), O>) -> Result<O> {
        patiently(|| self.client().call(handler.key(&self.agent), &())).await
    }

    async fn call<I: Serialize + Sync + 'static, O: DeserializeOwned + Send>(
        &self,
        handler: KeyedHandler<I, O>,
        key: &str,
        input: &I,
    ) -> Result<O> {
        call_once(self.client(), handler, &self.agent, key, input).await
    }
}

/// Of one size and alphabet, whatever the client has sent.
fn name(kind: &str, of: &impl Serialize) -> String {
    format!("ag-ui-{kind}-{}", crate::hex(&Sha256::digest(json!(of).to_string())[..16]))
}
