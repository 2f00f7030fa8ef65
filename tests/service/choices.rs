//! The model, the effort and the budget, for each agent and for each message.

use super::*;

on_both_engines!(agents_and_messages_choose_their_model_and_budget);

const SETTINGS: &str = r#"
    effort = "low"
    max_steps = 3
    prices = { "openai-compatible:dear" = { input = 100000.0, output = 0.0 } }
"#;

async fn agents_and_messages_choose_their_model_and_budget(backend: Backend) {
    let mut world = serve(backend, SETTINGS).await;
    a_messages_model_stays_with_the_agent(Agent::new(&world, "chooser")).await;
    a_queued_choice_leaves_the_running_turn_alone(Agent::new(&world, "patient")).await;
    a_messages_budget_lasts_one_turn_and_cannot_raise_the_services(&world).await;
    money_is_counted_at_the_chosen_models_price(&world).await;
    a_choice_that_cannot_work_is_refused(Agent::new(&world, "wrong")).await;
    a_turn_that_cannot_start_fails_and_the_next_works(&mut world).await;
}

fn choice(request: &Request) -> Value {
    json!([request.body["model"], request.body["reasoning_effort"]])
}

async fn a_messages_model_stays_with_the_agent(agent: Agent<'_>) {
    let cases = [
        (json!({}), json!(["scripted", "low"])),
        (json!({ "model": " openai-compatible:big ", "effort": "high" }), json!(["big", "high"])),
        (json!({ "model": " ", "effort": "minimal" }), json!(["big", "high"])),
        (json!({ "model": "openai-compatible:small" }), json!(["small", null])),
    ];
    for (number, (mut message, chosen)) in cases.into_iter().enumerate() {
        message["message"] = "Hello".into();
        let request = agent.begin_with(message).await;
        assert_eq!(choice(&request), chosen);
        agent.finish(request, &format!("Hi {number}.")).await;
    }
    assert_eq!(agent.read("profile").await["model"], "openai-compatible:small");

    agent.call("updateProfile", json!({ "model": null, "effort": "medium" })).await;
    let request = agent.begin("Hello").await;
    assert_eq!(choice(&request), json!(["scripted", "medium"]));
    agent.finish(request, "Back.").await;
}

async fn a_queued_choice_leaves_the_running_turn_alone(agent: Agent<'_>) {
    let with = |model| json!({ "message": "Next", "model": format!("openai-compatible:{model}") });
    let request = agent.begin("Go").await;
    agent.call("ask", with("big")).await;
    let regretted = agent.call("ask", with("regretted")).await;
    agent.call("withdraw", json!({ "messageId": regretted["messageId"] })).await;
    let request = agent.run(request, &[program("p", "async () => 1")]).await;
    assert_eq!(request.body["model"], "scripted");

    let next = agent.announcing("profile", async {
        request.say("First.");
        let next = agent.world.model.next().await;
        assert_eq!(next.body["model"], "big");
        agent.finish(next, "Second.").await;
    });
    next.await;
}

/// How many times the model may call tools before it has to sum up.
async fn steps_allowed(agent: &Agent<'_>, budget: Value) -> usize {
    let mut request = agent.begin_with(json!({ "message": "Work", "budget": budget })).await;
    let mut steps = 0;
    while !offered(&request).is_empty() {
        request = agent.run(request, &[("", "getWeather", json!({}))]).await;
        steps += 1;
    }
    let summary = format!("{steps} of {budget}");
    request.say(&summary);
    agent.sees(&format!("stopped: {summary}")).await;
    steps
}

async fn a_messages_budget_lasts_one_turn_and_cannot_raise_the_services(world: &World) {
    let agent = Agent::with_profile(world, "thrifty", json!({ "budget": { "steps": 2 } })).await;
    assert_eq!(steps_allowed(&agent, json!({ "steps": 1 })).await, 1);
    assert_eq!(steps_allowed(&agent, Value::Null).await, 2);
    assert_eq!(steps_allowed(&agent, json!({ "toolCalls": 100 })).await, 2);
    assert_eq!(steps_allowed(&agent, json!({ "steps": 100 })).await, 3);
    assert_eq!(agent.read("profile").await["budget"], json!({ "steps": 2 }));
}

async fn money_is_counted_at_the_chosen_models_price(world: &World) {
    let profile = json!({ "model": "openai-compatible:dear", "budget": { "dollars": 0.5 } });
    let agent = Agent::with_profile(world, "spender", profile).await;
    agent.begin("Work").await.call(&[("w", "getWeather", json!({}))]);
    assert_eq!(agent.sees("stopped").await["usage"]["cost"], 1.0);
    assert_eq!(agent.sees("stop").await["cause"], "cost_limit");
    let unpriced = json!({ "message": "Work", "model": "openai-compatible:unpriced" });
    agent.refuses("ask", unpriced, 400, "price").await;
}

async fn a_choice_that_cannot_work_is_refused(agent: Agent<'_>) {
    for (mut choice, status, cause) in [
        (json!({ "model": "nobody:knows" }), 400, "nobody"),
        (json!({ "model": "m".repeat(257) }), 413, "256 bytes"),
        (json!({ "model": "openai-compatible:big", "effort": "heroic" }), 400, "effort"),
        (json!({ "budget": { "steps": 0 } }), 400, "more than zero"),
        (json!({ "budget": { "seconds": -1 } }), 400, "more than zero"),
        (json!({ "budget": { "euros": 1 } }), 400, "euros"),
        (json!({ "budget": { "dollars": 1 } }), 400, "price"),
    ] {
        agent.refuses("updateProfile", choice.clone(), status, cause).await;
        choice["message"] = "Hello".into();
        agent.refuses("ask", choice.clone(), status, cause).await;
        agent.refuses("askAndWait", choice, status, cause).await;
    }
    assert_eq!(agent.story().await, [""; 0]);
    assert_eq!(agent.version("profile").await, 0);
}

async fn a_turn_that_cannot_start_fails_and_the_next_works(world: &mut World) {
    write_settings(&world.serve, "");
    world.crash_and_restart().await;
    let agent = Agent::new(world, "spender");
    agent.ask("The price has gone").await;
    assert_contains(&agent.sees("failed").await["text"], "price");

    agent.call("updateProfile", json!({ "budget": null })).await;
    let request = agent.begin("Again").await;
    assert_contains(&request.body, "The price has gone");
    agent.finish(request, "Working.").await;
}
