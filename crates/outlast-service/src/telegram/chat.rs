//! One chat: doing what its updates ask, once each and in order, and relaying its agent's answers.

use std::time::Duration;

use outlast::{
    App, Context, Handler, InvocationId, KeyedHandler, Result, TurnId,
    session::{Entry, Interrupt, TurnStatus},
};
use serde_json::{Value, json};

use super::{
    Telegram, approvals, forgotten, history,
    outbox::{self, Letter},
    update::{Incoming, Press, Request},
};
use crate::{AGENT, agent::requests::ASK, stored};

/// By chat. The reader calls it through the ingress.
pub(super) const RECEIVE: KeyedHandler<Incoming, ()> =
    forgotten(Handler::exclusive("TelegramChat", "receive"));
/// By agent. Sends the last word of a turn, whatever began it: a schedule's answer arrives too.
pub(super) const RELAY: KeyedHandler<TurnId, ()> =
    forgotten(Handler::exclusive("TelegramRelay", "relay")).private();
/// Returns what it is given. Under an update's idempotency key, that names its first delivery.
///
/// With the key on `receive` itself, the text would be kept for as long: the day for which Telegram
/// may deliver it again.
const FIRST: Handler<InvocationId, InvocationId> =
    Handler::new("Telegram", "first").never_park().keep_for(Duration::from_hours(25)).private();

const AGENT_PREFIX: &str = "telegram-";
const CONVERSATION: &str = "conversation";
const RETIRED: u16 = 410;
const MAX_TOAST_CHARS: usize = 100;

pub(super) fn bind(app: App<Telegram>) -> App<Telegram> {
    app.bind(RECEIVE, receive).bind(RELAY, relay).bind(FIRST, async |_, _, id| Ok(id))
}

/// The chat that an agent belongs to, if its id is like `telegram-123` or `telegram-123.2`.
pub(super) fn of_agent(agent_id: &str) -> Option<i64> {
    agent_id.strip_prefix(AGENT_PREFIX)?.split('.').next()?.parse().ok()
}

async fn agent_id(ctx: &Context) -> Result<String> {
    Ok(match stored::find::<u64>(ctx, CONVERSATION).await? {
        None => format!("{AGENT_PREFIX}{}", ctx.key()),
        Some(number) => format!("{AGENT_PREFIX}{}.{number}", ctx.key()),
    })
}

async fn change_agent(ctx: &Context) -> Result<()> {
    let number = stored::find::<u64>(ctx, CONVERSATION).await?.unwrap_or(1);
    stored::save(ctx, CONVERSATION, &(number + 1));
    Ok(())
}

async fn receive(ctx: Context, telegram: Telegram, incoming: Incoming) -> Result<()> {
    let Incoming { key, chat, request, press } = incoming;
    let first = outlast::Target::from(FIRST).idempotency_key(key);
    if ctx.call(first, ctx.invocation_id()).await? != *ctx.invocation_id() {
        return Ok(());
    }
    let done = act(&ctx, &telegram, chat, request, press.as_ref()).await;
    let reply = done.unwrap_or_else(|error| Some(format!("That did not work: {error}")));
    match (press, reply) {
        (Some(Press { id, .. }), reply) => {
            let text = String::from_iter(reply.unwrap_or_default().chars().take(MAX_TOAST_CHARS));
            let answer = json!({ "callback_query_id": id, "text": text });
            try_once(&ctx, &telegram, "answerCallbackQuery", answer).await;
        }
        (None, Some(reply)) => outbox::post(&ctx, chat, &reply.into()),
        (None, None) => {}
    }
    Ok(())
}

/// Returns the reply, if there is to be one.
async fn act(
    ctx: &Context,
    telegram: &Telegram,
    chat: i64,
    request: Request,
    press: Option<&Press>,
) -> Result<Option<String>> {
    let reply = match request {
        Request::Told(reply) => return Ok(Some(reply)),
        Request::Ask(text) => {
            ask(ctx, text).await?;
            let typing = json!({ "chat_id": chat, "action": "typing" });
            try_once(ctx, telegram, "sendChatAction", typing).await;
            None
        }
        Request::Stop => (!stop(ctx).await?).then_some("There is nothing to stop."),
        Request::New => {
            stop(ctx).await?;
            change_agent(ctx).await?;
            Some("This is a new conversation.")
        }
        Request::ListApprovals => return approvals::list(ctx, chat).await,
        Request::Decide { resolve, by } => {
            let id = resolve.approval_id.clone();
            let decided = approvals::decide(ctx, resolve, by).await?;
            if let Some((message, standing)) = press.and_then(|it| it.message).zip(decided.standing)
            {
                let buttons = approvals::closed_buttons(&id, standing);
                let edit =
                    json!({ "chat_id": chat, "message_id": message, "reply_markup": buttons });
                try_once(ctx, telegram, "editMessageReplyMarkup", edit).await;
            }
            Some(approvals::in_words(decided))
        }
    };
    Ok(reply.map(Into::into))
}

async fn ask(ctx: &Context, text: String) -> Result<()> {
    let message = text.into();
    loop {
        match ctx.call(ASK.key(agent_id(ctx).await?), &message).await {
            Err(error) if error.code() == RETIRED => change_agent(ctx).await?,
            asked => return asked.map(drop),
        }
    }
}

async fn stop(ctx: &Context) -> Result<bool> {
    let interrupt = Interrupt { reason: "The user has asked you to stop.".into(), message: None };
    match ctx.call(AGENT.interrupt.key(agent_id(ctx).await?), &interrupt).await {
        Err(error) if error.code() == RETIRED => Ok(false),
        stopped => stopped,
    }
}

/// For what is of no use a moment later.
async fn try_once(ctx: &Context, telegram: &Telegram, method: &'static str, parameters: Value) {
    let telegram = telegram.clone();
    let call = async move { Ok(telegram.bot()?.call::<Value>(method, &parameters).await.is_ok()) };
    let _ = ctx.step(method, call).await;
}

async fn relay(ctx: Context, telegram: Telegram, turn: TurnId) -> Result<()> {
    let (client, agent) = (ctx.client(), ctx.key().to_owned());
    let last_word = move |entry: Entry| match entry {
        Entry::Assistant { text, turn_id, status, .. } if turn_id == turn => Some(match status {
            TurnStatus::Failed => format!("That did not work: {text}"),
            _ => text,
        }),
        _ => None,
    };
    let answer = ctx.step("answer", async move {
        // Anyone who can reach the API can name an agent after a stranger's chat.
        let chat =
            of_agent(&agent).filter(|chat| telegram.bot().is_ok_and(|it| it.users.contains(chat)));
        let Some(chat) = chat else { return Ok(None) };
        let text = history::find(&client, &agent, Duration::from_mins(1), last_word).await;
        Ok(text.map(|text| (chat, text)))
    });
    if let Some((chat, text)) = answer.await? {
        outbox::post(&ctx, chat, &Letter::cut_to_fit(text));
    }
    Ok(())
}
