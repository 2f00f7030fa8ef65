//! Telegram's Bot API on loopback, with its limits and its errors. The test plays the people.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{eventually, hold_a_port};

pub const TOKEN: &str = "4242:token-marker_x";
/// The one listed user. Her private chat has the same id.
pub const ANN: i64 = 7_000_000_001;
pub const GROUP: i64 = -1_001_234_567_890;

pub struct BotApi {
    pub url: String,
    state: Arc<Mutex<Server>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

/// A message from the bot.
#[derive(Clone, Debug)]
pub struct Sent {
    pub id: usize,
    pub chat: i64,
    pub text: String,
    /// Labels, each with its data.
    pub buttons: Vec<(String, String)>,
}

#[derive(Default)]
struct Server {
    last_update: i64,
    /// As JSON, until they are confirmed.
    updates: Vec<(i64, String)>,
    /// How many requests for updates there have been. Only the newest may wait.
    polls: usize,
    waiting: usize,
    conflicts: usize,
    /// A bot cannot begin a chat.
    chats: BTreeSet<i64>,
    sent: Vec<Sent>,
    /// By the press's id.
    answers: BTreeMap<String, Option<String>>,
    refusals: VecDeque<(&'static str, u16)>,
    quiet_until: Option<Instant>,
    too_early: usize,
}

type Answer = Result<String, (u16, &'static str)>;

impl BotApi {
    pub fn start() -> Self {
        let server = Server { last_update: 900, chats: [ANN, GROUP].into(), ..Server::default() };
        let state = Arc::new(Mutex::new(server));
        let routes = Router::new().route("/{bot}/{method}", post(serve)).with_state(state.clone());
        let (listener, address) = hold_a_port();
        listener.set_nonblocking(true).unwrap();
        let serving = axum::serve(TcpListener::from_std(listener).unwrap(), routes).into_future();
        let _server = AbortOnDropHandle::new(tokio::spawn(serving));
        Self { url: format!("http://{address}"), state, _server }
    }

    /// Points `outlast serve` here, with [`ANN`] as its one user.
    pub fn configure(&self, serve: &mut Command) {
        serve.env("OUTLAST_TELEGRAM_TOKEN", TOKEN).env("OUTLAST_TELEGRAM_BASE_URL", &self.url);
        serve.env("OUTLAST_TELEGRAM_USERS", ANN.to_string());
    }

    fn server(&self) -> MutexGuard<'_, Server> {
        self.state.lock().unwrap()
    }

    /// Adds an update with these fields, which are JSON text. Returns it.
    pub fn update(&self, fields: &str) -> (i64, String) {
        let mut server = self.server();
        server.last_update += 1;
        let id = server.last_update;
        let update = (id, format!(r#"{{"update_id":{id},{fields}}}"#));
        server.updates.push(update.clone());
        update
    }

    /// As when the reader died before it had confirmed it.
    pub fn deliver_again(&self, update: &(i64, String)) {
        self.server().updates.insert(0, update.clone());
    }

    /// `content` has the message's other fields.
    pub fn message(&self, user: i64, chat: i64, mut content: Value) -> (i64, String) {
        self.server().chats.insert(chat);
        let kind = if chat > 0 { "private" } else { "supergroup" };
        (content["message_id"], content["date"]) = (json!(1), json!(1_700_000_000));
        (content["from"], content["chat"]) = (person(user), json!({ "id": chat, "type": kind }));
        self.update(&format!(r#""message":{content}"#))
    }

    /// In the user's private chat.
    pub fn write(&self, user: i64, text: &str) -> (i64, String) {
        self.message(user, user, json!({ "text": text }))
    }

    /// Presses a button, and returns what the bot answers.
    pub async fn press(&self, user: i64, message: &Sent, label: &str) -> String {
        let (_, data) = message.buttons.iter().find(|it| it.0 == label).expect("no such button");
        let id = rand::random::<u64>().to_string();
        self.server().answers.insert(id.clone(), None);
        let message =
            json!({ "message_id": message.id, "date": 1, "chat": { "id": message.chat } });
        let press = json!({
            "id": id, "from": person(user), "chat_instance": "1", "message": message, "data": data,
        });
        self.update(&format!(r#""callback_query":{press}"#));
        eventually(async || self.server().answers[&id].clone()).await
    }

    /// All that the bot has sent, with the buttons that they have now.
    pub fn sent(&self) -> Vec<Sent> {
        self.server().sent.clone()
    }

    pub fn texts(&self, chat: i64) -> Vec<String> {
        self.sent().into_iter().filter(|it| it.chat == chat).map(|it| it.text).collect()
    }

    /// Waits for the first message that has these words.
    pub async fn sees(&self, words: &str) -> Sent {
        eventually(async || self.sent().into_iter().find(|it| it.text.contains(words))).await
    }

    /// Fails the next call of `method` with this status. A 429 asks for a second's wait.
    pub fn refuse_next(&self, method: &'static str, status: u16) {
        self.server().refusals.push_back((method, status));
    }

    /// How many messages were sent before a 429's wait was over.
    pub fn sent_too_early(&self) -> usize {
        self.server().too_early
    }

    /// How many requests for updates were cut off by another.
    pub fn conflicts(&self) -> usize {
        self.server().conflicts
    }

    /// Waits until the bot has confirmed every update, and is waiting for more.
    pub async fn all_confirmed(&self) {
        let is_idle = |server: &Server| server.updates.is_empty() && server.waiting > 0;
        eventually(async || is_idle(&self.server()).then_some(())).await;
    }
}

fn person(id: i64) -> Value {
    json!({ "id": id, "is_bot": false, "first_name": "Someone" })
}

async fn serve(
    State(state): State<Arc<Mutex<Server>>>,
    Path((bot, method)): Path<(String, String)>,
    Json(body): Json<Value>,
) -> Response {
    let refusal = state.lock().unwrap().refusal(&method);
    let answer = match (&*method, refusal) {
        _ if bot != format!("bot{TOKEN}") => Err((401, "Unauthorized")),
        (_, Some(refusal)) => Err(refusal),
        ("getUpdates", _) => get_updates(&state, &body).await,
        _ => state.lock().unwrap().call(&method, &body),
    };
    match answer {
        Ok(result) => format!(r#"{{"ok":true,"result":{result}}}"#).into_response(),
        // This one comes from a proxy in front.
        Err((502, _)) => (StatusCode::BAD_GATEWAY, "<html>Bad Gateway</html>").into_response(),
        Err((code, description)) => {
            let mut error = json!({ "ok": false, "error_code": code, "description": description });
            if code == 429 {
                error["parameters"] = json!({ "retry_after": 1 });
            }
            (StatusCode::from_u16(code).unwrap(), Json(error)).into_response()
        }
    }
}

async fn get_updates(state: &Mutex<Server>, body: &Value) -> Answer {
    struct Waiting<'a>(&'a Mutex<Server>);
    impl Drop for Waiting<'_> {
        fn drop(&mut self) {
            self.0.lock().unwrap().waiting -= 1;
        }
    }
    let number = |name: &str| body[name].as_i64();
    let (poll, _waiting) = {
        let mut server = state.lock().unwrap();
        server.updates.retain(|(id, _)| *id >= number("offset").unwrap_or(0));
        (server.polls, server.waiting) = (server.polls + 1, server.waiting + 1);
        (server.polls, Waiting(state))
    };
    let deadline = Instant::now() + Duration::from_secs(number("timeout").unwrap_or(0) as u64);
    let limit = number("limit").unwrap_or(100).clamp(1, 100) as usize;
    loop {
        if let Some(answer) = state.lock().unwrap().updates_for(poll, limit, deadline) {
            return answer;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Server {
    fn updates_for(&mut self, poll: usize, limit: usize, deadline: Instant) -> Option<Answer> {
        if self.polls != poll {
            self.conflicts += 1;
            return Some(Err((409, "Conflict: terminated by other getUpdates request")));
        }
        let updates = Vec::from_iter(self.updates.iter().take(limit).map(|it| it.1.as_str()));
        (!updates.is_empty() || Instant::now() >= deadline)
            .then(|| Ok(format!("[{}]", updates.join(","))))
    }

    fn refusal(&mut self, method: &str) -> Option<(u16, &'static str)> {
        const FLOOD: (u16, &str) = (429, "Too Many Requests: retry after 1");
        if method == "sendMessage" && self.quiet_until.is_some_and(|it| Instant::now() < it) {
            self.too_early += 1;
            return Some(FLOOD);
        }
        let (_, status) = self.refusals.pop_front_if(|(name, _)| *name == method)?;
        Some(match status {
            403 => (403, "Forbidden: bot was blocked by the user"),
            409 => (409, "Conflict: can't use getUpdates method while webhook is active"),
            429 => {
                self.quiet_until = Some(Instant::now() + Duration::from_millis(990));
                FLOOD
            }
            _ => (status, "Internal Server Error"),
        })
    }

    fn call(&mut self, method: &str, body: &Value) -> Answer {
        let text = body["text"].as_str().unwrap_or("");
        let chat = body["chat_id"].as_i64().filter(|chat| self.chats.contains(chat));
        let chat = chat.ok_or((400, "Bad Request: chat not found"));
        match method {
            "sendMessage" if text.trim().is_empty() => {
                Err((400, "Bad Request: message text is empty"))
            }
            "sendMessage" if text.encode_utf16().count() > 4096 => {
                Err((400, "Bad Request: message is too long"))
            }
            "sendMessage" if !body["parse_mode"].is_null() => {
                Err((400, "Bad Request: can't parse entities"))
            }
            "sendMessage" => {
                let id = self.sent.len();
                self.sent.push(Sent {
                    id,
                    chat: chat?,
                    text: text.into(),
                    buttons: buttons(body)?,
                });
                Ok(json!({ "message_id": id, "text": text }).to_string())
            }
            "editMessageReplyMarkup" => {
                let (chat, buttons) = (chat?, buttons(body)?);
                let message =
                    self.sent.iter_mut().find(|it| it.chat == chat && body["message_id"] == it.id);
                let message = message.ok_or((400, "Bad Request: message to edit not found"))?;
                match std::mem::replace(&mut message.buttons, buttons) == message.buttons {
                    true => Err((400, "Bad Request: message is not modified")),
                    false => Ok(json!({ "message_id": message.id }).to_string()),
                }
            }
            "answerCallbackQuery" if text.chars().count() > 200 => {
                Err((400, "Bad Request: MESSAGE_TOO_LONG"))
            }
            "answerCallbackQuery" => {
                let open =
                    body["callback_query_id"].as_str().and_then(|id| self.answers.get_mut(id));
                let open = open.filter(|answer| answer.is_none());
                *open.ok_or((400, "Bad Request: query ID is invalid"))? = Some(text.into());
                Ok("true".into())
            }
            "sendChatAction" => chat.map(|_| "true".into()),
            _ => Err((404, "Not Found")),
        }
    }
}

fn buttons(body: &Value) -> Result<Vec<(String, String)>, (u16, &'static str)> {
    let rows = body["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    let read = |button: &Value| match (button["text"].as_str(), button["callback_data"].as_str()) {
        (Some(label), Some(data)) if (1..=64).contains(&data.len()) => {
            Ok((label.into(), data.into()))
        }
        _ => Err((400, "Bad Request: BUTTON_DATA_INVALID")),
    };
    rows.flat_map(|row| row.as_array().unwrap()).map(read).collect()
}
