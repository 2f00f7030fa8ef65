//! Deliveries, the queue, and waiting for an answer.

use std::time::{SystemTime, UNIX_EPOCH};

use outlast::{Ask, model::Attachment};

use super::*;
use crate::models::PNG;

on_both_engines!(messages_reach_the_right_turn);

async fn messages_reach_the_right_turn(backend: Backend) {
    let world = serve(backend, "").await;
    a_delivery_starts_queues_steers_or_interrupts(Agent::new(&world, "routed")).await;
    a_coalescing_delivery_is_dropped_while_its_twin_is_in_play(Agent::new(&world, "twin")).await;
    a_queued_message_can_be_read_and_withdrawn(Agent::new(&world, "queue")).await;
    a_caller_can_wait_for_the_turn_that_takes_its_message(Agent::new(&world, "waiter")).await;
    a_turn_takes_32_steers_and_a_queue_32_deliveries(Agent::new(&world, "full")).await;
    entries_and_calls_have_times(Agent::new(&world, "clock")).await;
    bad_deliveries_are_refused(Agent::new(&world, "bad")).await;
}

fn delivery(message: &str, when_busy: &str) -> Value {
    json!({ "source": "crm", "sourceId": message, "message": message, "whenBusy": when_busy })
}

async fn a_delivery_starts_queues_steers_or_interrupts(agent: Agent<'_>) {
    let model = &agent.world.model;
    assert_eq!(agent.call("deliver", delivery("One", "interrupt")).await, Value::Null);
    let first = model.next().await;
    assert_eq!(first.last(), "[Delivered by \"crm\"]\nOne");
    let turn = agent.read("status").await["turnId"].clone();

    agent.call("deliver", delivery("Two", "queue")).await;
    agent.call("deliver", delivery("Three", "steer")).await;
    let _steered = model.next().await;
    agent.call("deliver", delivery("Four", "interrupt")).await;
    let summary = model.next().await;
    assert_eq!(agent.read("status").await["isLive"], false);
    agent.call("deliver", delivery("Five", "steer")).await;
    summary.say("Stopped.");
    agent.finish(model.next().await, "Done.").await;

    let story = "delivery|turn: One|delivery|queued: Two|delivery|steer: Three|steer 1|interrupt|\
        interrupted: Stopped.|delivery|queued: Four|delivery|queued: Five|dispatch 2|completed: Done.";
    assert_eq!(agent.story().await.join("|"), story);
    assert_contains(&agent.sees("interrupt").await["reason"], "crm");
    let events = agent.history().await.into_iter().filter(|entry| entry["type"] == "delivery");
    let events = Value::from_iter(events);
    assert_eq!(each(&events, "routing"), json!(["start", "queue", "steer", "interrupt", "queue"]));
    assert_eq!(each(&events, "turnId"), json!([null, turn, turn, turn, turn]));
    let last = json!({ "role": "event", "type": "delivery", "source": "crm", "sourceId": "Five", "whenBusy": "steer", "routing": "queue", "turnId": turn });
    assert_eq!(events[4], last);
}

async fn a_coalescing_delivery_is_dropped_while_its_twin_is_in_play(agent: Agent<'_>) {
    let model = &agent.world.model;
    let twice = async |message, when_busy| {
        let mut delivery = delivery(message, when_busy);
        delivery["coalesce"] = true.into();
        agent.call("deliver", delivery.clone()).await;
        agent.call("deliver", delivery).await;
    };
    twice("Opens", "interrupt").await;
    let _outdated = model.next().await;
    twice("Steers", "steer").await;
    let steered = model.next().await;
    twice("Waits", "queue").await;
    agent.call("deliver", delivery("Waits", "queue")).await;
    assert_eq!(each(&agent.read("queue").await, "text"), json!(["Waits", "Waits"]));
    steered.say("First.");
    agent.finish(model.next().await, "Second.").await;
    twice("Opens", "queue").await;
    agent.finish(model.next().await, "Third.").await;

    let messages = agent.history().await.into_iter().filter(|entry| entry["role"] == "user");
    assert_eq!(
        each(&messages.collect(), "text"),
        json!(["Opens", "Steers", "Waits", "Waits", "Opens"])
    );
}

async fn a_queued_message_can_be_read_and_withdrawn(agent: Agent<'_>) {
    let idle = json!({ "turnId": null, "isLive": false, "approvalIds": [], "isRetired": false });
    assert_eq!((agent.read("status").await, agent.read("queue").await), (idle.clone(), json!([])));
    let first = agent.begin("Go").await;
    assert_eq!(agent.read("status").await["isLive"], true);
    let regretted = agent.ask("Regretted").await["messageId"].clone();
    let picture = json!(Ask::new("Look").attach(Attachment::new("cat.png", PNG)));
    let kept = agent.call("ask", picture).await["messageId"].clone();
    let files = json!([{ "name": "cat.png", "mediaType": "image/png", "bytes": PNG.len() }]);
    let queue = json!([
        { "messageId": regretted, "text": "Regretted" },
        { "messageId": kept, "text": "Look", "attachments": files },
    ]);
    assert_eq!(agent.read("queue").await, queue);

    let withdraw = async |id| agent.call("withdraw", json!({ "messageId": id })).await;
    assert_eq!([withdraw(&regretted).await, withdraw(&regretted).await], [true, false]);
    first.say("First.");
    let second = agent.world.model.next().await;
    assert_contains(&second.body, "data:image/png;base64,");
    assert_lacks(&second.body, "Regretted");
    assert_eq!(withdraw(&kept).await, false);
    agent.finish(second, "A cat.").await;
    let entry = agent.sees("queued").await;
    assert_eq!((&entry["messageId"], &entry["attachments"]), (&kept, &files));
    assert_eq!(agent.read("status").await, idle);
}

