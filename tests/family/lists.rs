//! The list of agents, and the inbox of approvals.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{asked, first_child, spawn};
use crate::support::{Backend, addressed::Addressed, eventually, http, world::World};

on_both_engines!(agents_and_their_approvals_are_listed);
on!(agents_that_share_a_shard_are_all_listed: sqlite = Sqlite);

/// The list is a moment behind.
async fn comes_to(world: &World, query: Value, ids: &[&str]) -> Value {
    eventually(async || {
        let (_, page) = world.post("/Agents/list", query.clone()).await;
        let agents = page["agents"].as_array().unwrap_or_else(|| panic!("{page}"));
        agents.iter().map(|it| &it["agentId"]).eq(ids).then(|| page.clone())
    })
    .await
}

async fn agents_that_share_a_shard_are_all_listed(backend: Backend) {
    let world = World::start(backend).await;
    let is_crowded = |id: &String| Sha256::digest(id)[0].is_multiple_of(16) || id.ends_with("00");
    let names = Vec::from_iter((1_000..1_400).map(|it| it.to_string()).filter(is_crowded));
    let ids = Vec::from_iter(names.iter().map(String::as_str));
    for id in &ids {
        Addressed::new(&world, id).call("initialize", json!({ "name": "Helper" })).await;
    }
    comes_to(&world, json!({}), &ids).await;
    for limit in [1, 15, ids.len() - 1, ids.len()] {
        let page = comes_to(&world, json!({ "limit": limit }), &ids[..limit]).await;
        assert_eq!(page["next"], json!((limit < ids.len()).then(|| ids[limit - 1])));
    }
}

async fn agents_and_their_approvals_are_listed(backend: Backend) {
    let mut world = World::start(backend).await;
    let bare = http().post(format!("{}/Agents/list", world.ingress)).send().await.unwrap();
    assert_eq!(bare.json::<Value>().await.unwrap(), json!({ "agents": [], "next": null }));

    let names = Vec::from_iter((10..33).map(|number| format!("team/ü {number}")));
    let ids = Vec::from_iter(names.iter().map(String::as_str));
    for id in ids.iter().rev() {
        Addressed::new(&world, id).call("initialize", json!({ "name": "Helper" })).await;
    }
    Addressed::new(&world, "only read").list("schedules").await;
    let page = comes_to(&world, json!({}), &ids).await;
    assert_eq!(page["agents"][0], json!({ "agentId": ids[0], "name": "Helper", "status": "idle" }));
    let mut after = json!("");
    for part in ids.chunks(10) {
        after =
            comes_to(&world, json!({ "after": after, "limit": 10 }), part).await["next"].clone();
    }
    assert!(after.is_null());
    for wrong in [json!({ "limit": 0 }), json!({ "limit": 1001 }), json!({ "status": "busy" })] {
        assert_eq!(world.post("/Agents/list", wrong).await.0, 400);
    }

    let [lead, retired] = [ids[3], ids[4]].map(|id| Addressed::new(&world, id));
    retired.call("retire", json!({})).await;
    lead.ask("Pay").await;
    asked(&world, "Pay").await.call(&[spawn("clerk", "Ask first")]);
    asked(&world, "Ask first").await.call(&[(
        "may",
        "humanApproval",
        json!({ "question": "May I?" }),
    )]);
    asked(&world, "pending").await.say("Waiting.");
    let clerk = first_child(&lead).await;
    clerk.sees("progress waiting").await;
    world.crash_and_restart().await;

    comes_to(&world, json!({ "status": "retired" }), &[&retired.id]).await;
    let waiting = comes_to(&world, json!({ "status": "waiting" }), &[&clerk.id]).await;
    assert_eq!(waiting["agents"][0]["parentAgentId"], lead.id);
    comes_to(&world, json!({ "status": "working" }), &[&lead.id]).await;

    // It shows at the top too, but is in the inbox once.
    let approval = lead.approval().await;
    assert_eq!(world.post("/Agents/approvals", json!({})).await.1, json!([approval]));
    assert!(clerk.decide(&approval, "approved").await);
    assert_eq!(world.post("/Agents/approvals", json!({})).await.1, json!([]));
    asked(&world, "approved").await.say("Paid.");
    asked(&world, "Paid.").await.say("Done.");
    for status in ["working", "waiting"] {
        comes_to(&world, json!({ "status": status }), &[]).await;
    }
}
