//! Deciding approvals in `outlast chat`.

use serde_json::json;

use super::{HOSTILE, add_guardrail, ask_a_person, assert_harmless, command, propose, pty::Pty};
use crate::support::{Backend, assert_contains, world::World};

on!(the_exact_arguments_are_shown_and_typing_ahead_decides_nothing: sqlite = Sqlite);
on!(a_second_yes_does_not_answer_the_next_approval: sqlite = Sqlite);
on!(a_sub_agents_approval_is_asked_too: sqlite = Sqlite);

const CHAT: &[&str] = &["chat", "--agent", "a"];

async fn the_exact_arguments_are_shown_and_typing_ahead_decides_nothing(backend: Backend) {
    let world = World::start(backend).await;
    add_guardrail(&world).await;
    let mut chat = Pty::chat(&command(&world, CHAT)).await;
    chat.press("Weather?\ry").await;
    chat.shows("› y").await;
    propose(&world, "getWeather", json!({ "city": "Os\u{202e}lo\u{200b}\u{1b}[2J" })).await;
    assert_contains(chat.shows("Approve?").await, r#""city": "Os\u202elo\u200b\u001b[2J""#);

    chat.press("\r").await;
    chat.shows("it was not used").await;
    assert_eq!(world.agent("approvals", json!({})).await.as_array().unwrap().len(), 1);
    assert_eq!(world.weather.count(), 0);

    chat.press("y\r").await;
    world.weather.next().await.find_city();
    assert_contains(chat.shows("✓ getWeather").await, "Approved: Go on?");
    assert_harmless(&chat.output());
}

async fn a_second_yes_does_not_answer_the_next_approval(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("Go").await;
    let calls = ["one", "two"].map(|id| (id, "humanApproval", json!({ "question": id })));
    world.model.next().await.call(&calls);
    let _thinking = world.model.next().await;
    let mut chat = Pty::start(&command(&world, CHAT));
    assert_eq!(chat.shows("Approve?").await.matches("Approval needed").count(), 1);

    chat.press("y\ry\r").await;
    chat.until(|text| text.matches("Approval needed").count() == 2 && text.contains("Approve?"))
        .await;
    let waiting = world.agent("approvals", json!({})).await;
    assert_eq!(waiting.as_array().unwrap().len(), 1);

    let elsewhere = json!({ "approvalId": waiting[0]["approvalId"], "decision": "rejected" });
    world.agent("resolveApproval", elsewhere).await;
    chat.until(|text| !text.contains("Approve?")).await;
}

async fn a_sub_agents_approval_is_asked_too(backend: Backend) {
    let world = World::start(backend).await;
    let mut chat = Pty::chat(&command(&world, CHAT)).await;
    chat.press("Delegate\r").await;
    let child = json!({ "name": "Clerk", "initialMessage": "Pay" });
    world.model.next().await.call(&[("child", "createSubAgent", child)]);
    ask_a_person(&world, &format!("Pay 7 euros?{HOSTILE}")).await;
    let text = chat.shows("Approve?").await;
    assert_contains(&text, "Approval needed by the sub-agent Clerk");
    assert_contains(&text, "Pay 7 euros?");

    chat.press("no, too dear\r").await;
    let request = world.model.next().await;
    assert_contains(request.last(), "too dear");
    request.say("Not paid.");
    world.model.next().await.say("It was not paid.");
    chat.rests_on("It was not paid.").await;
    assert_harmless(&chat.output());
}
