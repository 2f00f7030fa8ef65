//! Where a task's results and notices go: a webhook, a file or Telegram.
//!
//! A webhook's URL may be a secret, so a destination is never recorded. Each attempt looks it up,
//! which also lets a corrected one take effect.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use outlast::{
    App, Context, Error, Handler, Result, Retry, http, session::idempotency_key, variable,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::Url;

use super::{Shared, runs::Job, worker::shortened};
use crate::telegram;

const NOTIFY: Handler<Message, ()> =
    Handler::new("Tasks", "notify").never_park().keep_for(Duration::ZERO).private();

/// About an hour and a half.
const RETRY: Retry = Retry::attempts(20).max_delay(Duration::from_mins(10));
const TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_CLAIMS: Duration = Duration::from_hours(24);
/// How far back in a file to look for a message that is there already.
const LOOK_BACK_BYTES: u64 = 4 << 20;
const MAX_TELEGRAM_BYTES: usize = 250 << 10;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { file = \"results.md\" }")]
pub(super) struct DestinationSettings {
    pub file: Option<PathBuf>,
    webhook: Option<String>,
    /// The variable that holds the webhook's URL.
    webhook_env: Option<String>,
    /// The variable that holds its bearer token.
    token_env: Option<String>,
    /// `true` for the bot's own chat, or another's id.
    telegram: Option<Value>,
}

pub(super) enum Destination {
    File(PathBuf),
    Webhook { url: Url, token: Option<String>, http: reqwest::Client },
    Telegram(Option<i64>),
}

#[derive(Clone, Copy)]
enum Purpose {
    Results,
    Notices,
}

/// As much of a destination as decides which commands a handler issues.
#[derive(Serialize, Deserialize)]
enum Way {
    Nowhere,
    Step,
    Telegram(Option<i64>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Message {
    task: String,
    event: String,
    /// The same in each repeat of this message.
    key: String,
    pub text: String,
    details: Map<String, Value>,
    /// Goes above the text where there is no room for details.
    heading: Option<String>,
}

/// What came of the one delivery of a message that must not arrive twice.
#[derive(Serialize, Deserialize)]
pub(super) enum Sent {
    Yes,
    No(Error),
    Perhaps(Error),
}

impl Message {
    pub fn new(task: &str, event: &str, key: &str, text: impl Into<String>) -> Self {
        let [task, event, key] = [task, event, key].map(Into::into);
        Self { task, event, key, text: text.into(), details: Map::new(), heading: None }
    }

    pub fn with(self, details: Value) -> Self {
        Self { details: details.as_object().cloned().unwrap_or_default(), ..self }
    }

    pub fn headed(self, heading: String) -> Self {
        Self { heading: Some(heading), ..self }
    }

    fn as_json(&self) -> Value {
        let Self { task, event, key, text, details, .. } = self;
        let mut json = json!({ "task": task, "event": event, "key": key, "text": text });
        details.iter().for_each(|(name, value)| json[name] = value.clone());
        json
    }

    fn as_text(&self) -> String {
        self.heading.as_ref().map_or(self.text.clone(), |it| format!("{it}\n\n{}", self.text))
    }
}

impl DestinationSettings {
    pub fn read(&self, has_bot: bool) -> Result<Destination> {
        let set = |name: &String| {
            // It may be a secret that was put here by mistake.
            variable(name).ok_or_else(|| Error::bad_request("a variable that it names is not set"))
        };
        let (hidden, token) = (self.webhook_env.as_ref(), self.token_env.as_ref());
        let (hidden, token) = (hidden.map(set).transpose()?, token.map(set).transpose()?);
        let wrong = |why| Err(Error::bad_request(why));
        match (&self.file, &self.webhook, &hidden, &self.telegram) {
            (None, Some(url), None, None) | (None, None, Some(url), None) => {
                let url = http::base_url(url)?;
                Ok(Destination::Webhook { http: http::client(&url)?, url, token })
            }
            _ if token.is_some() => wrong("`token_env` goes with a webhook"),
            (Some(file), None, None, None) if file.is_dir() || file.file_name().is_none() => {
                wrong("`file` is a folder; name a file in it, such as {key}.md")
            }
            (Some(file), None, None, None) => Ok(Destination::File(file.clone())),
            (None, None, None, Some(_)) if !has_bot => {
                wrong("there is no bot; set OUTLAST_TELEGRAM_TOKEN")
            }
            (None, None, None, Some(chat)) if *chat == true || chat.is_i64() => {
                Ok(Destination::Telegram(chat.as_i64()))
            }
            (None, None, None, Some(_)) => wrong("`telegram` is true, or the number of a chat"),
            _ => wrong("give exactly one of `file`, `webhook`, `webhook_env` and `telegram`"),
        }
    }
}

impl Purpose {
    fn destination<'a>(self, tasks: &'a Shared, task: &str) -> Result<Option<&'a Destination>> {
        let task = tasks.get(task)?;
        Ok(match self {
            Self::Results => task.results.as_ref(),
            Self::Notices => task.notices.as_ref(),
        })
    }
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(NOTIFY, notify)
}

