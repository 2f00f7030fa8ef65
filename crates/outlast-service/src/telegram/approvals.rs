//! The inbox in Telegram: a notice with buttons for each approval, and the decisions that come back.

use std::time::Duration;

use outlast::{
    App, Context, Handler, KeyedHandler, Result,
    session::{Entry, Event, Resolution, ResolveApproval},
};
use serde_json::{Value, json};

use super::{
    Telegram, chat, forgotten, history,
    outbox::{self, Letter, MAX_TEXT_BYTES},
    update::command_for,
};
use crate::{
    agent::approvals::APPROVALS,
    inbox::{DECIDE, Decide, Decided, INBOX, Item, OPENED, Standing},
    stored,
};

/// Takes an agent's id and that of its new approval.
pub(super) const ASKED: Handler<(String, String), ()> =
    forgotten(Handler::new("Telegram", "asked")).private();
/// Where approvals go.
pub(super) const CHATS: Handler<(), Vec<i64>> =
    forgotten(Handler::new("Telegram", "chats")).private();

/// By approval. Notes which agent it belongs to, for which a button has no room.
const NOTE_OWNER: KeyedHandler<String, ()> =
    Handler::workflow(OWNERS, "note").keep_for(Duration::from_hours(30 * 24)).private();
const OWNER: KeyedHandler<(), Option<String>> =
    forgotten(Handler::workflow_shared(OWNERS, "read")).private();

const OWNERS: &str = "TelegramApprovalOwner";
const MAX_LISTED: usize = 10;

pub(super) fn bind(app: App<Telegram>) -> App<Telegram> {
    app.bind(ASKED, asked)
        .bind(OPENED, async |ctx, telegram, item| {
            let chats = chats(&ctx, telegram, None).await?;
            show(&ctx, &chats, &item).await
        })
        .bind(CHATS, async |ctx: Context, telegram: Telegram, ()| {
            ctx.step("chats", async move { Ok(telegram.bot()?.chats()) }).await
        })
        .bind(NOTE_OWNER, async |ctx, _, agent| {
            stored::save(&ctx, "agent", &agent);
            Ok(())
        })
        .bind(OWNER, async |ctx, _, ()| stored::find(&ctx, "agent").await)
}

/// A chat's own agent asks in that chat alone.
async fn chats(ctx: &Context, telegram: Telegram, own: Option<i64>) -> Result<Vec<i64>> {
    let chats = telegram.0.map(|bot| match own.filter(|chat| bot.users.contains(chat)) {
        Some(chat) => vec![chat],
        None => bot.chats(),
    });
    ctx.step("chats", async { Ok(chats.unwrap_or_default()) }).await
}

async fn asked(ctx: Context, telegram: Telegram, (agent, id): (String, String)) -> Result<()> {
    let chats = chats(&ctx, telegram, chat::of_agent(&agent)).await?;
    if chats.is_empty() {
        return Ok(());
    }
    let waiting = ctx.call(APPROVALS.key(&agent), &()).await?;
    match waiting.into_iter().find(|it| it.approval.id == id) {
        Some(waiting) => show(&ctx, &chats, &Item::of_agent(agent, waiting.approval)).await,
        None => Ok(()),
    }
}

/// Shows them again, so a lost notice strands nothing. Returns what else there is to say.
pub(super) async fn list(ctx: &Context, chat: i64) -> Result<Option<String>> {
    let items = ctx.call(INBOX, &()).await?;
    for item in items.iter().take(MAX_LISTED) {
        show(ctx, &[chat], item).await?;
    }
    Ok(match items.len() {
        0 => Some("Nothing waits for a decision.".into()),
        1..=MAX_LISTED => None,
        all => Some(format!("Those are the first {MAX_LISTED} of {all}.")),
    })
}

