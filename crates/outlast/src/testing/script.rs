//! A model that says what it is told to.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::model::{
    Draft, Message, Model, ModelError, Options, Reply, Request, ToolCall, ToolSpec,
};

type Rule = Arc<dyn Fn(&Seen) -> Result<Reply, ModelError> + Send + Sync>;

/// A model that gives these replies, in order. Its clones share them.
///
/// A request that a crash makes a turn repeat gets the same reply again. Once the replies have run
/// out, each request fails. It works on any engine.
#[derive(Clone, Default)]
#[must_use]
pub struct Script(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    lines: VecDeque<Line>,
    otherwise: Option<Rule>,
    given: BTreeMap<String, Line>,
    seen: Vec<Seen>,
    calls: usize,
}

#[derive(Clone)]
struct Line {
    reply: Result<Reply, ModelError>,
    delay: Duration,
}

/// A request that a [`Script`] was sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Seen {
    /// The system prompt.
    pub instructions: String,
    /// The conversation.
    pub messages: Vec<Message>,
    /// The tools on offer.
    pub tools: Vec<ToolSpec>,
    /// How it was to reply.
    pub options: Options,
}

impl Seen {
    /// The text of the newest message.
    pub fn last(&self) -> &str {
        self.messages.last().map_or("", Message::text)
    }

    /// The results of the newest batch of calls, in order.
    pub fn results(&self) -> Vec<&str> {
        let batch = self.messages.iter().rposition(|message| !message.calls().is_empty());
        let after = &self.messages[batch.map_or(self.messages.len(), |position| position + 1)..];
        after
            .iter()
            .take_while(|it| matches!(it, Message::Tool { .. }))
            .map(Message::text)
            .collect()
    }

    /// The names of the tools on offer.
    pub fn tool_names(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| tool.name.as_str()).collect()
    }
}

impl Script {
    /// A script with no replies yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Next, it answers.
    pub fn says(self, text: impl Into<String>) -> Self {
        self.replies(Reply::text(text))
    }

    /// Next, it calls one tool. Calls get the ids `call1`, `call2` and so on.
    pub fn calls(self, tool: &str, arguments: Value) -> Self {
        self.calls_all([(tool, arguments)])
    }

    /// Next, it calls several at once.
    pub fn calls_all<'a>(self, calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let calls = Vec::from_iter(calls.into_iter().map(|(name, arguments)| {
            let count = &mut self.0.lock().calls;
            *count += 1;
            ToolCall {
                id: format!("call{count}"),
                name: name.to_owned(),
                arguments: arguments.to_string(),
            }
        }));
        self.replies(Reply::calls(calls))
    }

    /// Next, it gives exactly this.
    pub fn replies(self, reply: Reply) -> Self {
        self.then(Ok(reply))
    }

    /// Next, one attempt fails.
    pub fn fails(self, error: ModelError) -> Self {
        self.then(Err(error))
    }

    fn then(self, reply: Result<Reply, ModelError>) -> Self {
        self.0.lock().lines.push_back(Line { reply, delay: Duration::ZERO });
        self
    }

    /// The reply just added takes this long, which leaves time to steer, interrupt or crash.
    pub fn taking(self, time: Duration) -> Self {
        self.0.lock().lines.back_mut().into_iter().for_each(|line| line.delay = time);
        self
    }

    /// Once the replies have run out, `rule` gives them. It suits runs whose order is not fixed.
    pub fn otherwise(
        self,
        rule: impl Fn(&Seen) -> Result<Reply, ModelError> + Send + Sync + 'static,
    ) -> Self {
        self.0.lock().otherwise = Some(Arc::new(rule));
        self
    }

    /// Every request so far, repeated ones included.
    pub fn requests(&self) -> Vec<Seen> {
        self.0.lock().seen.clone()
    }

    /// The newest request.
    ///
    /// # Panics
    ///
    /// If there has been none.
    pub fn last_request(&self) -> Seen {
        self.0.lock().seen.last().cloned().expect("the model has not been asked")
    }

    fn line_for(
        &self,
        Request { instructions, messages, tools, options, place, .. }: Request<'_>,
    ) -> Line {
        let (instructions, options) = (instructions.to_owned(), options.clone());
        let seen =
            Seen { instructions, messages: messages.to_vec(), tools: tools.to_vec(), options };
        let mut state = self.0.lock();
        state.seen.push(seen.clone());
        let Some(line) = state.given.get(place).cloned().or_else(|| state.lines.pop_front()) else {
            let rule = state.otherwise.clone();
            drop(state);
            let run_out = || {
                Err(ModelError::permanent(format!(
                    "the script has no reply to {:.200?}",
                    seen.last()
                )))
            };
            return Line {
                reply: rule.map_or_else(run_out, |rule| rule(&seen)),
                delay: Duration::ZERO,
            };
        };
        if line.reply.is_ok() && !place.is_empty() {
            state.given.insert(place.to_owned(), line.clone());
        }
        line
    }
}

#[async_trait]
impl Model for Script {
    fn name(&self) -> &str {
        "script"
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        let Line { reply, delay } = self.line_for(request);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        reply
    }
}