/// Tells whoever looks after the task, and does not wait for that.
pub(super) fn report(ctx: &Context, message: Message) {
    ctx.send(NOTIFY, &message);
}

async fn notify(ctx: Context, tasks: Shared, message: Message) -> Result<()> {
    let task = message.task.clone();
    if message.event == "failure" {
        tracing::warn!("{:?}", message.text);
    }
    let delivered = deliver(&ctx, &tasks, Purpose::Notices, message).await;
    delivered.inspect_err(|error| tracing::warn!("a notice of the task {task} was lost: {error}"))
}

impl Job {
    /// At least once, and always under the message's key.
    pub async fn deliver(&self, message: Message) -> Result<()> {
        deliver(&self.ctx, &self.tasks, Purpose::Results, message).await
    }

    /// At most once. It is tried again only if it is known not to have arrived.
    pub async fn deliver_once(&self, message: Message) -> Sent {
        let (ctx, message) = (&self.ctx, Arc::new(message));
        let (owner, mut attempts) = (format!("{}:delivery", ctx.invocation_id()), 0..);
        let attempt = || {
            let (tasks, message) = (self.tasks.clone(), message.clone());
            let (claims, claim) = (ctx.side_store(&owner), format!("{:?}", attempts.next()));
            async move {
                // A file shows whether a message is in it, so it needs no claim.
                let destination = Purpose::Results.destination(&tasks, &message.task);
                let nonce = idempotency_key();
                if !matches!(destination, Ok(Some(Destination::File(_)))) {
                    match claims.put_if_absent(&claim, &nonce).await {
                        Ok(holder) if holder == nonce => {}
                        Ok(_) => return Ok(Sent::Perhaps(Error::internal("a restart cut it off"))),
                        Err(unknown) => return Ok(Sent::Perhaps(unknown)),
                    }
                }
                match send(&tasks, Purpose::Results, message).await {
                    Sent::No(error) => Err(error),
                    sent => Ok(sent),
                }
            }
        };
        let sent = ctx.retry("deliver", RETRY, attempt).await;
        ctx.clear_side_store_after(KEEP_CLAIMS, owner);
        sent.unwrap_or_else(|it| if it.is_cancelled() { Sent::Perhaps(it) } else { Sent::No(it) })
    }
}

