//! Results and conversations that are too large to show the model whole.

use super::*;
use crate::support::outside::{chunk, event};

on_both_engines!(a_conversation_stays_inside_its_agents_window);

const SETTINGS: &str = "compactor_model = 'openai-compatible:compactor'";

async fn a_conversation_stays_inside_its_agents_window(backend: Backend) {
    let world = serve(backend, SETTINGS).await;
    a_large_result_is_previewed(Agent::new(&world, "reader")).await;
    a_long_chat_is_summarised_between_turns(small(&world, "chatter").await).await;
    a_long_turn_is_summarised_and_keeps_its_request(small(&world, "worker").await).await;
}

async fn small<'a>(world: &'a World, id: &str) -> Agent<'a> {
    let mut profile = grants(json!({ "builtin": only(&["executeProgram"]) }));
    profile["contextWindow"] = 8_000.into();
    let agent = Agent::with_profile(world, id, profile).await;
    agent.call("initialize", json!({ "name": "Kim" })).await;
    agent
}

async fn a_large_result_is_previewed(agent: Agent<'_>) {
    let large = program("p", "async () => 'x'.repeat(30000) + 'middle' + 'x'.repeat(30000)");
    let request = agent.run(agent.begin("Go").await, &[large]).await;
    assert_lacks(request.result("p"), "middle");
    assert_contains(request.result("p"), "readToolResult");
    agent.finish(request, "Long.").await;
}

fn is_for_a_summary(request: &Request) -> bool {
    request.body["model"] == "compactor"
}

async fn a_long_turn_is_summarised_and_keeps_its_request(agent: Agent<'_>) {
    let work_until_summary = async |mut request: Request| {
        while !is_for_a_summary(&request) {
            request = agent.run(request, &[program("", "async () => 'word '.repeat(300)")]).await;
        }
        request
    };
    let summary = work_until_summary(agent.begin("Find the part").await).await;
    summary.say("<Nothing> so far.");
    let request = agent.world.model.next().await;
    assert_contains(texts(&request)[1], r"\u003cNothing\u003e so far.");
    assert_contains(texts(&request)[2], r#"Your name is "Kim"."#);
    assert_eq!(texts(&request)[3], "Find the part");
    assert_contains(json!(agent.history().await), "Shortened the conversation");

    // A failed summary loses nothing.
    work_until_summary(request).await.refuse(400, "No");
    let request = agent.world.model.next().await;
    assert_contains(texts(&request)[1], "so far.");
    assert!(!is_for_a_summary(&request) && request.messages().len() > 15);
}

async fn a_long_chat_is_summarised_between_turns(agent: Agent<'_>) {
    let model = &agent.world.model;
    agent.finish(agent.begin("The first question").await, &"long ".repeat(1_500)).await;
    // By the provider's count, the conversation is nearly due for one.
    let usage = json!({ "prompt_tokens": 4_400, "completion_tokens": 1 });
    let end = json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage });
    let reply = [chunk(json!({ "content": "Short." })), end].map(event).concat();
    agent.begin("The second").await.send(reply.into());
    let summary = model.next().await;
    assert!(is_for_a_summary(&summary));
    assert_contains(summary.last(), "The first question");

    agent.finish(agent.begin("Meanwhile").await, "I did not wait.").await;
    let history = agent.history().await;
    summary.say("They asked twice.");
    let mut turns = 0;
    eventually(async || {
        turns += 1;
        let request = agent.begin("And now?").await;
        let is_summarised = texts(&request)[1].contains("They asked twice.");
        agent.finish(request, &format!("Answer {turns}.")).await;
        is_summarised.then_some(())
    })
    .await;
    assert!(agent.history().await.starts_with(&history));
}
