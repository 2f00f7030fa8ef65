use futures::{StreamExt, stream};

use super::*;

on_both_engines!(a_schedule_fires_on_one_side_only, a_long_history_is_copied_in_parts);

/// Each takes a message, and the model is to see `before` with it.
async fn all_answer(world: &World, ids: &[String], before: &str) {
    let asks = stream::iter(ids).for_each_concurrent(8, async |id| {
        let outcome = Agent::new(world, id).call("askAndWait", json!({ "message": "Next" })).await;
        assert_eq!(outcome["status"], "completed", "{outcome}");
    });
    let model = async {
        for _ in ids {
            let request = world.model.next().await;
            assert_contains(&request.body, before);
            request.say(&format!("Said at {}.", world.ingress));
        }
    };
    tokio::join!(asks, model);
}

#[tokio::test]
async fn a_hundred_agents_go_to_restate_and_back() {
    tokio::time::timeout(std::time::Duration::from_mins(5), there_and_back())
        .await
        .expect("it hung");
}

async fn there_and_back() {
    let (home, cluster) = tokio::join!(serve(Backend::Sqlite, ""), serve(Backend::Restate, ""));
    let ids = Vec::from_iter((1..98).map(|number| format!("user {number}/é'\\")));
    all_answer(&home, &ids, "").await;
    let furnished = Agent::new(&home, "rich").furnish("MARK").await;
    let at_home = fs::read(export(&home, "copy.jsonl", &[]).await).unwrap();

    let there = export(&home, "there.jsonl", &["--move"]).await;
    Agent::new(&home, "rich").refuses("ask", json!({ "message": "Hi" }), 409, "has moved").await;
    assert_contains(outlast(&cluster, &["import", &there]).await, "Imported 100 agents.");
    assert!(fs::read(export(&cluster, "copy.jsonl", &[]).await).unwrap() == at_home);
    all_answer(&cluster, &ids, &format!("Said at {}.", home.ingress)).await;

    let rich = Agent::new(&cluster, "rich");
    let request = rich.begin("Still there?").await;
    assert_contains(&request.body, "Rules MARK");
    assert_contains(&request.body, &picture("MARK"));
    let task =
        ("task", "messageSubAgent", json!({ "agentId": furnished.child, "message": "More" }));
    let below = rich.run(request, &[task]).await;
    assert_contains(&below.body, "Done MARK");
    below.say("More done.");
    let calls = [read_result("read", &furnished.preview), manage("new", [remember("new", "New")])];
    let request = rich.run(cluster.model.next().await, &calls).await;
    assert_contains(request.result("read"), "xMARKy");
    assert_contains(request.result("new"), "mem1");
    rich.finish(request, "Here.").await;
    let former = Agent::new(&cluster, &furnished.former_child);
    assert_eq!(former.read("status").await["isRetired"], true);
    assert_eq!(former.story().await.last().unwrap(), "completed: Done MARK");
    let (_, subscriptions) = cluster.post("/Trigger/shop/subscriptions", json!({})).await;
    assert_eq!(each(&subscriptions, "agentId"), json!(["rich"]));

    // The sandbox's files follow as the docs say.
    let volume = |world: &World| {
        fs::read_dir(path(world, "data/sandboxes")).unwrap().next().unwrap().unwrap().path()
    };
    let copy =
        Command::new("cp").arg("-a").arg(volume(&home).join(".")).arg(volume(&cluster)).status();
    assert!(copy.unwrap().success());
    assert_eq!(
        rich.call("readFile", json!({ "path": "notes.txt" })).await,
        BASE64_STANDARD.encode("MARK")
    );

    let on_cluster = fs::read(export(&cluster, "later.jsonl", &[]).await).unwrap();
    let back = export(&cluster, "back.jsonl", &["--move"]).await;
    outlast_fails(&home, &["import", &back], "--take-back").await;
    assert_contains(
        outlast(&home, &["import", &back, "--take-back"]).await,
        "Imported 100 agents.",
    );
    assert_contains(outlast(&home, &["import", &back]).await, "Imported 0 agents. Here already");
    assert!(fs::read(export(&home, "later.jsonl", &[]).await).unwrap() == on_cluster);
    all_answer(&home, &ids, &format!("Said at {}.", cluster.ingress)).await;
    Agent::new(&home, "rich").chat("Home again?", "Home again.").await;
}

