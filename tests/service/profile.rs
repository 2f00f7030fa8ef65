//! Reading and changing a profile, and what a turn makes of it.

use super::*;

on_both_engines!(a_profile_shapes_the_turns_that_follow);

async fn a_profile_shapes_the_turns_that_follow(backend: Backend) {
    let world = serve(backend, "instructions = 'You work for Acme.'").await;
    an_update_replaces_only_the_fields_that_it_has(Agent::new(&world, "edited")).await;
    a_running_turn_keeps_the_profile_that_it_began_with(Agent::new(&world, "busy")).await;
    a_bad_update_changes_nothing(Agent::new(&world, "bad")).await;
}

async fn an_update_replaces_only_the_fields_that_it_has(agent: Agent<'_>) {
    let tools = grants(json!({}))["tools"].clone();
    let mut profile =
        json!({ "guardrails": [], "memories": [], "webSearchEnabled": true, "tools": tools });
    assert_eq!(agent.read("profile").await, profile);
    assert_eq!(agent.call("profile", json!({})).await, profile);

    let rules = json!([{ "id": " mail ", "rule": " Ask first. " }]);
    let update = json!({ "instructions": " Be brief. ", "guardrails": rules });
    let (heard, _) = tokio::join!(
        agent.call("watch", json!({ "afterRevision": 0 })),
        agent.call("updateProfile", update)
    );
    let versions = json!({ "history": 0, "profile": 1, "approvals": 0, "schedules": 0 });
    assert_eq!(heard, json!({ "revision": 1, "versions": versions }));
    agent.call("updateProfile", json!({ "webSearchEnabled": false })).await;
    profile["guardrails"] = json!([{ "id": "mail", "rule": "Ask first." }]);
    profile["webSearchEnabled"] = false.into();
    let mut instructed = profile.clone();
    instructed["instructions"] = "Be brief.".into();
    assert_eq!(agent.read("profile").await, instructed);

    for nothing in [json!(" \n"), Value::Null] {
        agent.call("updateProfile", json!({ "instructions": "Again" })).await;
        agent.call("updateProfile", json!({ "instructions": nothing })).await;
        assert_eq!(agent.read("profile").await, profile);
    }
    agent.announcing("profile", agent.call("updateProfile", json!({}))).await;
}

async fn a_running_turn_keeps_the_profile_that_it_began_with(agent: Agent<'_>) {
    let profile = json!({ "instructions": "Speak French.", "guardrails": [] });
    agent.call("initialize", json!({ "name": "Ada", "profile": profile })).await;
    let request = agent.begin("Hello").await;
    let instructions = texts(&request)[0].to_owned();
    assert!(instructions.ends_with("\n\nYou work for Acme.\n\nSpeak French."), "{instructions}");
    assert_contains(texts(&request)[1], r#"Your name is "Ada"."#);
    assert_eq!(request.last(), "Hello");

    let mut update = grants(json!({ "builtin": only(&["webSearch", "searchMemories"]) }));
    update["instructions"] = "Speak Dutch.".into();
    update["webSearchEnabled"] = false.into();
    agent.call("updateProfile", update).await;
    let request = agent.run(request, &[manage("m", [remember("The colour", "Blue")])]).await;
    assert_contains(request.result("m"), "mem0");
    assert!(texts(&request)[0] == instructions && offered(&request).contains(&"webSearch"));
    agent.finish(request, "Bonjour.").await;

    let request = agent.begin("Again").await;
    assert!(texts(&request)[0].ends_with("Speak Dutch."));
    assert_eq!(offered(&request), ["readToolResult", "searchMemories"]);
    agent.finish(request, "Hallo.").await;
}

async fn a_bad_update_changes_nothing(agent: Agent<'_>) {
    let rules = |count, id: &str, rule: &str| json!({ "guardrails": vec![json!({ "id": id, "rule": rule }); count] });
    let servers = |count, id: &str| {
        grants(json!({ "mcp": vec![json!({ "serverId": id, "tools": only(&[]) }); count] }))
    };
    for (update, status, cause) in [
        (json!({ "instruction": "Typo" }), 400, "unknown field `instruction`"),
        (json!({ "guardrails": null }), 400, "guardrails"),
        (json!({ "instructions": "i".repeat(257 << 10) }), 413, "256 KiB"),
        (json!({ "contextWindow": 10 }), 400, "window"),
        (rules(2, "a", "Rule"), 400, "two guardrails have the id `a`"),
        (rules(65, "a", "Rule"), 400, "at most 64 guardrails"),
        (rules(1, " ", "Rule"), 400, "`guardrails.id` is empty"),
        (rules(1, "*", "Rule"), 400, "cannot have the id `*`"),
        (rules(1, "a", &"r".repeat(9 << 10)), 413, "8 KiB"),
        (json!({ "tools": { "builtin": only(&[]) } }), 400, "dynamic"),
        (grants(json!({ "builtin": { "mode": "some" } })), 400, "some"),
        (grants(json!({ "builtin": only(&["a"; 513]) })), 400, "at most 512"),
        (grants(json!({ "dynamic": only(&[""]) })), 400, "`names` is empty"),
        (grants(json!({ "mcpDefault": "all" })), 400, "mcpDefault"),
        (servers(2, "crm"), 400, "`crm` twice"),
        (servers(33, "crm"), 400, "at most 32 servers"),
        (servers(1, &"s".repeat(65)), 413, "64 bytes"),
    ] {
        agent.refuses("updateProfile", update, status, cause).await;
    }
    assert_eq!(agent.read("profile").await, Agent::new(agent.world, "new").read("profile").await);
    assert_eq!(agent.version("profile").await, 0);
}
