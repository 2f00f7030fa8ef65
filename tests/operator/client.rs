//! The typed client.

use std::pin::pin;

use futures::TryStreamExt;
use outlast::session::{Answer, Asked, ReadHistory, Resolution, Watch};
use outlast_service::{agent::profile::UpdateProfile, client::Agents, index::ListAgents};
use serde_json::from_value;

use super::*;
use crate::support::eventually;

on_both_engines!(every_method_reaches_its_handler);

async fn every_method_reaches_its_handler(backend: Backend) {
    let world = World::start(backend).await;
    let agents = Agents::connect(&world.ingress, None).unwrap();
    let agent = agents.agent("team/α 1");
    agent.initialize("Ada", None).await.unwrap();
    assert_eq!(agent.metadata().await.unwrap().name, "Ada");
    let update = UpdateProfile { instructions: Some(Some("Rhyme.".into())), ..Default::default() };
    agent.update_profile(update).await.unwrap();
    assert_eq!(agent.profile().await.unwrap().config.instructions.unwrap(), "Rhyme.");
    assert!(agent.tool_catalog().await.unwrap().builtin.iter().any(|it| it.name == "sleep"));

    let spec =
        json!({ "scheduleId": "s", "message": "Up", "delaySeconds": 999, "whenBusy": "queue" });
    assert!(agent.create_schedule(from_value(spec).unwrap()).await.unwrap().accepted);
    assert_eq!(agent.schedules().await.unwrap()[0].message, "Up");
    assert!(agent.cancel_schedule("s").await.unwrap());
    let watch = Watch { after_revision: 0, timeout_seconds: None };
    assert!(agent.watch(watch).await.unwrap().revision > 0);
    assert!(agent.notifications().await.unwrap().versions.profile > 0);

    let once = agent.idempotency_key("first");
    let asked = once.ask("Go").await.unwrap();
    assert_eq!(once.ask("Go").await.unwrap(), asked);
    let request = world.model.next().await;
    let Asked::Queue { message_id, .. } = agent.ask("Later").await.unwrap() else { panic!() };
    assert_eq!(agent.queue().await.unwrap()[0].text, "Later");
    assert!(agent.withdraw(message_id).await.unwrap() && agent.status().await.unwrap().is_live);

    let memory = json!({ "operation": "create", "description": "Tea", "content": "Green" });
    request.call(&[
        ("a", "manageMemory", json!({ "changes": [memory] })),
        ("b", "createSubAgent", json!({ "name": "Bo" })),
    ]);
    world.model.next().await.call(&[("c", "humanApproval", json!({ "question": "May I?" }))]);
    let request = world.model.next().await;
    let waiting = eventually(async || agents.inbox().await.unwrap().pop()).await;
    assert_eq!(waiting.agent_id.as_deref(), Some(agent.id()));
    assert_eq!(agent.approvals().await.unwrap()[0].approval, waiting.approval);
    assert!(
        agent.resolve_approval(&waiting.approval.id, Resolution::Approved, None).await.unwrap()
    );
    assert!(agent.interrupt("Enough", None).await.unwrap());
    request.abandoned().await;
    world.model.next().await.say("Stopped.");

    let answers = agent.follow(1).try_filter_map(async |it| Ok(Answer::of(&it.entry)));
    assert_eq!(pin!(answers).try_next().await.unwrap().unwrap().text, "Stopped.");
    let page = agent.history(ReadHistory::default()).await.unwrap();
    assert_eq!(page.next_sequence, agent.last_sequence().await.unwrap() + 1);
    assert!(!agent.steer("Too late").await.unwrap());

    let found = agent.search_memories("tea").await.unwrap().remove(0).id;
    assert_eq!(agent.read_memories([&found]).await.unwrap()[0].content, "Green");
    assert!(agent.delete_memory(&found).await.unwrap());
    let child = agent.children().await.unwrap().remove(0);
    assert!(agent.delete_child(&child.agent_id).await.unwrap());
    let listed = agents.list(ListAgents::default()).await.unwrap().agents;
    assert!(listed.iter().any(|it| it.agent_id == agent.id()));

    let (outcome, ()) =
        tokio::join!(agent.ask_and_wait("More"), async { world.model.next().await.say("Here.") });
    assert_eq!(outcome.unwrap().into_text().unwrap(), "Here.");
    let delivery = json!({ "source": "test", "message": "Ping", "whenBusy": "queue" });
    agent.deliver(from_value(delivery).unwrap()).await.unwrap();
    let request = world.model.next().await;
    assert_contains(request.last(), "Ping");
    agent.retire().await.unwrap();
    assert_eq!(agent.ask("Hello?").await.unwrap_err().code(), 410);
}
