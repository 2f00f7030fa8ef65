//! Research in stages, by an Outlast agent and by a command.

use super::*;

on_both_engines!(after_a_kill_only_unfinished_parts_run_again);
on_every_backend!(a_command_works_through_stages_and_a_gate);
on!(the_services_guardrails_hold_for_a_worker: sqlite = Sqlite);

fn part_of(request: &Request) -> String {
    request.last().split("## Your part\n").nth(1).unwrap().lines().next().unwrap().into()
}

async fn parts(world: &World, count: usize) -> Vec<Request> {
    let mut requests = Vec::new();
    for _ in 0..count {
        requests.push(world.model.next().await);
    }
    requests.sort_by_key(part_of);
    requests
}

async fn after_a_kill_only_unfinished_parts_run_again(backend: Backend) {
    let table =
        "type = 'research'\ntopic = 'Tides'\ninstructions = 'Be dry.'\nresults.file = 'reports.md'";
    let mut world = serving(backend, table).await;
    task(&world, &["run", "t"]).await;
    let plan = world.model.next().await;
    ["Topic: Tides", "Be dry."].iter().for_each(|it| assert_contains(plan.last(), it));
    assert_contains(&plan.body["tools"], "webSearch");
    plan.say("Q1\n\nQ2\nQ3\nQ4\nQ5");

    let mut asked = parts(&world, 4).await;
    asked.remove(0).say("The moon.");
    asked.push(world.model.next().await);
    // The run keeps the stages that it began with.
    let changed = format!("{table}\nstages = [{{ name = 'other', prompt = 'Other.' }}]");
    set_up(world.directory.path(), &changed);
    world.crash_and_restart().await;
    let mut asked = parts(&world, 4).await;
    assert_eq!(Vec::from_iter(asked.iter().map(part_of)), ["Q2", "Q3", "Q4", "Q5"]);
    asked.remove(0).refuse(400, "Not that one.");
    asked.into_iter().for_each(|request| request.say(&"Long. ".repeat(10_000)));

    let report = world.model.next().await;
    for part in ["### Q1\nThe moon.", "### Q2\nThis part failed", "### Q5\nLong.", "was cut"] {
        assert_contains(report.last(), part);
    }
    let is_shown = |status: Value| status["runs"][0]["detail"] == "stage 3 of 3: report";
    eventually(async || is_shown(task(&world, &["status", "t"]).await).then_some(())).await;
    report.say("The report.");
    let (succeeded, printed) = world.command(&["task", "result", "t"]).await;
    assert!(succeeded && printed.starts_with("The report.\nRun 1: completed."), "{printed}");
    let key = result(&world).await["key"].clone();
    assert_eq!(read(&world, "reports.md"), format!("<!-- {} -->\nThe report.\n\n", text(&key)));
}

async fn a_command_works_through_stages_and_a_gate(backend: Backend) {
    let script = "case $1 in
        *Gather.*) echo gather >> ran; echo 'Some notes.' ;;
        *'Some notes.'*) echo write >> ran; cat answer ;;
    esac";
    let table = "type = 'research'
        worker = { command = ['sh', 'agent.sh'], directory = '.' }
        results.file = 'reports.jsonl'
        stages = [{ name = 'gather', prompt = 'Gather.', approve = true }, { name = 'write', prompt = 'Write.' }]";
    let world = serving(backend, table).await;
    let file = |name| world.directory.path().join(name);
    fs::write(file("agent.sh"), script).unwrap();

    task(&world, &["run", "t", "$(touch owned)"]).await;
    let waiting = inbox(&world, 1).await.remove(0);
    assert_contains(&waiting["question"], "Some notes.");
    assert!(world.command(&["approve", text(&waiting["approvalId"])]).await.0);
    let run = result(&world).await;
    assert_eq!(run["status"], "failed");
    assert_contains(&run["detail"], "stage write: `sh` exited with status 1");

    fs::write(file("answer"), "The report.").unwrap();
    assert_eq!(task(&world, &["resume", "t", "--wait"]).await["text"], "The report.");
    assert_eq!(read(&world, "ran"), "gather\nwrite\nwrite\n");
    let report: Value = serde_json::from_str(&read(&world, "reports.jsonl")).unwrap();
    assert_eq!([&report["topic"], &report["text"]], ["$(touch owned)", "The report."]);
    assert!(!file("owned").exists());
}

async fn the_services_guardrails_hold_for_a_worker(backend: Backend) {
    let table = "type = 'research'\nstages = [{ name = 'only', prompt = 'Answer.' }]
        [[guardrails]]\nid = 'g'\nrule = 'Ask before any search.'";
    let world = serving(backend, table).await;
    task(&world, &["run", "t", "Tides"]).await;
    world.model.next().await.call(&[("s", "webSearch", json!({ "query": "tides" }))]);
    let ruling = json!({ "decision": "require_approval", "guardrailId": "g", "approvalQuestion": "Search?" });
    world.model.next().await.say(&ruling.to_string());
    let waiting = inbox(&world, 1).await.remove(0);
    assert_contains(text(&waiting["question"]), "webSearch {\n  \"query\": \"tides\"");
    assert!(world.command(&["reject", text(&waiting["approvalId"]), "--reason", "Guess."]).await.0);
    let request = world.model.next().await;
    assert_contains(request.last(), "Guess.");
    request.say("The moon.");
    world.model.next().await.say(r#"{"decision": "allow"}"#);
    assert_eq!(result(&world).await["text"], "The moon.");
}
