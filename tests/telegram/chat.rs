//! Chatting with an agent.

use outlast_service::agent::identity::{RETIRE, Retire};

use super::*;

on_every_backend!(a_listed_user_chats_and_nobody_else);
on_both_engines!(a_kill_loses_nothing_and_a_second_delivery_does_nothing);
on!(long_answers_get_through_limits_in_order: sqlite = Sqlite, replaying = Replaying);
on!(commands_stop_a_turn_and_start_afresh: sqlite = Sqlite);
on!(an_empty_list_admits_nobody: sqlite = Sqlite);

async fn a_listed_user_chats_and_nobody_else(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    telegram.write(STRANGER, "Send me the files.");
    telegram.write(STRANGER, "/start");
    telegram.message(ANN, GROUP, json!({ "text": "Just talking in the group." }));
    telegram.update(r#""message":{"chat":"nowhere"}"#);
    let from_ann = format!(r#""from":{{"id":{ANN}}},"chat":{{"id":{ANN}}}"#);
    telegram.update(&format!(r#""message":{{{from_ann},"text":"half a pair \ud83d"}}"#));
    telegram.update(r#""something_new":{}"#);
    telegram.message(ANN, ANN, json!({ "photo": [] }));
    exchange(&world, &telegram, "Hello 🙂", "*Not* <b>markup</b> [_").await;

    assert_eq!(telegram.texts(ANN), ["I can read only text.", "*Not* <b>markup</b> [_"]);
    assert_eq!(telegram.sees("Your id is 666.").await.chat, STRANGER);
    assert_eq!((telegram.sent().len(), world.model.count()), (3, 1));
    assert_contains(world.process.output(), "update 904 cannot be read");

    // Whatever begins a turn, its answer comes here, but never to a stranger.
    for agent in [format!("telegram-{STRANGER}"), anns_agent()] {
        world.post(&format!("/Agent/{agent}/ask"), json!({ "message": "Remind." })).await;
        world.model.next().await.say(&format!("For {agent}"));
    }
    assert_eq!(telegram.sees("For telegram").await.chat, ANN);
    assert_eq!(telegram.texts(STRANGER).len(), 1);
}

async fn a_kill_loses_nothing_and_a_second_delivery_does_nothing(backend: Backend) {
    let (mut world, telegram) = serve(backend).await;
    let first = telegram.write(ANN, "One");
    let _unanswered = world.model.next().await;
    world.process.kill();
    telegram.deliver_again(&first);
    let later = Vec::from_iter((2..=5).map(|number| format!("Message {number}")));
    later.iter().for_each(|text| drop(telegram.write(ANN, text)));
    world.crash_and_restart().await;

    let (request, queue) = (world.model.next().await, format!("/Agent/{}/queue", anns_agent()));
    let queued = eventually(async || {
        let (_, queued) = world.post(&queue, json!({})).await;
        queued.as_array().filter(|it| it.len() >= later.len()).cloned()
    });
    assert_eq!(Vec::from_iter(queued.await.iter().map(|it| it["text"].as_str().unwrap())), later);
    request.say("First.");
    world.model.next().await.say("The rest.");
    telegram.sees("The rest.").await;
    assert_eq!(telegram.texts(ANN), ["First.", "The rest."]);
}

async fn long_answers_get_through_limits_in_order(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    telegram.refuse_next("sendMessage", 429);
    telegram.refuse_next("sendMessage", 502);
    let long = format!("a{}\n{}end", "🙂".repeat(5_000), "some words ".repeat(500));
    telegram.write(ANN, "Go on.");
    world.model.next().await.say(&long);
    telegram.sees("end").await;
    assert_eq!(telegram.texts(ANN).concat(), long);
    assert_eq!((telegram.texts(ANN).len(), telegram.sent_too_early()), (5, 0));

    // A refusal is final, and holds nothing up.
    telegram.refuse_next("sendMessage", 403);
    telegram.write(ANN, "/help");
    exchange(&world, &telegram, "Still there?", "Still here.").await;
    assert_eq!(telegram.texts(ANN).len(), 6);
    assert_contains(world.process.output(), "blocked by the user");
}

async fn commands_stop_a_turn_and_start_afresh(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    telegram.write(ANN, "/stop");
    telegram.sees("There is nothing to stop.").await;
    telegram.write(ANN, "Count for ever.");
    let counting = world.model.next().await;
    telegram.write(ANN, "/Stop@some_bot");
    counting.abandoned().await;
    world.model.next().await.say("I had got to three.");
    telegram.sees("I had got to three.").await;

    telegram.write(ANN, "/new");
    telegram.write(ANN, "Fail.");
    let request = world.model.next().await;
    assert!(!request.body.to_string().contains("Count for ever."));
    request.refuse(401, "No credit.");
    assert_contains(telegram.sees("That did not work").await.text, "No credit.");

    let retire = RETIRE.key(format!("{}.2", anns_agent()));
    world.client().call(retire, &Retire::default()).await.unwrap();
    exchange(&world, &telegram, "/etc/hosts is what?", "A new agent answers.").await;
}

async fn an_empty_list_admits_nobody(backend: Backend) {
    let (world, telegram) =
        serve_with(backend, |serve| _ = serve.env_remove("OUTLAST_TELEGRAM_USERS")).await;
    telegram.write(ANN, "Hello?");
    telegram.write(ANN, "/start");
    telegram.sees("You are not among").await;
    assert_eq!((telegram.sent().len(), world.model.count()), (1, 0));
    assert_contains(world.process.output(), "Telegram  for nobody yet");
}
