use super::*;
use crate::{support::in_time, terminal::pty::Pty};

on_every_backend!(nothing_of_an_erased_agent_can_be_read);
on_both_engines!(an_erasure_outlives_a_kill_and_frees_a_waiting_parent);

/// The files, or Restate's rows, in which `marker` can be found.
async fn traces(world: &World, marker: &str) -> Vec<String> {
    let has_it = |bytes: &[u8]| bytes.windows(marker.len()).any(|it| it == marker.as_bytes());
    let data = world.directory.path().join("data");
    let files = if data.exists() { files_under(&data) } else { Vec::new() };
    let is_marked = |file: &&PathBuf| {
        has_it(file.as_os_str().as_encoded_bytes()) || has_it(&fs::read(file).unwrap_or_default())
    };
    let mut found =
        Vec::from_iter(files.iter().filter(is_marked).map(|it| it.display().to_string()));
    let Some(restate) = &world.restate else { return found };
    // Binary columns come as hexadecimal.
    let hex = String::from_iter(marker.bytes().map(|byte| format!("{byte:02x}")));
    for table in
        ["state", "sys_journal", "sys_journal_events", "sys_invocation_status", "sys_inbox"]
    {
        let query =
            http().post(format!("{}/query", restate.admin)).header("accept", "application/json");
        let response = query.json(&json!({ "query": format!("SELECT * FROM {table}") })).send();
        let answer: Value = response.await.unwrap().json().await.unwrap();
        let rows = answer["rows"].as_array().unwrap_or_else(|| panic!("{table}: {answer}"));
        let marked =
            rows.iter().map(Value::to_string).filter(|it| it.contains(marker) || it.contains(&hex));
        found.extend(marked.map(|row| format!("{table}: {row:.400}")));
    }
    found
}

