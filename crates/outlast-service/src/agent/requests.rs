//! Messages, steers and interrupts, with the service's checks around the library's controller.

use outlast::{
    App, Ask, Budget, Context, KeyedHandler, Outcome, Result,
    model::{Attachment, Effort},
    session::{Asked, ClientTool, Controller, Interrupt},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{AGENT, Shared, changing, identity::Identity, internal, profile::Config};

/// Starts a turn, or queues the message if one is running.
pub const ASK: KeyedHandler<Message, Asked> = changing("ask");
/// The same, and then waits for the end of the turn that takes the message.
pub const ASK_AND_WAIT: KeyedHandler<Message, Outcome> =
    super::reading("askAndWait").keep_for(std::time::Duration::from_hours(1));
const SUBMIT: KeyedHandler<(Message, String), Asked> = internal("submit");

/// A message to an agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    /// Its text.
    pub message: String,
    /// Images and PDFs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Becomes the agent's model, from the turn that this message opens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Becomes its effort with that. It counts only together with `model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// For that turn alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Tools that the sender runs, for a turn that this message starts at once.
    #[serde(rename = "clientTools", default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
}

impl<T: Into<String>> From<T> for Message {
    fn from(message: T) -> Self {
        Self { message: message.into(), ..Self::default() }
    }
}

/// What a message says of the turn that it opens.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Choices {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub budget: Option<Budget>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(ASK, |ctx, shared, message| ask(ctx, shared, message, None))
        .bind(SUBMIT, |ctx, shared, (message, answer_to)| {
            ask(ctx, shared, message, Some(answer_to))
        })
        .bind(ASK_AND_WAIT, async |ctx: Context, _, message| {
            let answer = ctx.awakeable();
            ctx.call(SUBMIT.key(ctx.key()), &(message, answer.id().to_owned())).await?;
            answer.await
        })
        .bind(AGENT.steer, async |ctx, shared, steer| {
            from_outside(&ctx, &shared, async |it| it.steer(steer).await).await
        })
        .bind(AGENT.deliver, async |ctx, shared, deliver| {
            match from_outside(&ctx, &shared, async |it| it.deliver(deliver).await).await {
                Err(retired) if retired.code() == 410 => Ok(()),
                delivered => delivered,
            }
        })
        .bind(AGENT.interrupt, interrupt)
}

/// A sub-agent takes messages from its parent alone.
pub(crate) async fn from_outside<T>(
    ctx: &Context,
    shared: &Shared,
    transition: impl AsyncFnOnce(&mut Controller) -> Result<T>,
) -> Result<T> {
    let identity = Identity::load(ctx).await?;
    let checked = shared.session.control(ctx, async |it| {
        it.status().check_open()?;
        identity.check_not_child("sent messages, except by its parent")?;
        transition(it).await
    });
    checked.await
}

async fn ask(
    ctx: Context,
    shared: Shared,
    message: Message,
    answer_to: Option<String>,
) -> Result<Asked> {
    let Message { message, attachments, model, effort, budget, client_tools } = message;
    let mut ask = attachments.into_iter().fold(Ask::new(message), Ask::attach);
    ask = client_tools.into_iter().fold(ask, Ask::offer);
    ask = answer_to.into_iter().fold(ask, Ask::answer_to);
    let model = model.filter(|model| !model.trim().is_empty());
    if model.is_some() || budget.is_some() {
        let old = Config::load(&ctx).await?;
        let chosen = Config {
            model: model.clone().or(old.model.clone()),
            budget: budget.map(|it| it.or(old.budget.unwrap_or_default())).or(old.budget),
            ..old
        };
        let chosen = chosen.checked(&ctx, &shared.workshop).await?;
        ask = ask.choosing(json!(Choices { model: model.and(chosen.model), effort, budget }));
    }
    from_outside(&ctx, &shared, async |it| it.ask(ask).await).await
}

async fn interrupt(ctx: Context, shared: Shared, mut interrupt: Interrupt) -> Result<bool> {
    if interrupt.message.is_some() {
        return from_outside(&ctx, &shared, async |it| it.interrupt(interrupt).await).await;
    }
    // The reason would be a way to instruct a sub-agent.
    if Identity::load(&ctx).await?.parent().is_some() && !interrupt.reason.trim().is_empty() {
        interrupt.reason = "A person has stopped this task.".into();
    }
    shared.session.control(&ctx, async |it| it.interrupt(interrupt).await).await
}