async fn show(ctx: &Context, chats: &[i64], item: &Item) -> Result<()> {
    if let Some(agent) = &item.agent_id {
        // It fails if the owner has been noted before.
        let _ = ctx.call(NOTE_OWNER.key(&item.approval.id), agent).await;
    }
    let notice = notice(item);
    chats.iter().for_each(|chat| outbox::post(ctx, *chat, &notice));
    Ok(())
}

fn notice(item: &Item) -> Letter {
    let (id, title) = (&item.approval.id, format!("Approval needed by {}", item.owner()));
    let mut paragraphs = vec![title.clone(), item.approval.question.clone()];
    paragraphs.extend(item.approval.calls.iter().map(|it| format!("{} {:#}", it.name, it.input)));
    paragraphs.push(format!("Id: {id}"));
    let text = visible(&paragraphs.join("\n\n"));
    if text.len() > MAX_TEXT_BYTES {
        // Nobody should approve what they have seen only a part of.
        let why =
            "It is too long for Telegram. Read it in the web UI, or with `outlast approvals`.";
        return visible(&format!("{title}\n\n{why}\n\nId: {id}")).into();
    }
    let [yes, no] = [("Approve", Resolution::Approved), ("Reject", Resolution::Rejected)]
        .map(|(label, it)| json!({ "text": label, "callback_data": command_for(it, id) }));
    Letter { text, buttons: Some(json!({ "inline_keyboard": [[yes, no]] })) }
}

/// Spells out the characters that cannot be seen, or that show text in another order.
fn visible(text: &str) -> String {
    let is_ordinary = |it: char| {
        // After another character, only what cannot be printed is escaped.
        let is_printable = || format!(" {it}").escape_debug().count() == 2;
        it.is_ascii_graphic()
            || it.is_whitespace()
            || "\u{200c}\u{200d}".contains(it)
            || is_printable()
    };
    text.chars().fold(String::new(), |mut shown, it| {
        match is_ordinary(it) {
            true => shown.push(it),
            false => shown.extend(it.escape_unicode()),
        }
        shown
    })
}

pub(super) async fn decide(ctx: &Context, resolve: ResolveApproval, by: i64) -> Result<Decided> {
    let id = resolve.approval_id.clone();
    let (agent_id, by) = (ctx.call(OWNER.key(&id), &()).await?, Some(format!("telegram:{by}")));
    let decided = ctx.call(DECIDE, &Decide { resolve, agent_id: agent_id.clone(), by }).await?;
    let (None, Some(agent)) = (decided.standing, agent_id) else { return Ok(decided) };

    let closing = move |entry| match entry {
        Entry::Event(Event::Approval { approval_id, decision, .. }) if approval_id == id => {
            Some(Standing::from(decision))
        }
        Entry::Event(Event::ApprovalCancelled { approval_id, .. }) if approval_id == id => {
            Some(Standing::Expired)
        }
        _ => None,
    };
    let (client, patience) = (ctx.client(), Duration::from_secs(8));
    let look = async move { Ok(history::find(&client, &agent, patience, closing).await) };
    Ok(Decided { standing: ctx.step("standing", look).await?, ..decided })
}

pub(super) fn in_words(Decided { accepted, standing }: Decided) -> &'static str {
    match (accepted, standing) {
        (true, Some(Standing::Approved)) => "Approved.",
        (true, Some(Standing::Rejected)) => "Rejected.",
        (false, Some(Standing::Approved)) => "It was already approved.",
        (false, Some(Standing::Rejected)) => "It was already rejected.",
        (_, Some(Standing::Expired)) => "It has expired, or is no longer wanted.",
        (_, None) => "No such approval is waiting.",
    }
}

/// One button in place of the two, which shows what holds. A press changes nothing.
pub(super) fn closed_buttons(id: &str, standing: Standing) -> Value {
    let command = command_for(Resolution::Rejected, id);
    json!({ "inline_keyboard": [[{ "text": format!("{standing:?}"), "callback_data": command }]] })
}