async fn nothing_of_an_erased_agent_can_be_read(backend: Backend) {
    let world = serve(backend, "").await;
    let (id, marker) = ("DOOMED' OR '1'='1\\", "SECRET-7f3a");
    let (agent, other) = (Agent::new(&world, id), Agent::new(&world, "other"));
    let kept = other.furnish("KEPT").await;
    let furnished = agent.furnish(marker).await;
    let nap = ("nap", "sleep", json!({ "durationSeconds": 3_600 }));
    let ask = ("ask", "humanApproval", json!({ "question": marker }));
    agent.run(agent.begin(marker).await, &[nap, ask]).await.say(marker);
    agent.sees("progress waiting").await;
    agent.ask(&format!("Queued {marker}")).await;
    let others_export =
        fs::read(export(&world, "before.jsonl", &["--agent", "other"]).await).unwrap();
    assert!(!traces(&world, marker).await.is_empty());

    outlast_fails(&world, &["erase", "--agent", id], "--yes").await;
    outlast_fails(&world, &["erase", "--agent", "nobody", "--yes"], "there is no agent").await;
    let asked = world.model.count();
    outlast(&world, &["erase", "--agent", id, "--yes"]).await;
    for gone in [marker, "DOOMED", &furnished.child, &furnished.former_child, &picture(marker)] {
        let mut found = traces(&world, gone).await;
        // Restate notes who has sent each invocation, and the one that clears a turn's claims is yet to run.
        found.retain(|row| gone == marker || !row.contains(r#""target":"OutlastSideStore/inv_"#));
        assert_eq!(found, [""; 0], "{gone}");
    }
    assert_eq!(world.model.count(), asked);
    let mut left = vec![kept.child, kept.former_child, "other".into()];
    left.sort();
    assert_eq!(listed(&world).await, json!(left));
    assert_eq!(world.post("/Agents/approvals", json!({})).await.1, json!([]));
    let fired = world.post("/Trigger/shop/fire", json!({ "eventType": "t", "payload": {} }));
    assert!(
        fs::read(export(&world, "after.jsonl", &["--agent", "other"]).await).unwrap()
            == others_export
    );

    agent.chat("Who are you?", "Nobody yet.").await;
    assert_eq!(agent.story().await, ["turn: Who are you?", "completed: Nobody yet."]);
    assert_eq!(fired.await.1, json!(["other"]));
}

async fn an_erasure_outlives_a_kill_and_frees_a_waiting_parent(backend: Backend) {
    let mut world = serve(backend, "").await;
    let parent = Agent::new(&world, "parent");
    let task = ("task", "createSubAgent", json!({ "name": "child", "initialMessage": "Work" }));
    let below = parent.run(parent.begin("Delegate").await, &[task]).await;
    let child = eventually(async || parent.read("children").await.get(0).cloned()).await;
    let child = Agent::new(&world, child["agentId"].as_str().unwrap());
    let thinking = child.run(below, &[manage("m", [remember("CHILDS-OWN", "It")])]).await;
    tokio::join!(child.read("erase"), thinking.abandoned());
    let request = world.model.next().await;
    assert_contains(request.result("task"), "erased");
    parent.finish(request, "It is gone.").await;
    assert_eq!(parent.read("children").await, json!([]));
    assert_eq!(traces(&world, "CHILDS-OWN").await, [""; 0]);

    let twice = Agent::new(&world, "twice");
    let below = Agent::new(&world, &twice.furnish("TWICE-4e").await.child);
    tokio::join!(twice.read("erase"), twice.read("erase"), below.read("erase"));
    assert_eq!(traces(&world, "TWICE-4e").await, [""; 0]);

    Agent::new(&world, "big").furnish("KILLED-9c").await;
    assert_eq!(world.post("/Agent/big/erase/send", json!({})).await.0, 202);
    world.crash_and_restart().await;
    let is_erasing = async || {
        world
            .client()
            .invocations(100)
            .await
            .unwrap()
            .iter()
            .any(|it| it.target.ends_with("/erase"))
    };
    eventually(async || (!is_erasing().await).then_some(())).await;
    assert_eq!(listed(&world).await, json!(["parent"]));
    // A kill in the middle of scrubbing leaves that to a timer, or to the next erasure.
    Agent::new(&world, "nobody").read("erase").await;
    assert_eq!(traces(&world, "KILLED-9c").await, [""; 0]);
}

/// With `secure_delete` alone, some rows outlive their deletion in pages that were rebalanced.
#[tokio::test]
async fn agents_whose_rows_have_shared_pages_leave_nothing_and_free_their_space() {
    in_time(async {
        let world = serve(Backend::Sqlite, "").await;
        let agents = Vec::from_iter((0..24).map(|it| Agent::new(&world, &format!("a{it}"))));
        for round in 0..12 {
            let changes = agents.iter().enumerate().map(|(number, agent)| {
                let text = format!("MARK{number}X ").repeat(1 + (number * 37 + round * 101) % 400);
                agent.call("updateProfile", json!({ "instructions": text }))
            });
            futures::future::join_all(changes).await;
        }
        let size = || -> u64 {
            files_under(&world.directory.path().join("data"))
                .iter()
                .map(|it| it.metadata().unwrap().len())
                .sum()
        };
        let before = size();
        for (number, agent) in agents.iter().enumerate().step_by(2) {
            agent.read("erase").await;
            assert_eq!(traces(&world, &format!("MARK{number}X")).await, [""; 0]);
        }
        assert!(size() < before / 2);
        assert_contains(&agents[1].read("profile").await, "MARK1X");
    })
    .await;
}

#[tokio::test]
async fn erasing_asks_first() {
    in_time(async {
        let world = serve(Backend::Sqlite, "").await;
        let agent = Agent::new(&world, "a");
        agent.chat("Hi", "Hello.").await;
        let mut erase = crate::support::process::clean(
            crate::support::process::outlast(),
            world.directory.path(),
        );
        erase.args([
            "erase",
            "--agent",
            "a",
            "--ingress",
            world.ingress.trim_start_matches("http://"),
        ]);
        for (reply, code, is_left) in [("\r", 1, true), ("y\r", 0, false)] {
            let mut terminal = Pty::start(&erase);
            terminal.shows("Erase it? [y/N]").await;
            terminal.press(reply).await;
            assert_eq!(terminal.exit_code().await, code);
            assert_eq!(agent.read("exists").await, is_left);
        }
    })
    .await;
}

#[tokio::test]
async fn without_restates_admin_api_nothing_is_erased() {
    in_time(async {
        let mut world = serve(Backend::Restate, "").await;
        Agent::new(&world, "a").chat("Hi", "Hello.").await;
        let mut serve =
            crate::support::process::clean(example("own_tools"), world.directory.path());
        let mut arguments = Vec::from_iter(world.serve.get_args());
        let admin = arguments.iter().position(|it| *it == "--restate-admin").unwrap();
        arguments.drain(admin..admin + 2);
        serve.args(arguments).envs(world.variables());
        world.serve = serve;
        world.crash_and_restart().await;

        let agent = Agent::new(&world, "a");
        agent.refuses("erase", Value::Null, 400, "admin API").await;
        agent.chat("Still there?", "Yes.").await;
    })
    .await;
}