async fn a_schedule_fires_on_one_side_only(backend: Backend) {
    let (old, new) = tokio::join!(serve(backend, ""), serve(Backend::Sqlite, ""));
    let (here, there) = (Agent::new(&old, "a"), Agent::new(&new, "a"));
    let timers = async |world: &World| {
        let all = world.client().invocations(100).await.unwrap();
        all.iter().filter(|it| it.target == "Agent/a/fire").count()
    };
    let has_timers = async |world, count| {
        eventually(async || (timers(world).await == count).then_some(())).await
    };
    // It has had no message, and is exported all the same.
    here.call("createSchedule", schedule("s", "Wake up", 3_600)).await;
    let busy = Agent::new(&old, "busy");
    let request = busy.begin("Think").await;
    eventually(async || (listed(&old).await == json!(["a", "busy"])).then_some(())).await;

    let copy = path(&old, "copy.jsonl");
    outlast_fails(&old, &["export", &copy], "Skipped busy: the agent is busy").await;
    assert_contains(outlast(&new, &["import", &copy]).await, "Paused 1 schedule");
    assert_eq!((listed(&new).await, timers(&new).await), (json!(["a"]), 0));
    assert_eq!(there.read("schedules").await[0]["paused"], true);
    has_timers(&old, 1).await;

    let moved = path(&old, "moved.jsonl");
    outlast_fails(&old, &["export", &moved, "--move"], "Skipped busy").await;
    has_timers(&old, 0).await;
    here.refuses("createSchedule", schedule("t", "No", 1), 409, "has moved").await;
    here.refuses(
        "deliver",
        json!({ "source": "s", "message": "No", "whenBusy": "queue" }),
        409,
        "has moved",
    )
    .await;
    busy.finish(request, "Thought.").await;
    busy.chat("Still here?", "Still here.").await;
    // The same file, given to the wrong side by mistake.
    outlast_fails(&old, &["import", &moved], "has moved away from here").await;
    for _ in 0..2 {
        outlast(&new, &["import", &moved]).await;
        has_timers(&new, 1).await;
    }
    assert_eq!(timers(&old).await, 0);

    // One whose time has passed on the way fires once.
    let mut lines = lines_of(&moved);
    (lines[1]["agent"]["id"], lines[1]["agent"]["schedules"][0]["nextRunAt"]) =
        ("late".into(), 1.into());
    write_checked(&copy, lines);
    outlast(&new, &["import", &copy]).await;
    Agent::new(&new, "late").finish(new.model.next().await, "Awake.").await;
    outlast_fails(&new, &["import", &copy], "is not as in the file").await;
    assert_eq!(new.model.count(), 1);

    // A file that lacks some history cannot replace it.
    let early = export(&old, "early.jsonl", &["--agent", "busy"]).await;
    busy.chat("One more", "The last.").await;
    export(&old, "gone.jsonl", &["--agent", "busy", "--move"]).await;
    outlast_fails(&old, &["import", &early, "--take-back"], "lacks some of the history").await;
    assert_eq!(busy.story().await.last().unwrap(), "completed: The last.");
}

async fn a_long_history_is_copied_in_parts(backend: Backend) {
    let mut world = serve(backend, "").await;
    let file = path(&world, "long.jsonl");
    write_long_history(&world, &file, 1_500).await;
    assert!(fs::metadata(&file).unwrap().len() > 3 << 19);

    // An import that was cut off leaves nothing that looks whole, and the next one starts afresh.
    let long = Agent::new(&world, "long");
    let arrival = long.call("beginImport", json!(false)).await;
    let records = Vec::from_iter(lines_of(&file)[2..9].iter().map(|line| line["record"].clone()));
    let part = json!([{ "arrival": arrival, "number": 0 }, { "records": records, "memories": [], "blobs": [] }]);
    long.call("import", part.clone()).await;
    world.crash_and_restart().await;
    let long = Agent::new(&world, "long");
    long.refuses("ask", json!({ "message": "Hi" }), 409, "has not finished").await;
    outlast(&world, &["import", &file]).await;
    long.refuses("import", part, 409, "taken this agent over").await;

    let unchecked = |file: &str| {
        let mut lines = lines_of(file);
        lines.iter_mut().for_each(|line| line["check"] = Value::Null);
        lines
    };
    assert!(
        unchecked(&export(&world, "again.jsonl", &["--agent", "long"]).await) == unchecked(&file)
    );
    for (id, turn, entries) in [("start", "turn-2", 6), ("end", "turn-1499", 4_497)] {
        Agent::new(&world, id).call("fork", json!({ "from": "long", "after": turn })).await;
        assert_eq!(
            world.post(&format!("/AgentSession/{id}/lastSequence"), json!({})).await.1,
            entries
        );
    }
}
