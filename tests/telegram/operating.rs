//! Settings, failures, replicas, and what is left in storage.

use std::{fs, time::Instant};

use outlast::{App, Context, Handler};
use outlast_service::{Service, Settings, telegram};
use tempfile::TempDir;

use super::*;
use crate::support::{
    free_address, http,
    process::{Process, clean},
};

on!(one_replica_reads_and_another_takes_over: restate = Restate);
on!(nothing_of_a_message_is_kept_by_the_bot: restate = Restate);
on!(an_erased_agent_leaves_no_text_and_its_chat_goes_on: sqlite = Sqlite);
on!(failures_are_logged_without_the_token: sqlite = Sqlite);

#[test]
fn settings_that_cannot_work_stop_the_start() {
    for (file, token, words) in [
        (
            "[telegram]\nusers = [1]",
            "",
            "`telegram.users`: there is no bot; set OUTLAST_TELEGRAM_TOKEN",
        ),
        ("[telegram]\nusers = [-5]", TOKEN, "a group's goes in `chat`"),
        ("[telegram]\nusers = [\"@ann\"]", TOKEN, "a number"),
        ("[telegram]\ntoken = \"x\"", "", "tokens go in the environment"),
        ("users = [1]", TOKEN, "move it under [telegram]"),
        ("", "bot1:token-marker/x", "is not like 123456:ABC-def"),
    ] {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("outlast.toml"), file).unwrap();
        let mut serve = clean(outlast(), directory.path());
        serve.arg("serve").env("OUTLAST_TELEGRAM_TOKEN", token);
        let ran = serve.env("OUTLAST_TELEGRAM_BASE_URL", "http://127.0.0.1:1").output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert_contains(&said, words);
        assert!(!ran.status.success() && !said.contains("token-marker"));
    }
}

#[tokio::test]
async fn sending_with_no_bot_says_what_to_set() {
    const SEND: Handler<Option<i64>, ()> = Handler::new("Own", "send");
    let (data, mut settings) = (TempDir::new().unwrap(), Settings::default());
    (settings.model, settings.data) = (Some("demo".into()), Some(data.path().into()));
    (settings.listen, settings.ingress) = (Some(free_address()), Some(free_address()));
    let own = App::new(())
        .bind(SEND, async |ctx: Context, (), chat| telegram::send(&ctx, chat, "Hello.").await);
    let service = Service::start_beside(&settings, Vec::new(), own).await.unwrap();
    for chat in [None, Some(ANN)] {
        let error = service.client().call(SEND, &chat).await.unwrap_err();
        assert_contains(error, "set OUTLAST_TELEGRAM_TOKEN");
    }
}

async fn failures_are_logged_without_the_token(backend: Backend) {
    let nowhere = format!("http://{}", free_address());
    let (mut world, telegram) =
        serve_with(backend, |serve| _ = serve.env("OUTLAST_TELEGRAM_BASE_URL", nowhere)).await;
    let logs = async |world: &World, words: &str| {
        eventually(async || world.process.output().contains(words).then_some(())).await;
        assert!(!world.process.output().contains("token-marker"));
    };
    logs(&world, "getUpdates failed").await;
    world.post(&format!("/Agent/{}/ask", anns_agent()), json!({ "message": "Hello?" })).await;
    world.model.next().await.say("Kept through the outage.");
    logs(&world, "sendMessage failed").await;

    telegram.configure(&mut world.serve);
    telegram.refuse_next("getUpdates", 409);
    world.crash_and_restart().await;
    logs(&world, "webhook is active").await;
    telegram.sees("Kept through the outage.").await;
    exchange(&world, &telegram, "And now?", "All is well.").await;

    world.process.kill();
    assert!(!is_on_disk(&world, "token-marker"));
}

fn is_on_disk(world: &World, words: &str) -> bool {
    fs::read_dir(world.directory.path().join("data")).unwrap().any(|file| {
        String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default()).contains(words)
    })
}

async fn an_erased_agent_leaves_no_text_and_its_chat_goes_on(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    exchange(&world, &telegram, "A hush-hush question.", "A hush-hush answer.").await;
    // A chat's messages go in order, so the bot is done with the answer once this has come.
    telegram.write(ANN, "/help");
    telegram.sees("/approvals").await;
    assert!(is_on_disk(&world, "hush-hush"));
    let (erased, said) = world.command(&["erase", "--yes", "--agent", &anns_agent()]).await;
    assert!(erased, "{said}");
    assert!(!is_on_disk(&world, "hush-hush"));
    exchange(&world, &telegram, "Who am I?", "I do not know.").await;
}

async fn one_replica_reads_and_another_takes_over(backend: Backend) {
    let (mut world, telegram) = serve(backend).await;
    telegram.all_confirmed().await;
    let (start, before) = (Instant::now(), telegram.conflicts());
    let replica = || {
        let mut serve = clean(outlast(), world.directory.path());
        serve.envs(world.variables()).args(["serve", "--restate", &world.ingress]);
        serve.args(["--restate-admin", &world.restate.as_ref().unwrap().admin]);
        serve.args(["--listen", &free_address().to_string()]);
        serve.args(["--endpoint", &free_address().to_string()]);
        telegram.configure(&mut serve);
        Process::start(&mut serve)
    };
    let second = replica();
    eventually(async || second.output().contains("Outlast is serving").then_some(())).await;
    exchange(&world, &telegram, "One", "By either.").await;
    // On a machine that is slow enough, a lease can run out.
    assert!(telegram.conflicts() == before || start.elapsed().as_secs() >= 5);

    world.process.kill();
    exchange(&world, &telegram, "Two", "By the second.").await;
}

async fn nothing_of_a_message_is_kept_by_the_bot(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    exchange(&world, &telegram, "A secret question.", "A secret answer.").await;
    let rows = async |query: &str| {
        let request = http().post(format!("{}/query", world.restate.as_ref().unwrap().admin));
        let request = request.header("accept", "application/json").json(&json!({ "query": query }));
        let answer: Value = request.send().await.unwrap().json().await.unwrap();
        answer["rows"].as_array().unwrap_or_else(|| panic!("{answer}")).clone()
    };
    let kept = "SELECT target FROM sys_invocation WHERE target LIKE 'Telegram%'";
    eventually(async || {
        (rows(kept).await == [json!({ "target": "Telegram/first" })]).then_some(())
    })
    .await;
    let state = rows("SELECT service_name FROM state WHERE service_name LIKE 'Telegram%'").await;
    assert_eq!(state, [json!({ "service_name": "TelegramLease" })]);
}
