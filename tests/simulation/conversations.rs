//! Random asks, steers and interrupts at an agent whose tool is not safe to repeat.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use outlast::{
    Agent, App, Client, Result, Tool, async_trait,
    model::{Draft, Message, Model, ModelError, Reply, Request, ToolCall},
    session::{Ask, Interrupt, Session},
};
use parking_lot::Mutex;
use rand::{RngExt, rngs::ChaCha8Rng};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Scenario;
use crate::support::jobs;

const AGENT: Session = Session::new("Agent", "AgentSession");

#[derive(Deserialize, JsonSchema)]
struct Email {
    to: String,
}

struct Clerk;

#[async_trait]
impl Model for Clerk {
    fn name(&self) -> &str {
        "clerk"
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        tokio::time::sleep(Duration::from_millis(30)).await;
        let (mut said, mut called) = (Vec::new(), Vec::new());
        for message in request.messages {
            match message {
                Message::User { text, .. } => said.push(&**text),
                Message::Assistant(reply) => {
                    called.extend(reply.calls.iter().map(|call| &*call.arguments))
                }
                Message::Tool { .. } => {}
            }
        }
        let calls = jobs::calls(&said, &called).into_iter().filter(|_| !request.tools.is_empty());
        let calls = calls.map(|(name, arguments)| ToolCall {
            id: String::new(),
            name: name.into(),
            arguments: arguments.to_string(),
        });
        Ok(Reply { text: "Done.".into(), ..Reply::calls(calls) })
    }
}

pub struct Conversation {
    /// Each is a job's number, a pause, and which handler takes it.
    to_send: VecDeque<(u32, Duration, u32)>,
    accepted: Vec<String>,
    mailed: Arc<Mutex<Vec<String>>>,
}

impl Scenario for Conversation {
    type State = ();

    fn generate(random: &mut ChaCha8Rng) -> Self {
        let first = random.random_range(0..100);
        let mut plan = |job| {
            (job, Duration::from_millis(random.random_range(0..80)), random.random_range(0..4))
        };
        Self {
            to_send: (first..first + 4).map(&mut plan).collect(),
            accepted: Vec::new(),
            mailed: Arc::default(),
        }
    }

    fn app(&self) -> App<()> {
        let mailed = self.mailed.clone();
        let send_email = move |_, Email { to }| {
            mailed.lock().push(to);
            futures::FutureExt::map(tokio::time::sleep(Duration::from_millis(30)), Ok)
        };
        let agent = Agent::builder(Clerk).tool("sendEmail", "", send_email).tools([Tool::sleep()]);
        AGENT.bind(App::new(()), agent.build().unwrap())
    }

    async fn drive(&mut self, client: &Client) -> Result<()> {
        while let Some(&(job, pause, handler)) = self.to_send.front() {
            tokio::time::sleep(pause).await;
            let job = jobs::name(job);
            let (ask, interrupt) =
                (Ask::new(&job), Interrupt { reason: "Stop".into(), message: Some(job.clone()) });
            let taken = match handler {
                0 => client.call(AGENT.steer.key("a").idempotency_key(&job), &ask).await?,
                1 => {
                    client.call(AGENT.interrupt.key("a").idempotency_key(&job), &interrupt).await?
                }
                _ => false,
            };
            if !taken {
                client.call(AGENT.ask.key("a").idempotency_key(&job), &ask).await?;
            }
            self.accepted.push(job);
            self.to_send.pop_front();
        }
        tokio::time::sleep(Duration::from_mins(5)).await;
        let history = jobs::history(client, AGENT, "a").await?;
        jobs::check(&history, &self.accepted, &self.mailed.lock());
        Ok(())
    }
}
