//! Naming an agent, odd ids, and retiring.

use super::*;

on_both_engines!(an_agent_is_named_used_and_retired);

async fn an_agent_is_named_used_and_retired(backend: Backend) {
    let world = serve(backend, "").await;
    only_an_unused_agent_can_be_initialized(&world).await;
    retiring_ends_the_turn_and_keeps_only_the_history(Agent::new(&world, "retiree")).await;
    any_id_is_an_agent_of_its_own(&world).await;
}

async fn only_an_unused_agent_can_be_initialized(world: &World) {
    let agent = Agent::new(world, "named");
    assert_eq!(agent.read("metadata").await, json!({ "name": "named" }));
    let twice = json!([{ "id": "a", "rule": "One" }, { "id": "a", "rule": "Two" }]);
    for (body, status, cause) in [
        (json!({ "name": " " }), 400, "`name` is empty"),
        (json!({ "name": "é".repeat(257) }), 400, "256 characters"),
        (json!({ "name": "Ada", "profile": {} }), 400, "guardrails"),
        (json!({ "name": "Ada", "profile": { "guardrails": twice } }), 400, "two guardrails"),
        (json!({ "name": "Ada", "parentAgentId": "boss" }), 403, "child"),
    ] {
        agent.refuses("initialize", body, status, cause).await;
    }

    let profile = json!({ "instructions": "Be brief.", "guardrails": [] });
    let initialize = agent.call("initialize", json!({ "name": " Ada ", "profile": profile }));
    assert_eq!(agent.announcing("profile", initialize).await, Value::Null);
    agent.call("initialize", json!({ "name": "Bea", "profile": { "guardrails": [] } })).await;
    agent.refuses("initialize", json!({ "name": "A", "parentAgentId": "b" }), 409, "parent").await;
    assert_eq!(agent.read("metadata").await, json!({ "name": "Ada" }));
    assert_eq!(agent.read("profile").await["instructions"], "Be brief.");

    let used = Agent::new(world, "used");
    used.finish(used.begin("Hello").await, "Hi.").await;
    used.call("initialize", json!({ "name": "Too late" })).await;
    assert_eq!(used.read("metadata").await, json!({ "name": "used" }));
}

fn write(content: &str) -> (&str, &str, Value) {
    ("write", "writeFile", json!({ "path": "note.txt", "content": content }))
}

/// How many sandboxes hold that file.
fn notes_in(directory: &std::path::Path) -> usize {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|it| usize::from(it.file_name() == "note.txt") + notes_in(&it.path())).sum()
}

async fn retiring_ends_the_turn_and_keeps_only_the_history(agent: Agent<'_>) {
    let (world, untouched) = (agent.world, agent.read("profile").await);
    agent.call("updateProfile", json!({ "instructions": "Be brief." })).await;
    let later = json!({ "scheduleId": "s", "message": "Wake", "delaySeconds": 3600, "repeatEverySeconds": null, "whenBusy": "queue" });
    agent.call("createSchedule", later.clone()).await;
    let work = [write("Mine"), manage("m", [remember("The colour", "Blue")])];
    let request = agent.run(agent.begin("Work").await, &work).await;
    let asking = [("h", "humanApproval", json!({ "question": "Go on?" }))];
    agent.run(request, &asking).await.say("Waiting.");
    let approval = agent.approval().await;
    agent.refuses("retire", json!({ "parentAgentId": "boss" }), 403, "parent").await;

    let waiting = agent.refuses("askAndWait", json!({ "message": "Next" }), 410, "retired");
    tokio::join!(waiting, async {
        eventually(async || agent.read("queue").await.get(0).cloned()).await;
        agent.announcing("profile", agent.call("retire", json!({}))).await;
    });
    assert_eq!(agent.decide(&approval, "approved").await, false);
    let summary = world.model.next().await;
    assert_eq!(notes_in(world.directory.path()), 1, "the turn has yet to end");
    summary.say("Goodbye.");
    agent.sees("interrupted: Goodbye.").await;
    eventually(async || (notes_in(world.directory.path()) == 0).then_some(())).await;

    let message = json!({ "message": "Hello", "reason": "Stop", "name": "Ada" });
    for (handler, body) in [
        ("ask", message.clone()),
        ("steer", message.clone()),
        ("interrupt", message.clone()),
        ("interrupt", json!({ "reason": "Stop" })),
        ("initialize", message),
        ("metadata", Value::Null),
        ("updateProfile", json!({})),
        ("deleteMemory", json!({ "id": "mem0" })),
        ("createSchedule", later),
    ] {
        agent.refuses(handler, body, 410, "retired").await;
    }
    let story = agent.story().await;
    agent.call("deliver", json!({ "source": "crm", "message": "Hi", "whenBusy": "queue" })).await;
    agent.call("retire", json!({})).await;
    for handler in ["queue", "approvals", "schedules"] {
        assert_eq!(agent.read(handler).await, json!([]), "{handler}");
    }
    assert_eq!(agent.call("readMemories", json!({ "ids": ["mem0"] })).await, json!([]));
    assert_eq!(agent.read("profile").await, untouched);
    let retired = json!({ "turnId": null, "isLive": false, "approvalIds": [], "isRetired": true });
    assert_eq!(agent.read("status").await, retired);
    assert_eq!((&*story[0], agent.story().await), ("turn: Work", story.clone()));
}

async fn any_id_is_an_agent_of_its_own(world: &World) {
    let longest = "é".repeat(512);
    let ids =
        ["../../up", "a/b", "a%2Fb", "A/B", "a b?c#d+e", "猫 🐈", "nul\0\n", "send", &longest];
    for id in ids {
        let agent = Agent::new(world, id);
        assert_eq!(agent.read("metadata").await, json!({ "name": id }));
        let request = agent.begin("Hello").await;
        assert_eq!(texts(&request)[1..], ["Hello"]);
        let request = agent.run(request, &[write(id), manage("m", [remember("Id", "It")])]).await;
        assert_contains(request.result("m"), "mem0");
        agent.finish(request, "Hi.").await;
    }
    assert_eq!(notes_in(&world.directory.path().join("data")), ids.len());

    let too_long = Agent::new(world, &format!("{longest}x"));
    too_long.refuses("ask", json!({ "message": "Hello" }), 400, "1024 bytes").await;
    too_long.refuses("updateProfile", json!({}), 400, "1024 bytes").await;
}