async fn deliver(ctx: &Context, tasks: &Shared, purpose: Purpose, message: Message) -> Result<()> {
    let (now, task, message) = (tasks.clone(), message.task.clone(), Arc::new(message));
    let way = ctx.step("destination", async move {
        Ok(match purpose.destination(&now, &task)? {
            None => Way::Nowhere,
            Some(Destination::Telegram(chat)) => Way::Telegram(*chat),
            Some(_) => Way::Step,
        })
    });
    let attempt = || {
        let (tasks, message) = (tasks.clone(), message.clone());
        async move {
            match send(&tasks, purpose, message).await {
                Sent::Yes => Ok(()),
                Sent::No(error) | Sent::Perhaps(error) => Err(error),
            }
        }
    };
    match way.await? {
        Way::Nowhere => Ok(()),
        // The bot shows every approval anyway, with buttons.
        Way::Telegram(_) if message.event == "approval" => Ok(()),
        Way::Telegram(chat) => {
            telegram::send(ctx, chat, &shortened(&message.as_text(), MAX_TELEGRAM_BYTES)).await
        }
        Way::Step => ctx.retry("deliver", RETRY, attempt).await,
    }
}

/// One attempt, inside a step.
async fn send(tasks: &Shared, purpose: Purpose, message: Arc<Message>) -> Sent {
    match purpose.destination(tasks, &message.task) {
        Ok(Some(Destination::Webhook { url, token, http })) => {
            let request = http.post(url.clone()).header("idempotency-key", &message.key);
            let request = token.iter().fold(request, |request, token| request.bearer_auth(token));
            post(request.json(&message.as_json())).await
        }
        Ok(Some(Destination::File(file))) => {
            let (path, shown) = (file.clone(), file.display());
            match tokio::task::spawn_blocking(move || write(&path, &message)).await {
                Ok(Ok(())) => Sent::Yes,
                // Nothing but a person will mend a path or a permission.
                Ok(Err(error)) => {
                    Sent::No(Error::bad_request(format!("cannot write {shown}: {error}")))
                }
                Err(panic) => Sent::Perhaps(panic.into()),
            }
        }
        _ => Sent::No(Error::bad_request("the destination was changed during the delivery")),
    }
}

async fn post(request: reqwest::RequestBuilder) -> Sent {
    let status = match request.timeout(TIMEOUT).send().await {
        Ok(response) => response.status(),
        Err(error) => {
            let sent = if error.is_connect() { Sent::No } else { Sent::Perhaps };
            return sent(Error::from(error.without_url()).context("no answer from the webhook"));
        }
    };
    // The body is not repeated, since it may hold the token.
    let error = Error::new(status.as_u16().max(400), format!("the webhook answered {status}"));
    match status.as_u16() {
        200..300 => Sent::Yes,
        // A redirect may follow a success, and a conflict may mean that the key was seen before.
        300..400 | 409 | 500.. => Sent::Perhaps(error),
        _ => Sent::No(error),
    }
}

/// A path with `{key}` in it gives each message a file. Any other is added to.
fn write(path: &Path, message: &Message) -> std::io::Result<()> {
    let own =
        path.to_str().filter(|it| it.contains("{key}")).map(|it| it.replace("{key}", &message.key));
    let path = own.as_ref().map_or(path, Path::new);
    let entry = match path.extension().and_then(|it| it.to_str()) {
        Some("json" | "jsonl" | "ndjson") => format!("{}\n", message.as_json()),
        _ if own.is_some() => message.as_text(),
        _ => format!("<!-- {} -->\n{}\n\n", message.key, message.as_text()),
    };
    fs::create_dir_all(path.with_file_name(""))?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    if own.is_some() {
        file.set_len(0)?;
    }
    let (mut end, length) = (Vec::new(), file.metadata()?.len());
    file.seek(SeekFrom::Start(length.saturating_sub(LOOK_BACK_BYTES + entry.len() as u64)))?;
    file.read_to_end(&mut end)?;
    if !String::from_utf8_lossy(&end).contains(&entry) {
        // A crash, or an editor, may have left the last line open.
        let gap = if end.last().is_none_or(|it| *it == b'\n') { "" } else { "\n" };
        file.write_all(format!("{gap}{entry}").as_bytes())?;
    }
    file.sync_all()
}
