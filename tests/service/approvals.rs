//! Approvals that the model asks for. Those that a guardrail asks for are in `guardrails`.

use super::*;

on_every_backend!(the_model_can_ask_a_person);

async fn the_model_can_ask_a_person(backend: Backend) {
    let mut world = serve(backend, "").await;
    an_approval_outlives_a_kill_and_the_first_decision_wins(&mut world).await;
    an_abandoned_approval_is_cancelled(Agent::new(&world, "abandoned")).await;
}

/// Leaves the turn waiting for a person.
async fn ask_a_person(agent: &Agent<'_>, request: Request, id: &str) -> Value {
    let call = (id, "humanApproval", json!({ "question": format!("Pay {id}?") }));
    let request = agent.run(request, &[call]).await;
    assert_eq!(json_of(request.result(id)), json!({ "status": "pending", "operationId": id }));
    let waits = async || agent.history().await.iter().filter(|it| it["phase"] == "waiting").count();
    let before = waits().await;
    request.say("Too early.");
    eventually(async || (waits().await > before).then_some(())).await;
    agent.read("approvals").await.as_array().unwrap().last().unwrap().clone()
}

async fn an_approval_outlives_a_kill_and_the_first_decision_wins(world: &mut World) {
    let agent = Agent::new(world, "payer");
    let request = agent.begin("Pay Ann").await;
    let ann = agent.announcing("approvals", ask_a_person(&agent, request, "ann")).await;
    agent.steer("And Bob").await;
    let bob = ask_a_person(&agent, world.model.next().await, "bob").await;
    let status = agent.read("status").await;
    assert_eq!(status["approvalIds"], json!([ann["approvalId"], bob["approvalId"]]));
    let expected = json!({ "approvalId": ann["approvalId"], "turnId": status["turnId"], "question": "Pay ann?", "calls": [] });
    assert_eq!(ann, expected);

    world.crash_and_restart().await;
    let agent = Agent::new(world, "payer");
    assert_eq!(agent.read("approvals").await, json!([ann, bob]));
    assert_eq!(Agent::new(world, "stranger").decide(&bob, "approved").await, false);
    assert_eq!(agent.decide(&json!({ "approvalId": "unknown" }), "approved").await, false);
    let mut wrong = json!({ "approvalId": bob["approvalId"], "decision": "yes" });
    agent.refuses("resolveApproval", wrong.clone(), 400, "decision").await;
    (wrong["decision"], wrong["reason"]) = (json!("approved"), json!("r".repeat(5 << 10)));
    agent.refuses("resolveApproval", wrong, 413, "4 KiB").await;

    assert_eq!(agent.announcing("approvals", agent.decide(&bob, "rejected")).await, true);
    assert_eq!(agent.decide(&bob, "approved").await, false);
    let request = world.model.next().await;
    assert_contains(
        request.last(),
        r#""success","output":"It was not approved. Reason: Ann says so.""#,
    );
    let cancel = ("c", "cancelOperation", json!({ "operationId": "ann", "reason": null }));
    let request = agent.run(request, &[cancel]).await;
    assert_eq!(request.result("c"), "Cancelled operation ann.");
    assert_eq!(agent.decide(&ann, "approved").await, false);
    agent.finish(request, "Paid nobody.").await;

    let decided = json!({ "role": "event", "type": "approval", "approvalId": bob["approvalId"], "turnId": bob["turnId"], "question": "Pay bob?", "decision": "rejected", "reason": "Ann says so." });
    let history = agent.history().await;
    assert!(history.contains(&decided), "{history:#?}");
    assert_eq!(history.iter().filter(|it| it["type"] == "approval_request").count(), 2);
    assert_eq!(agent.sees("approval_cancelled").await["approvalId"], ann["approvalId"]);
    assert_eq!(agent.read("approvals").await, json!([]));
}

async fn an_abandoned_approval_is_cancelled(agent: Agent<'_>) {
    let approval = ask_a_person(&agent, agent.begin("Pay Ann").await, "ann").await;
    agent.interrupt().await;
    assert_eq!(agent.decide(&approval, "approved").await, false);
    agent.world.model.next().await.say("Stopped.");
    agent.sees("interrupted").await;
    agent.sees("finished ann cancelled").await;
    assert_eq!(agent.sees("approval_cancelled").await["approvalId"], approval["approvalId"]);
    assert_eq!(agent.read("approvals").await, json!([]));
}
