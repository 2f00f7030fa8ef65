//! Draft, approve, publish.

use super::*;
use crate::web::page::Page;

on_every_backend!(it_waits_across_a_restart_and_is_approved_by_curl);
on_both_engines!(the_first_decision_wins_and_only_a_clear_yes_publishes);
on_both_engines!(an_approval_expires_or_leaves_with_its_run);
on!(a_draft_is_approved_in_the_web_uis_inbox: sqlite = Sqlite);

const DRAFT: &str = "# Tides\n\nThey come <twice> a day. ⚓";

/// Begins a run, and returns the notice of its approval.
async fn drafted(world: &World) -> Value {
    task(world, &["run", "t", "The", "tides"]).await;
    let request = world.model.next().await;
    assert_contains(request.last(), "Topic: The tides");
    request.say(DRAFT);
    accept(world.collector.next().await)
}

async fn curl(world: &World, notice: &Value, route: &str, body: &str) {
    let url =
        format!("{}/restate/awakeables/{}/{route}", world.ingress, text(&notice["awakeableId"]));
    let mut curl = tokio::process::Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "%{http_code}", &url]);
    curl.args([if route == "resolve" { "--json" } else { "--data" }, body]);
    assert_eq!(curl.output().await.unwrap().stdout, b"202");
}

async fn it_waits_across_a_restart_and_is_approved_by_curl(backend: Backend) {
    let mut world = serving(backend, &format!("type = 'pipeline'\n{WEBHOOKS}")).await;
    assert_contains(refused(&world, &["task", "run", "t"]).await, "has no `topic`");
    assert_contains(refused(&world, &["task", "start", "t"]).await, "has no `schedule`");
    let notice = drafted(&world).await;
    assert_eq!((&notice["topic"], &notice["draft"]), (&json!("The tides"), &json!(DRAFT)));
    // Once no invocation is left to send it, its delivery is on record.
    let client = world.client();
    eventually(async || {
        let all = client.invocations(100).await.unwrap();
        all.iter().all(|it| !it.target.ends_with("/notify")).then_some(())
    })
    .await;

    world.crash_and_restart().await;
    let waiting = task(&world, &["status", "t"]).await["approvals"][0].clone();
    assert_eq!(waiting["awakeableId"], notice["awakeableId"]);
    let listed = world.command(&["approvals"]).await.1;
    assert_contains(&listed, "Approval needed by task t");
    assert_contains(&listed, "They come <twice> a day.");
    assert!(!listed.contains(text(&notice["awakeableId"])));

    curl(&world, &notice, "resolve", r#"{"approved": true, "by": "Ann", "comment": "Fine."}"#)
        .await;
    let cut_off = world.mail.next().await;
    world.crash_and_restart().await;
    let request = world.mail.next().await;
    assert_eq!(request.body, cut_off.body);
    request.refuse(503, "Busy.");
    let published = accept(world.mail.next().await);
    assert_eq!(published, cut_off.body);
    assert_eq!((&published["text"], &published["approvedBy"]), (&json!(DRAFT), &json!("Ann")));

    let run = result(&world).await;
    assert_eq!([&run["status"], &run["detail"]], ["published", "Approved by Ann: Fine."]);
    assert_eq!((world.model.count(), world.collector.count()), (1, 1));
    inbox(&world, 0).await;
    assert!(!world.process.output().contains(text(&notice["awakeableId"])));
}

async fn the_first_decision_wins_and_only_a_clear_yes_publishes(backend: Backend) {
    let table = "type = 'pipeline'\nresults = { file = 'out/{key}.md' }\nnotices.webhook_env = 'NOTICES_URL'";
    let mut world = serving(backend, table).await;
    for (route, body, detail) in [
        ("resolve", r#""Aproved""#, "Rejected: The answer was neither yes nor no."),
        ("resolve", r#"{"approved": "true"}"#, "Rejected: The answer was neither yes nor no."),
        ("resolve", r#"{"approved": false, "comment": "Dull."}"#, "Rejected: Dull."),
        ("reject", "Not now.", "Rejected: Not now."),
    ] {
        curl(&world, &drafted(&world).await, route, body).await;
        let run = result(&world).await;
        assert_eq!([&run["status"], &run["detail"]], ["rejected", detail]);
    }

    let notice = drafted(&world).await;
    let id = text(&notice["approvalId"]);
    assert!(world.command(&["reject", id, "--reason", "Too wet."]).await.0);
    curl(&world, &notice, "resolve", "true").await;
    assert_contains(refused(&world, &["approve", id]).await, "it was rejected");
    assert_contains(refused(&world, &["task", "result", "t"]).await, "Rejected: Too wet.");
    assert!(!world.directory.path().join("out").exists());

    // Restate takes both of these while the service is down, so the wait finds two.
    let notice = drafted(&world).await;
    if backend == Backend::Restate {
        world.process.kill();
    }
    curl(&world, &notice, "resolve", r#""Approved""#).await;
    curl(&world, &notice, "reject", "Too late.").await;
    world.crash_and_restart().await;
    assert_contains(
        refused(&world, &["reject", text(&notice["approvalId"])]).await,
        "was approved",
    );
    let run = result(&world).await;
    assert_eq!(read(&world, &format!("out/{}.md", text(&run["key"]))), DRAFT);
    assert_contains(refused(&world, &["approve", "task_0"]).await, "is not waiting");
}

async fn an_approval_expires_or_leaves_with_its_run(backend: Backend) {
    let mut world = serving(backend, &format!("type = 'pipeline'\n{WEBHOOKS}")).await;
    // Several wait side by side.
    let notices = [drafted(&world).await, drafted(&world).await, drafted(&world).await];
    assert_eq!(inbox(&world, 3).await[0]["task"], "t");
    assert_eq!(task(&world, &["cancel", "t", "1"]).await, json!([1]));
    assert_eq!(task(&world, &["result", "t", "1"]).await["status"], "cancelled");
    let second = task(&world, &["status", "t"]).await["runs"][1]["invocationId"].clone();
    assert!(world.command(&["invocations", "kill", text(&second)]).await.0);
    assert_eq!(accept(world.collector.next().await)["event"], "failure");
    assert_eq!(inbox(&world, 1).await[0]["approvalId"], notices[2]["approvalId"]);
    refused(&world, &["approve", text(&notices[1]["approvalId"])]).await;

    // A publication that is refused goes out later, with no new draft and no new approval.
    assert!(world.command(&["approve", text(&notices[2]["approvalId"])]).await.0);
    let request = world.mail.next().await;
    let refused_once = request.body.clone();
    request.refuse(403, "Wrong token.");
    assert_eq!(result(&world).await["status"], "failed");
    task(&world, &["resume", "t"]).await;
    assert_eq!(accept(world.mail.next().await), refused_once);
    assert_eq!(result(&world).await["status"], "published");
    assert_contains(refused(&world, &["task", "resume", "t"]).await, "has not failed");

    let table = "type = 'pipeline'\napprove_within = '1s'\nresults.webhook_env = 'MAIL_URL'";
    set_up(world.directory.path(), table);
    world.crash_and_restart().await;
    let run = task(&world, &["resume", "t", "1", "--wait"]).await;
    assert_eq!([&run["status"], &run["text"]], ["expired", DRAFT]);
    assert_eq!((world.model.count(), world.mail.count()), (3, 2));
    inbox(&world, 0).await;
}

async fn a_draft_is_approved_in_the_web_uis_inbox(backend: Backend) {
    let world = serving(backend, &format!("type = 'pipeline'\n{WEBHOOKS}")).await;
    let mut page = Page::open(&world).await;
    drafted(&world).await;
    page.act(&["click", ".inbox-link"]).await;
    page.sees(".inbox .approval", "Task t").await;
    assert_contains(&page.texts(".inbox .approval .text").await[0], DRAFT);
    page.fill("reason", "Good.").await;
    page.click("Approve").await;
    let published = accept(world.mail.next().await);
    assert_eq!([&published["text"], &published["comment"]], [DRAFT, "Good."]);
    page.act(&["lacks", ".approval"]).await;
    page.assert_no_faults().await;
}
