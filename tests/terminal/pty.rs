//! A command on a pseudo-terminal, and the screen that a person would see.

use std::{num::NonZeroU16, process::Command, sync::Arc};

use parking_lot::Mutex;
use pty_process::{OwnedWritePty, Size};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Child,
    task::JoinHandle,
};

use crate::support::eventually;

pub const CTRL_C: &str = "\u{3}";
pub const CTRL_D: &str = "\u{4}";
const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

pub struct Pty {
    child: Child,
    keys: OwnedWritePty,
    output: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Pty {
    pub fn start(command: &Command) -> Self {
        let (pty, terminal) = pty_process::open().unwrap();
        pty.resize(Size::new(ROWS, COLUMNS)).unwrap();
        let child = pty_process::Command::new(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(command.get_current_dir().unwrap())
            .kill_on_drop(true)
            .spawn(terminal)
            .unwrap();
        let ((mut screen, keys), output) = (pty.into_split(), Arc::new(Mutex::new(Vec::new())));
        let written = output.clone();
        let reader = tokio::spawn(async move {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut chunk).await {
                written.lock().extend(&chunk[..count]);
            }
        });
        Self { child, keys, output, reader }
    }

    /// Starts a chat, and waits for its prompt.
    pub async fn chat(command: &Command) -> Self {
        let chat = Self::start(command);
        chat.shows("›").await;
        chat
    }

    pub async fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).await.unwrap();
    }

    /// Every byte that was written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock()).into_owned()
    }

    /// As of the last whole update.
    pub fn screen(&self) -> vt100::Screen {
        let [rows, columns] = [ROWS, COLUMNS].map(|size| NonZeroU16::new(size).unwrap());
        let (mut parser, output) = (vt100::Parser::new(rows, columns, 1_000), self.output());
        let unfinished =
            output.rfind("\u{1b}[?2026h").filter(|&at| !output[at..].contains("2026l"));
        // The emulator would leave that character out.
        let whole = output[..unfinished.unwrap_or(output.len())].replace('\u{fffd}', "¿");
        parser.process(whole.as_bytes());
        parser.screen().clone()
    }

    /// The screen, and all that has scrolled off it.
    pub fn text(&self) -> String {
        let (mut screen, mut rows) = (self.screen(), Vec::new());
        screen.set_scrollback(usize::MAX);
        for offset in (0..screen.scrollback()).rev() {
            rows.extend(screen.rows(0, COLUMNS).next());
            screen.set_scrollback(offset);
        }
        rows.extend(screen.rows(0, COLUMNS));
        Vec::from_iter(rows.iter().map(|row| row.trim_end())).join("\n")
    }

    /// The cell at which `text` starts.
    pub fn cell(&self, text: &str) -> vt100::Cell {
        let screen = self.screen();
        let mut found = screen.rows(0, COLUMNS).zip(0..).filter_map(|(line, row)| {
            screen.cell(row, line[..line.find(text)?].chars().count() as u16)
        });
        found.next().unwrap().clone()
    }

    pub async fn shows(&self, part: &str) -> String {
        self.until(|text| text.contains(part)).await
    }

    /// Waits for `part`, with no turn running.
    pub async fn rests_on(&self, part: &str) -> String {
        self.until(|text| text.contains(part) && !text.contains("s · ")).await
    }

    pub async fn until(&self, is_done: impl Fn(&str) -> bool) -> String {
        eventually(async || Some(self.text()).filter(|text| is_done(text))).await
    }

    pub async fn exit_code(&mut self) -> i32 {
        let status = self.child.wait().await.unwrap();
        (&mut self.reader).await.unwrap();
        status.code().unwrap()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        // A test that hangs is dropped before it panics. The output of one that passes is not shown.
        eprintln!("--- the terminal\n{}", self.text().trim_end());
    }
}
