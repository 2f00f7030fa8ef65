//! The application's three handlers. The session runs the turn; these tie it to our tables.
//!
//! They are journaled, so after a crash each carries on where it was. A step that was cut off runs
//! again, which the tables' keys make harmless.

use outlast::{
    App, Ask, Context, Error, Handler, KeyedHandler, Result,
    session::{Answer, Asked, Controller, Interrupt, Kept, TurnStatus},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    CHAT,
    activity::{Activity, Reader},
    board::Board,
    player::Choice,
    store::{Db, Row, Store, Turn},
};

/// These two are added to the session's own controller, so each chat has one at a time.
pub const POST: KeyedHandler<Message, Turn> = Handler::exclusive("Chat", "post");
pub const CANCEL: KeyedHandler<Cancel, Value> = Handler::exclusive("Chat", "cancel");
/// Its key is the turn's number. A second call waits for the first, and finds nothing to do.
pub const RECORD: KeyedHandler<Turn, ()> = Handler::exclusive("Turn", "record");

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub turn_id: String,
    pub text: String,
    pub board: Board,
    pub choice: Choice,
}

#[derive(Serialize, Deserialize)]
pub struct Cancel {
    pub turn_id: String,
    pub request_id: Option<String>,
    pub reason: String,
}

pub fn handlers(session: Kept, store: Store) -> App<(Kept, Store)> {
    session
        .bind(App::new((session.clone(), store)))
        .bind(POST, async |ctx, (session, store), message| {
            session.control(&ctx, async |chat| post(&ctx, chat, &store, message).await).await
        })
        .bind(CANCEL, async |ctx, (session, store), request| {
            session.control(&ctx, async |chat| cancel(&ctx, chat, &store, request).await).await
        })
        .bind(RECORD, |ctx, (_, store), turn| record(ctx, store, turn))
}

/// Starts a turn, unless this message has been posted before.
async fn post(ctx: &Context, chat: &mut Controller, store: &Store, new: Message) -> Result<Turn> {
    let id = ctx.key().to_owned();
    if let Some(turn) = find(ctx, store, &id, &new.turn_id).await? {
        return Ok(turn);
    }
    let after = ctx.call(CHAT.last_sequence.key(&id), &()).await?;
    let ask = Ask::new(&new.text).choosing(json!(new.choice));
    // An error undoes the asking, and until this handler returns the turn does not begin.
    let Asked::Start { turn_id, .. } = chat.ask(ask).await? else {
        return Err(Error::new(409, "the agent is in the middle of a turn; wait, or cancel it"));
    };
    let begin = store.run(move |db| db.begin(&id, &new, &turn_id, after));
    let turn = ctx.step("store the message", begin).await?;
    ctx.send(RECORD.key(turn.number.to_string()), &turn);
    Ok(turn)
}

/// The controller also hears of a turn's end, so it knows which came first.
async fn cancel(ctx: &Context, chat: &mut Controller, store: &Store, it: Cancel) -> Result<Value> {
    let Some(turn) = find(ctx, store, ctx.key(), &it.turn_id).await? else {
        return Ok(json!({ "outcome": "unknown_or_revoked" }));
    };
    let cancellation = json!({ "request_id": it.request_id, "reason": it.reason });
    let is_running = chat.status().turn_id == Some(turn.session_turn);
    if is_running {
        chat.interrupt(Interrupt { reason: it.reason, message: None }).await?;
    }
    match turn.cancellation {
        Some(first) => Ok(json!({ "outcome": "already_requested", "cancellation": first })),
        None if !is_running => Ok(json!({ "outcome": "completion_won_race" })),
        None => {
            let outcome = json!({ "outcome": "requested", "cancellation": cancellation });
            let note = store.run(move |db| db.note_cancellation(turn.number, &cancellation));
            ctx.step("store the cancellation", note).await.map(|()| outcome)
        }
    }
}

/// Follows a turn through the history and writes its rows, whether or not anyone is watching.
async fn record(ctx: Context, store: Store, turn: Turn) -> Result<()> {
    if find(&ctx, &store, &turn.chat_id, &turn.id).await?.is_some_and(|now| now.is_done) {
        return Ok(());
    }
    let (mut reader, mut thoughts) = (Reader::new(&turn.session_turn), Vec::new());
    let mut next = turn.after_sequence + 1;
    let answer = loop {
        let page = CHAT.next_entries(&ctx, &turn.chat_id, next).await?;
        next = page.next_sequence;
        let activities = page.entries.into_iter().flat_map(|entry| reader.read(entry));
        let rows = Vec::from_iter(activities.filter_map(|it| row(it, &mut thoughts)));
        let put = move |db: &Db| rows.iter().try_for_each(|row| db.put(turn.number, row).map(drop));
        ctx.step("store rows", store.run(put)).await?;
        if let Some(answer) = reader.end.take() {
            break answer;
        }
    };
    let end = store.run(move |db| end(db, turn.number, answer, reader.prose));
    ctx.step("store the answer", end).await
}

fn row(activity: Activity, thoughts: &mut Vec<String>) -> Option<Row> {
    let (kind, position, text, payload) = match activity {
        Activity::ReasoningDelta { text } => {
            thoughts.push(text);
            ("reasoning", "reasoning".into(), thoughts.join("\n\n"), json!({}))
        }
        Activity::CodeBlockStarted(call) | Activity::CodeBlockCompleted(call) => {
            ("code_block", format!("call {}", call.call_id), String::new(), json!(call))
        }
        Activity::ToolCallStarted(call) | Activity::ToolCallCompleted(call) => {
            ("tool_call", format!("call {}", call.call_id), call.name.clone(), json!(call))
        }
        _ => return None,
    };
    Some(Row { position, kind, role: "assistant", text, payload })
}

fn end(db: &Db, turn: i64, answer: Answer, prose: Option<String>) -> Result<()> {
    let (role, text) = match answer.status {
        TurnStatus::Completed => ("assistant", answer.text),
        TurnStatus::Interrupted | TurnStatus::Stopped => ("assistant", prose.unwrap_or_default()),
        TurnStatus::Failed => ("error", answer.text),
    };
    let row = db.put(turn, &Row::message(role, &text, json!({ "status": answer.status })))?;
    match answer.status {
        TurnStatus::Failed => db.send(turn, json!({ "type": "error", "message": text }))?,
        _ => db.send(turn, json!({ "type": "message", "message": row }))?,
    }
    db.send(turn, json!({ "type": "done" }))
}

async fn find(ctx: &Context, store: &Store, chat: &str, turn: &str) -> Result<Option<Turn>> {
    let (chat, turn) = (chat.to_owned(), turn.to_owned());
    ctx.step("find the turn", store.run(move |db| db.turn(&chat, &turn))).await
}
