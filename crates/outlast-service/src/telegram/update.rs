//! What an update asks for, and whether its sender may.

use outlast::session::{Resolution, ResolveApproval};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::Bot;

const HELP: &str = "Write to me, and your agent answers.\n\n\
    /stop interrupts it\n\
    /new starts a new conversation\n\
    /approvals shows what waits for a decision\n\
    /approve ID and /reject ID REASON decide, as the buttons do";

/// An update that needs something done. One from a stranger has nothing of what they wrote.
#[derive(Serialize, Deserialize)]
pub(super) struct Incoming {
    /// The bot's id and the update's.
    pub key: String,
    pub chat: i64,
    pub request: Request,
    pub press: Option<Press>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Ask(String),
    Stop,
    New,
    ListApprovals,
    Decide {
        resolve: ResolveApproval,
        by: i64,
    },
    /// Nothing but this reply.
    Told(String),
}

/// A button that waits for its answer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Press {
    pub id: String,
    pub message: Option<i64>,
}

#[derive(Deserialize)]
struct Update {
    update_id: i64,
    message: Option<Message>,
    callback_query: Option<Callback>,
}

#[derive(Deserialize)]
struct Message {
    chat: Peer,
    from: Option<Peer>,
    text: Option<String>,
    forward_origin: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Callback {
    id: String,
    from: Peer,
    message: Option<Pressed>,
    data: Option<String>,
}

#[derive(Deserialize)]
struct Pressed {
    message_id: i64,
    chat: Peer,
}

#[derive(Deserialize)]
struct Peer {
    id: i64,
}

/// Can be read even if the rest cannot.
pub(super) fn id(json: &RawValue) -> Option<i64> {
    #[derive(Deserialize)]
    struct Numbered {
        update_id: i64,
    }
    serde_json::from_str::<Numbered>(json.get()).ok().map(|it| it.update_id)
}

/// A button holds the command that it stands for. An id is short enough for Telegram's 64 bytes.
pub(super) fn command_for(decision: Resolution, approval_id: &str) -> String {
    let verb = if decision == Resolution::Approved { "approve" } else { "reject" };
    format!("/{verb} {approval_id}")
}

impl Incoming {
    pub fn read(bot: &Bot, json: &RawValue) -> serde_json::Result<Option<Self>> {
        let Update { update_id, message, callback_query } = serde_json::from_str(json.get())?;
        let key = format!("{}:{update_id}", bot.id);
        if let Some(Callback { id, from, message, data }) = callback_query {
            let request = match data.as_deref().and_then(|data| command(data, from.id)) {
                _ if !bot.users.contains(&from.id) => not_listed(from.id),
                Some(decide @ Request::Decide { .. }) => decide,
                _ => Request::Told("This button does nothing.".into()),
            };
            let chat = message.as_ref().map_or(from.id, |it| it.chat.id);
            let press = Some(Press { id, message: message.map(|it| it.message_id) });
            return Ok(Some(Self { key, chat, request, press }));
        }
        Ok(message.and_then(|message| {
            Some(Self { key, chat: message.chat.id, request: message.request(bot)?, press: None })
        }))
    }
}

impl Message {
    fn request(self, bot: &Bot) -> Option<Request> {
        let user = self.from?.id;
        let is_private = self.chat.id == user;
        // Forwarded words are someone else's.
        let typed = self.text.as_deref().filter(|_| self.forward_origin.is_none());
        let wants_ids = typed.is_some_and(|text| words(text).0 == "/start");
        if !bot.users.contains(&user) {
            return (is_private && wants_ids).then(|| not_listed(user));
        }
        match typed.and_then(|text| command(text, user)) {
            Some(request @ (Request::Decide { .. } | Request::ListApprovals)) => Some(request),
            _ if !is_private => {
                wants_ids.then(|| Request::Told(format!("This chat's id is {}.", self.chat.id)))
            }
            Some(request) => Some(request),
            None => {
                Some(self.text.map_or(Request::Told("I can read only text.".into()), Request::Ask))
            }
        }
    }
}

fn not_listed(user: i64) -> Request {
    Request::Told(format!("You are not among this bot's users. Your id is {user}."))
}

fn command(text: &str, by: i64) -> Option<Request> {
    let (name, rest) = words(text);
    let decision = match &*name {
        "/start" | "/help" => return Some(Request::Told(HELP.into())),
        "/stop" => return Some(Request::Stop),
        "/new" => return Some(Request::New),
        "/approvals" => return Some(Request::ListApprovals),
        "/approve" => Resolution::Approved,
        "/reject" => Resolution::Rejected,
        _ => return None,
    };
    let (id, reason) = first_word(rest);
    let is_plain = id.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
    if !is_plain || !(1..=64).contains(&id.len()) {
        return Some(Request::Told(format!("Write {name} and the approval's id. See /approvals")));
    }
    let reason = Some(reason.to_owned()).filter(|it| !it.is_empty());
    Some(Request::Decide {
        resolve: ResolveApproval { approval_id: id.into(), decision, reason },
        by,
    })
}

/// The command, without the `@bot` that it has in a group, and the rest.
fn words(text: &str) -> (String, &str) {
    let (first, rest) = first_word(text);
    (first.split('@').next().unwrap_or(first).to_lowercase(), rest)
}

fn first_word(text: &str) -> (&str, &str) {
    let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    (first, rest.trim_start())
}
