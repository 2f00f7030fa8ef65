//! A page in a real browser. Selectors are Playwright's, and each action waits for its element.

use std::{env, process::Stdio};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::support::{process::tools, world::World};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/web/browser.mjs");
pub const MESSAGE: &str = "[aria-label=Message]";

/// The browser closes when this is dropped, since its driver's input ends.
pub struct Page {
    commands: ChildStdin,
    results: Lines<BufReader<ChildStdout>>,
}

impl Page {
    pub fn blank(world: &World) -> Self {
        Self::for_origin(&world.api)
    }

    pub fn for_origin(origin: &str) -> Self {
        let mut driver = Command::new("node");
        let browser = env::var("CHROMIUM").unwrap_or("chromium".into());
        driver.arg(DRIVER).arg(tools()).args([browser.as_str(), origin]);
        let mut driver = driver.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let results = BufReader::new(driver.stdout.take().unwrap()).lines();
        Self { commands: driver.stdin.take().unwrap(), results }
    }

    /// That of the agent `a`.
    pub async fn open(world: &World) -> Self {
        let mut page = Self::blank(world);
        page.act(&["open", "/?agent=a"]).await;
        page
    }

    /// Runs one of the commands of `browser.mjs`.
    pub async fn read<T: DeserializeOwned>(&mut self, command: &[&str]) -> T {
        self.commands.write_all(format!("{}\n", json!(command)).as_bytes()).await.unwrap();
        let line = self.results.next_line().await.unwrap();
        let line = line.expect("the browser did not start; run the tests with scripts/test");
        let result: Result<T, String> = serde_json::from_str(&line).unwrap();
        result.unwrap_or_else(|why| panic!("{command:?}: {why}"))
    }

    pub async fn act(&mut self, command: &[&str]) {
        self.read::<Value>(command).await;
    }

    pub async fn sees(&mut self, selector: &str, text: &str) {
        self.act(&["sees", selector, text]).await;
    }

    pub async fn texts(&mut self, selector: &str) -> Vec<String> {
        self.read(&["texts", selector]).await
    }

    /// Clicks the button or the link that has this name.
    pub async fn click(&mut self, name: &str) {
        let named = format!("button:text-is({name:?}), a:text-is({name:?}), [aria-label={name:?}]");
        self.act(&["click", &named]).await;
    }

    pub async fn fill(&mut self, name: &str, text: &str) {
        self.act(&["fill", &format!("[name={name}]"), text]).await;
    }

    pub async fn send(&mut self, message: &str) {
        self.act(&["fill", MESSAGE, message]).await;
        self.act(&["press", MESSAGE, "Enter"]).await;
    }

    /// Once the turn has ended with `last_answer`, a reload must change nothing.
    pub async fn assert_same_as_a_fresh_load(&mut self, last_answer: &str) {
        self.sees(".answer", last_answer).await;
        self.act(&["lacks", ".queued, .approval, .offline"]).await;
        let live = self.texts(".transcript").await;
        self.act(&["reload"]).await;
        self.sees(".answer", last_answer).await;
        assert_eq!(live, self.texts(".transcript").await);
        self.assert_no_faults().await;
    }

    /// No script has thrown, broken the page's policy or asked another host for anything.
    pub async fn assert_no_faults(&mut self) {
        assert_eq!(self.read::<Vec<String>>(&["faults"]).await, [""; 0]);
    }
}
