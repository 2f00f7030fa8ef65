//! The application's own tables. The model's history and the turns in flight are the library's.

use std::{
    fs::DirBuilder,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use outlast::{Error, Result, TurnId};
use rusqlite::{Connection, Params, Transaction, TransactionBehavior, params};
use rusqlite_migration::{M, Migrations};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{board::Board, player::Choice, turn::Message};

/// The format's version is the number of these.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("schema.sql"))];
const UNTITLED: &str = "New chat";
const TITLE_CHARS: usize = 54;

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

/// One transaction.
pub struct Db<'a>(Transaction<'a>);

/// See `schema.sql`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Turn {
    pub number: i64,
    pub chat_id: String,
    pub id: String,
    pub session_turn: TurnId,
    pub after_sequence: u64,
    pub cancellation: Option<Value>,
    pub is_done: bool,
}

/// Something that the page shows. Its position names it within its turn.
pub struct Row {
    pub position: String,
    pub kind: &'static str,
    pub role: &'static str,
    pub text: String,
    pub payload: Value,
}

impl Row {
    pub fn message(role: &'static str, text: &str, payload: Value) -> Self {
        Self { position: role.into(), kind: "message", role, text: text.into(), payload }
    }
}

impl Store {
    pub fn open(directory: &Path, file: &str) -> Result<Self> {
        let (file, mut private) = (directory.join(file), DirBuilder::new());
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
        let mut open = || {
            private.recursive(true).create(directory)?;
            let mut db = Connection::open(&file)?;
            let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
            if version as usize > MIGRATIONS.len() {
                return Err(Error::internal(format!("format {version} needs a newer board-chat")));
            }
            db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            Migrations::from_slice(MIGRATIONS).to_latest(&mut db)?;
            Ok(Self(Arc::new(Mutex::new(db))))
        };
        open().map_err(|error| error.context(format_args!("cannot open {}", file.display())))
    }

    /// Does all of `work`, or none of it. Handler code passes this to a step.
    pub fn run<T, W>(&self, work: W) -> impl Future<Output = Result<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Db) -> Result<T> + Send + 'static,
    {
        let connection = self.0.clone();
        let transact = move || {
            let mut connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let db = Db(connection.transaction_with_behavior(TransactionBehavior::Immediate)?);
            let result = work(&db)?;
            db.0.commit()?;
            Ok(result)
        };
        async { tokio::task::spawn_blocking(transact).await? }
    }
}

/// Chats.
impl Db<'_> {
    pub fn chats(&self) -> Result<Vec<Value>> {
        self.all("SELECT json FROM chats_json ORDER BY updated_at DESC", [])
    }

    /// The whole of it, or just its [`Choice`].
    pub fn chat<T: DeserializeOwned>(&self, chat: &str) -> Result<T> {
        let found = self.one("SELECT json FROM chats_json WHERE id = ?", [chat])?;
        found.ok_or_else(|| Error::new(404, "there is no such chat"))
    }

    pub fn create_chat(&self, chat: &str, title: Option<&str>, choice: &Choice) -> Result<Value> {
        let title = title.map(shorten).filter(|it| !it.is_empty()).unwrap_or(UNTITLED.into());
        self.0.execute(
            "INSERT INTO chats (id, title, model, model_variant)
             VALUES (?1, ?2, ?3 ->> 'model', ?3 ->> 'model_variant')",
            [chat, &title, &json!(choice).to_string()],
        )?;
        self.chat(chat)
    }

    pub fn choose(&self, chat: &str, choice: &Choice) -> Result<Value> {
        self.0.execute(
            "UPDATE chats SET model = ?2 ->> 'model', model_variant = ?2 ->> 'model_variant',
             updated_at = strftime('%FT%R:%fZ') WHERE id = ?1",
            [chat, &json!(choice).to_string()],
        )?;
        self.chat(chat)
    }

    pub fn rows(&self, chat: &str) -> Result<Vec<Value>> {
        self.chat::<Value>(chat)?;
        self.all("SELECT json FROM rows_json WHERE chat_id = ? ORDER BY turn, id", [chat])
    }

    pub fn board(&self, chat: &str) -> Result<Board> {
        self.chat::<Value>(chat)?;
        let newest = "SELECT board FROM turns WHERE chat_id = ? ORDER BY number DESC LIMIT 1";
        Ok(self.one(newest, [chat])?.unwrap_or_default())
    }
}

