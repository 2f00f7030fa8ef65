//! The prospect loop and its lead registry.

use std::collections::BTreeMap;

use super::*;
use crate::telegram::stand_in::{ANN, BotApi};

on_both_engines!(each_approved_outreach_is_sent_once_and_no_other);
on_every_backend!(runs_side_by_side_share_no_lead);
on_both_engines!(the_leads_of_a_run_that_is_killed_are_taken_up_again);

const TABLE: &str = "type = 'prospect'\ncandidates = 'leads.csv'\nprofile = 'Ports.'";

fn list(world: &World, names: &[&str]) {
    let rows = String::from_iter(names.iter().map(|name| format!("{name},{name}@example.com\n")));
    fs::write(world.directory.path().join("leads.csv"), format!("Name,Email\n{rows}")).unwrap();
}

/// Plays the worker: `low` scores low, `odd` gets no score, and all others qualify.
fn work(request: Request) {
    let prompt = request.last().to_owned();
    assert_contains(&prompt, "Our ideal customer: Ports.");
    let name = prompt.split("\"name\": \"").nth(1).unwrap().split('"').next().unwrap();
    request.say(&match name {
        _ if prompt.starts_with("Write") => format!("Hello, {name}."),
        "low" => r#"{"score": 69.5, "reasons": "Inland."}"#.into(),
        "odd" => r#"{"score": 700, "reasons": []}"#.into(),
        _ => "```json\n{\"score\": 70, \"reasons\": [\"A port.\", \"Busy.\"]}\n```".into(),
    });
}

async fn with_a_worker<T>(world: &World, until: impl Future<Output = T>) -> T {
    tokio::select! {
        done = until => done,
        never = async { loop { work(world.model.next().await) } } => never,
    }
}

/// Waits until they stand so.
async fn assert_leads(world: &World, expected: &[(&str, &str)]) {
    let expected =
        expected.iter().map(|(name, it)| (format!("{name}@example.com"), it.to_string()));
    let expected = BTreeMap::from_iter(expected);
    eventually(async || {
        let (_, leads) = world.post("/LeadRegistry/t/list", json!({})).await;
        let lead = |it: &Value| (text(&it["identity"]).to_owned(), text(&it["status"]).to_owned());
        (BTreeMap::from_iter(leads.as_array()?.iter().map(lead)) == expected).then_some(())
    })
    .await;
}

async fn each_approved_outreach_is_sent_once_and_no_other(backend: Backend) {
    let bot = BotApi::start();
    let table = format!("{TABLE}\nresults.webhook_env = 'MAIL_URL'\nnotices.telegram = true");
    let mut world = serving_with(backend, &table, |serve, _| bot.configure(serve)).await;
    assert_contains(refused(&world, &["task", "start", "t"]).await, "leads.csv: No such file");
    list(&world, &["yes", "no", "cut", "busy", "idle", "low", "odd", "not one", "YES"]);
    task(&world, &["start", "t"]).await;
    with_a_worker(&world, inbox(&world, 5)).await;
    let run = with_a_worker(&world, result(&world)).await;
    assert_contains(&run["detail"], "Qualified: 5. Below the threshold: 1. Failed: 1.");
    assert_contains(text(&run["text"]), "line 9: \"not one@example.com\" is not an email address");

    world.crash_and_restart().await;
    let asked = async |name: &str| bot.sees(&format!("Hello, {name}.")).await;
    let yes = asked("yes").await;
    assert_contains(&yes.text, "Send this to yes@example.com? Score 70: A port.; Busy.");
    assert_ne!(bot.press(ANN + 1, &asked("idle").await, "Approve").await, "Approved.");
    assert_eq!(bot.press(ANN, &asked("no").await, "Reject").await, "Rejected.");
    assert_eq!(bot.press(ANN, &yes, "Approve").await, "Approved.");
    let sent = accept(world.mail.next().await);
    assert_eq!([&sent["to"], &sent["text"]], ["yes@example.com", "Hello, yes."]);
    assert_eq!(sent["approvedBy"], format!("telegram:{ANN}"));
    assert_eq!(bot.press(ANN, &yes, "Reject").await, "It was already approved.");

    // A refusal that says "not yet" is known not to have been acted on.
    bot.press(ANN, &asked("busy").await, "Approve").await;
    world.mail.next().await.refuse(429, "Slow down.");
    assert_eq!(accept(world.mail.next().await)["to"], "busy@example.com");
    let mut leads = [
        ("cut", "awaiting_approval"),
        ("odd", "failed"),
        ("yes", "sent"),
        ("busy", "sent"),
        ("no", "rejected"),
        ("idle", "awaiting_approval"),
        ("low", "below_threshold"),
    ];
    assert_leads(&world, &leads).await;

    // This one arrives, and the service dies before it hears so.
    bot.press(ANN, &asked("cut").await, "Approve").await;
    let arrived = world.mail.next().await;
    assert_eq!(arrived.body["to"], "cut@example.com");
    world.crash_and_restart().await;
    bot.sees("cut@example.com was approved. It may not have arrived").await;
    leads[0].1 = "unconfirmed";
    assert_leads(&world, &leads).await;

    // Only the one that failed is taken up again.
    let calls = world.model.count();
    let run = with_a_worker(&world, task(&world, &["run", "t", "--wait"])).await;
    assert_contains(&run["detail"], "no lead could be scored: the answer is not a score");
    assert_eq!((world.model.count(), world.mail.count()), (calls + 1, 4));
    assert_contains(
        world.command(&["task", "leads", "t"]).await.1,
        "below threshold    69.5   Inland.",
    );
}

async fn runs_side_by_side_share_no_lead(backend: Backend) {
    let table = format!("{TABLE}\nmax_leads = 2\nresults.file = 'outreach.txt'");
    let world = serving(backend, &table).await;
    list(&world, &["a", "b", "c"]);
    let run = || task(&world, &["run", "t", "--wait"]);
    with_a_worker(&world, async {
        tokio::join!(run(), run(), run());
        run().await
    })
    .await;
    for waiting in with_a_worker(&world, inbox(&world, 3)).await {
        assert!(world.command(&["approve", text(&waiting["approvalId"])]).await.0);
    }
    assert_leads(&world, &[("a", "sent"), ("b", "sent"), ("c", "sent")]).await;
    assert_eq!(world.model.count(), 6);
    let written = read(&world, "outreach.txt");
    assert_contains(&written, "To: b@example.com\n\nHello, b.\n");
    assert_eq!(written.matches("Hello").count(), 3);
}

async fn the_leads_of_a_run_that_is_killed_are_taken_up_again(backend: Backend) {
    let table = format!("{TABLE}\napprove_within = '1s'\nresults.webhook_env = 'MAIL_URL'");
    let world = serving(backend, &table).await;
    list(&world, &["a"]);
    let run = task(&world, &["run", "t"]).await;
    let _scoring = world.model.next().await;
    assert_leads(&world, &[("a", "claimed")]).await;
    assert!(world.command(&["invocations", "kill", text(&run["invocationId"])]).await.0);
    assert_leads(&world, &[("a", "failed")]).await;

    // So is one whose draft fails.
    task(&world, &["run", "t"]).await;
    work(world.model.next().await);
    world.model.next().await.refuse(400, "No draft.");
    assert_leads(&world, &[("a", "failed")]).await;

    task(&world, &["run", "t"]).await;
    with_a_worker(&world, assert_leads(&world, &[("a", "expired")])).await;
    assert_eq!(world.mail.count(), 0);
}
