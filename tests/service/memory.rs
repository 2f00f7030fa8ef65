//! What an agent remembers, through its tools and through its handlers.

use super::*;

on_both_engines!(memories_are_kept_found_and_forgotten);

async fn memories_are_kept_found_and_forgotten(backend: Backend) {
    let mut world = serve(backend, "").await;
    a_batch_is_applied_whole_or_not_at_all(Agent::new(&world, "keeper")).await;
    world.crash_and_restart().await;
    a_query_is_only_ever_text(Agent::new(&world, "keeper")).await;
    a_turn_is_told_the_count_and_reads_live_data(Agent::new(&world, "keeper")).await;
    many_memories_keep_their_order(Agent::new(&world, "hoarder")).await;
    bad_requests_are_refused(Agent::new(&world, "bad")).await;
}

fn change(operation: &str, id: &str, text: Option<&str>) -> Value {
    json!({ "operation": operation, "id": id, "description": text, "content": text })
}

async fn found(agent: &Agent<'_>, query: &str) -> Value {
    each(&agent.call("searchMemories", json!({ "query": query })).await, "id")
}

async fn a_batch_is_applied_whole_or_not_at_all(agent: Agent<'_>) {
    let first = [
        remember(" The host db-07 ", " It has the invoices. "),
        remember("What's due in March", "The rent"),
        remember("The host db-08", "Spare"),
        remember("Short-lived", "Gone"),
    ];
    let request = agent.begin("Remember").await;
    assert_lacks(&request.body["messages"], "Memories that you have");
    let request = agent.announcing("profile", agent.run(request, &[manage("a", first)])).await;
    let second = [change("update", "mem2", Some("Café in 東京")), change("delete", "mem3", None)];
    let request = agent.run(request, &[manage("b", second)]).await;
    let applied =
        json!([{ "operation": "update", "id": "mem2" }, { "operation": "delete", "id": "mem3" }]);
    assert_eq!(json_of(request.result("b")), json!({ "applied": applied }));

    let sound = || change("delete", "mem0", None);
    let wrong = [
        (vec![sound(), change("update", "mem3", Some("Back"))], "no memory \\\"mem3"),
        (vec![sound(), sound()], "no memory \\\"mem0"),
        (vec![sound(), change("update", "mem1", None)], "`description` is empty"),
        (vec![sound(), remember(&"d".repeat(2049), "Long")], "2 KiB"),
        (vec![sound(), remember("Long", &"c".repeat(65 << 10))], "64 KiB"),
        (vec![remember("One", "Of many"); 101], "at most 100"),
        (vec![], "invalid_input"),
    ];
    let ids = Vec::from_iter((0..wrong.len()).map(|number| format!("wrong{number}")));
    let calls = ids.iter().zip(&wrong).map(|(id, (changes, _))| manage(id, changes.clone()));
    let request = agent.run(request, &Vec::from_iter(calls)).await;
    ids.iter().zip(&wrong).for_each(|(id, (_, why))| assert_contains(request.result(id), why));
    let request =
        agent.run(request, &[manage("c", [remember("Newest", "No id comes twice")])]).await;
    let turn = agent.finish(request, "Kept.").await["turnId"].clone();

    let events = agent.history().await.into_iter().filter(|entry| entry["type"] == "memory");
    let events = Vec::from_iter(events);
    let event = json!({ "role": "event", "type": "memory", "turnId": turn, "changes": applied });
    assert_eq!((events.len(), &events[1]), (3, &event));
    assert_eq!(agent.story().await[1..4], ["started a", "memory", "finished a succeeded"]);
    let listed = &agent.read("profile").await["memories"];
    assert_eq!(each(listed, "id"), json!(["mem0", "mem1", "mem2", "mem4"]));
    assert_eq!(listed[0], json!({ "id": "mem0", "description": "The host db-07" }));
}

async fn a_query_is_only_ever_text(agent: Agent<'_>) {
    for (query, ids) in [
        ("db-07", json!(["mem0"])),
        ("what's due?", json!(["mem1"])),
        ("MAR", json!(["mem1"])),
        ("東京", json!(["mem2"])),
        ("\"host\" AND (NEAR* -", json!(["mem0"])),
        ("invoices", json!([])),
        ("?", json!([])),
    ] {
        assert_eq!(found(&agent, query).await, ids, "{query}");
    }
    assert_eq!(found(&Agent::new(agent.world, "stranger"), "db-07").await, json!([]));
    let ids = json!({ "ids": ["mem2", "mem3", "mem00", "nonsense", "mem0", "mem2"] });
    let whole = json!([
        { "id": "mem0", "description": "The host db-07", "content": "It has the invoices." },
        { "id": "mem2", "description": "Café in 東京", "content": "Café in 東京" },
    ]);
    assert_eq!(agent.call("readMemories", ids).await, whole);
}

async fn a_turn_is_told_the_count_and_reads_live_data(agent: Agent<'_>) {
    let request = agent.begin("What is due?").await;
    assert_contains(texts(&request).iter().nth_back(1).unwrap(), "Memories that you have: 4.");
    let delete = async || agent.call("deleteMemory", json!({ "id": "mem0" })).await;
    assert_eq!([agent.announcing("profile", delete()).await, delete().await], [true, false]);

    let calls = [
        ("s", "searchMemories", json!({ "query": "due db-07" })),
        ("r", "readMemories", json!({ "ids": ["mem0", "mem1"] })),
    ];
    let request = agent.run(request, &calls).await;
    let mut memory = json!({ "id": "mem1", "description": "What's due in March" });
    assert_eq!(json_of(request.result("s")), json!({ "memories": [memory] }));
    memory["content"] = "The rent".into();
    assert_eq!(json_of(request.result("r")), json!({ "memories": [memory], "missing": ["mem0"] }));
    agent.finish(request, "The rent.").await;
}

async fn many_memories_keep_their_order(agent: Agent<'_>) {
    let mut request = agent.begin("Remember it all").await;
    for (hundreds, id) in ["a", "b", "c"].into_iter().enumerate() {
        let facts = (0..100).map(|it| remember(&format!("Fact {}", 100 * hundreds + it), "True"));
        request = agent.run(request, &[manage(id, facts)]).await;
    }
    agent.finish(request, "Kept.").await;
    let ids = Value::from_iter((0..300).map(|number| format!("mem{number}")));
    assert_eq!(each(&agent.read("profile").await["memories"], "id"), ids);
    let best = found(&agent, "fact 299").await;
    assert_eq!((&best[0], best.as_array().unwrap().len()), (&json!("mem299"), 10));
}

async fn bad_requests_are_refused(agent: Agent<'_>) {
    for (handler, body, status, cause) in [
        ("searchMemories", json!({ "query": " " }), 400, "`query` is empty"),
        ("searchMemories", json!({ "query": "q".repeat(9 << 10) }), 413, "8 KiB"),
        ("searchMemories", json!({ "query": "q", "limit": 3 }), 400, "unknown field `limit`"),
        ("readMemories", json!({ "ids": [] }), 400, "`ids` is empty"),
        ("readMemories", json!({ "ids": vec!["mem0"; 101] }), 400, "at most 100"),
        ("deleteMemory", json!({ "id": "" }), 400, "`id` is empty"),
        ("updateMemory", json!(["turn", []]), 400, "not public"),
    ] {
        agent.refuses(handler, body, status, cause).await;
    }
}