/// Turns. Doing any of these twice is the same as doing it once.
impl Db<'_> {
    pub fn turn(&self, chat: &str, id: &str) -> Result<Option<Turn>> {
        self.chat::<Value>(chat)?;
        self.one("SELECT json FROM turns_json WHERE chat_id = ? AND id = ?", [chat, id])
    }

    pub fn begin(&self, chat: &str, message: &Message, id: &TurnId, after: u64) -> Result<Turn> {
        let Message { turn_id, text, board, choice } = message;
        let turn = self.one(
            "INSERT INTO turns (chat_id, id, session_turn, after_sequence, board)
             VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING format('%d', number)",
            params![chat, turn_id, id.as_str(), after as i64, json!(board).to_string()],
        )?;
        if let Some(turn) = turn {
            let row = self.put(turn, &Row::message("user", text, json!({ "board": board })))?;
            self.send(turn, json!({ "type": "message", "message": row }))?;
            self.choose(chat, choice)?;
            let name = "UPDATE chats SET title = ? WHERE id = ? AND title = ?";
            self.0.execute(name, [&shorten(text), chat, UNTITLED])?;
        }
        self.turn(chat, turn_id)?.ok_or_else(|| Error::internal("the turn was not stored"))
    }

    /// Makes O's move, unless this call has made it already. Returns the board just after it.
    pub fn play(&self, chat: &str, call: &str, cell: usize) -> Result<Board> {
        if let Some(board) = self.one("SELECT board FROM moves WHERE call = ?", [call])? {
            return Ok(board);
        }
        let board = self.board(chat)?.play(cell)?;
        self.0.execute(
            "INSERT INTO moves SELECT ?, max(number), ?, ? FROM turns WHERE chat_id = ?",
            params![call, cell as i64, json!(board).to_string(), chat],
        )?;
        self.0.execute(
            "UPDATE turns SET board = moves.board FROM moves WHERE call = ? AND number = turn",
            [call],
        )?;
        Ok(board)
    }

    /// Adds a row, or changes it in place. Returns it as clients see it.
    pub fn put(&self, turn: i64, row: &Row) -> Result<Option<Value>> {
        let Row { position, kind, role, text, payload } = row;
        self.0.execute(
            "INSERT INTO rows (turn, position, kind, role, text, payload) VALUES (?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET text = excluded.text, payload = excluded.payload",
            params![turn, position, kind, role, text, payload.to_string()],
        )?;
        self.one("SELECT json FROM rows_json WHERE turn = ? AND position = ?", (turn, position))
    }

    pub fn send(&self, turn: i64, line: Value) -> Result<()> {
        let insert = "INSERT INTO outbox (turn, item_json) VALUES (?, ?) ON CONFLICT DO NOTHING";
        Ok(self.0.execute(insert, (turn, line.to_string())).map(drop)?)
    }

    pub fn outbox(&self, turn: i64) -> Result<Vec<Value>> {
        self.all("SELECT item_json FROM outbox WHERE turn = ? ORDER BY id", [turn])
    }

    pub fn note_cancellation(&self, turn: i64, request: &Value) -> Result<()> {
        let update = "UPDATE turns SET cancellation = ? WHERE number = ?";
        Ok(self.0.execute(update, (request.to_string(), turn)).map(drop)?)
    }
}

/// Pins and forks.
impl Db<'_> {
    pub fn pins(&self, chat: &str) -> Result<Vec<Value>> {
        self.chat::<Value>(chat)?;
        self.all("SELECT json FROM pins_json WHERE chat_id = ? ORDER BY turn", [chat])
    }

    /// Pins the newest turn that has finished.
    pub fn pin(&self, chat: &str) -> Result<Value> {
        self.0.execute(
            "INSERT OR REPLACE INTO pins (turn, model, model_variant)
             SELECT number, model, model_variant FROM turns_json JOIN chats ON chats.id = chat_id
             WHERE chat_id = ? AND is_done ORDER BY number DESC LIMIT 1",
            [chat],
        )?;
        self.pins(chat)?.pop().ok_or_else(|| Error::bad_request("no turn has finished yet"))
    }

    pub fn pinned(&self, chat: &str, node: &str) -> Result<Turn> {
        self.chat::<Value>(chat)?;
        let turn =
            "SELECT json FROM turns_json JOIN pins ON turn = number WHERE chat_id = ? AND id = ?";
        self.one(turn, [chat, node])?.ok_or_else(|| Error::new(404, "there is no such pin"))
    }

    /// Makes the chat `new` from all that came up to the end of the pinned turn.
    pub fn fork(&self, pinned: &Turn, new: &str) -> Result<Value> {
        const COPIES: &str = "turns old JOIN turns new ON new.id = old.id AND new.chat_id = ?1
             WHERE old.chat_id = ?2 AND old.number <= ?3 AND turn = old.number";
        let statements = [
            "INSERT INTO chats (id, title, model, model_variant)
             SELECT ?1, title || ' (fork)', pins.model, pins.model_variant FROM chats, pins
             WHERE id = ?2 AND turn = ?3",
            "INSERT INTO turns (chat_id, id, session_turn, after_sequence, board, cancellation)
             SELECT ?1, id, session_turn, after_sequence, board, cancellation FROM turns
             WHERE chat_id = ?2 AND number <= ?3 ORDER BY number",
            &format!(
                "INSERT INTO rows (turn, position, kind, role, text, payload, created_at)
                 SELECT new.number, position, kind, role, text, payload, created_at
                 FROM rows, {COPIES} ORDER BY rows.id"
            ),
            &format!(
                "INSERT INTO outbox (turn, item_json)
                 SELECT new.number, item_json FROM outbox, {COPIES} AND is_done"
            ),
        ];
        for statement in statements {
            self.0.execute(statement, (new, &pinned.chat_id, pinned.number))?;
        }
        self.chat(new)
    }
}

/// Queries whose one column is JSON.
impl Db<'_> {
    fn all<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let mut query = self.0.prepare_cached(sql)?;
        let rows = query.query_map(params, |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }

    fn one<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.pop())
    }
}

fn shorten(text: &str) -> String {
    let title = Vec::from_iter(text.split_whitespace()).join(" ");
    match title.char_indices().nth(TITLE_CHARS) {
        Some((end, _)) => format!("{}...", &title[..end]),
        None => title,
    }
}