async fn a_caller_can_wait_for_the_turn_that_takes_its_message(agent: Agent<'_>) {
    let model = &agent.world.model;
    let wait = async |message| agent.post("askAndWait", json!({ "message": message })).await;
    let queued = async || eventually(async || agent.read("queue").await.get(0).cloned()).await;

    let ((status, outcome), ()) =
        tokio::join!(wait("Hello"), async { model.next().await.say("Hi.") });
    let answer = agent.history().await.pop().unwrap();
    assert_eq!((status, &outcome["status"]), (200, &json!("completed")));
    assert_eq!(outcome["response"], "Hi.");
    assert_eq!((&outcome["turnId"], &outcome["usage"]), (&answer["turnId"], &answer["usage"]));

    let running = agent.begin("Another's").await;
    let ((status, refusal), _) = tokio::join!(wait("Regretted"), async {
        agent.call("withdraw", json!({ "messageId": queued().await["messageId"] })).await
    });
    assert_eq!(status, 409);
    assert_contains(refusal, "withdrawn");

    let ((_, outcome), ()) = tokio::join!(wait("Mine"), async {
        queued().await;
        running.say("Theirs.");
        model.next().await.refuse(400, "No such luck");
    });
    assert_eq!(outcome["status"], "failed");
    assert_contains(&outcome["error"], "No such luck");
    agent.refuses("askAndWait", json!({ "message": " " }), 400, "`message` is empty").await;
}

async fn a_turn_takes_32_steers_and_a_queue_32_deliveries(agent: Agent<'_>) {
    agent.begin("Mail Ann").await.call(&[mail("ann")]);
    let sending = agent.world.mail.next().await;
    for _ in 0..32 {
        agent.steer("Hurry").await;
    }
    agent.refuses("steer", json!({ "message": "More" }), 429, "32 steers").await;
    agent.refuses("deliver", delivery("More", "steer"), 429, "32 steers").await;
    for _ in 0..32 {
        agent.call("deliver", delivery("Later", "queue")).await;
    }
    agent.refuses("deliver", delivery("More", "interrupt"), 429, "32 messages").await;
    assert_eq!(agent.read("status").await["isLive"], true);

    sending.respond(());
    let request = agent.world.model.next().await;
    assert_eq!(texts(&request).iter().filter(|text| text.ends_with("Hurry")).count(), 32);
    request.say("Sent.");
    agent.finish(agent.world.model.next().await, "Noted.").await;
    agent.sees("dispatch 32").await;
}

async fn entries_and_calls_have_times(agent: Agent<'_>) {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let asked = now();
    agent.begin("Mail Bob").await.call(&[mail("bob")]);
    let sending = agent.world.mail.next().await;
    let sent = now();
    sending.respond(());
    let request = agent.world.model.next().await;
    let answered = now();
    agent.finish(request, "Sent.").await;

    let path = format!("/AgentSession/{}/history", agent.id);
    let page = agent.world.post(&path, json!({})).await.1;
    let times: Vec<u64> = serde_json::from_value(each(&page["entries"], "at")).unwrap();
    assert!(times.is_sorted() && (asked..=sent).contains(&times[0]), "{times:?}");
    assert!((answered..=now()).contains(times.last().unwrap()), "{times:?}");
    let finished = agent.sees("finished bob").await["calls"][0]["finishedAt"].as_u64().unwrap();
    assert!((sent..=answered).contains(&finished));
}

async fn bad_deliveries_are_refused(agent: Agent<'_>) {
    for (field, value, status, cause) in [
        ("source", json!(" "), 400, "`source` is empty"),
        ("source", json!("s".repeat(513)), 413, "512 bytes"),
        ("sourceId", json!(""), 400, "`sourceId` is empty"),
        ("message", json!(""), 400, "`message` is empty"),
        ("whenBusy", json!("shout"), 400, "whenBusy"),
        ("interruptReason", json!("r".repeat(65 << 10)), 413, "64 KiB"),
    ] {
        let mut wrong = delivery("Hello", "queue");
        wrong[field] = value;
        agent.refuses("deliver", wrong, status, cause).await;
    }
    agent.refuses("deliver", json!({ "source": "crm", "message": "Hi" }), 400, "whenBusy").await;
    agent.refuses("withdraw", json!({ "messageId": "first" }), 400, "messageId").await;
    assert_eq!(agent.story().await, [""; 0]);
}
