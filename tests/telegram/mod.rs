//! The Telegram bot, against a stand-in for the Bot API.

mod approvals;
mod chat;
mod operating;
pub mod stand_in;

use std::process::Command;

use serde_json::{Value, json};

use self::stand_in::{ANN, BotApi, GROUP, TOKEN};
use crate::support::{Backend, assert_contains, eventually, process::outlast, world::World};

const STRANGER: i64 = 666;

async fn serve(backend: Backend) -> (World, BotApi) {
    serve_with(backend, |_| {}).await
}

async fn serve_with(backend: Backend, configure: impl FnOnce(&mut Command)) -> (World, BotApi) {
    let telegram = BotApi::start();
    let program = outlast();
    let world = World::start_with(backend, &program, |serve| {
        telegram.configure(serve);
        configure(serve);
    });
    (world.await, telegram)
}

/// Ann writes, and the model answers.
async fn exchange(world: &World, telegram: &BotApi, message: &str, answer: &str) {
    telegram.write(ANN, message);
    let request = world.model.next().await;
    assert_eq!(request.last(), message);
    request.say(answer);
    assert_eq!(telegram.sees(answer).await.chat, ANN);
}

fn anns_agent() -> String {
    format!("telegram-{ANN}")
}
