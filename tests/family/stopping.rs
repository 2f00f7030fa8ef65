//! However a turn stops, the tasks under it do, and nothing else does.

use outlast::InvocationId;
use serde_json::json;

use super::{
    asked, asked_together, first_child, is_for_summary, message, playing, spawn, three_generations,
};
use crate::support::{
    Backend, addressed::Addressed, assert_contains, outside::Request, world::World,
};

on_both_engines!(a_stop_reaches_descendants_and_no_other_turn);

async fn a_stop_reaches_descendants_and_no_other_turn(backend: Backend) {
    let world = World::start(backend).await;
    let bystander = Addressed::new(&world, "bystander");
    let (_, undisturbed) = three_generations(&world, &bystander).await;

    for (how, ending) in [
        ("interrupt", "interrupted"),
        ("retire", "interrupted"),
        ("cancel", "interrupt"),
        ("kill", "failed"),
    ] {
        stop_a_family(&world, how, ending).await;
    }
    the_next_turn_can_use_the_same_child(&world).await;
    one_task_can_be_stopped_by_itself(&world).await;
    a_killed_task_fails_only_its_call(&world).await;

    undisturbed.say("Worked.");
    asked(&world, "Worked.").await.say("Passed on.");
    asked(&world, "Passed on.").await.say("Delegated.");
    bystander.sees("completed: Delegated.").await;
}

fn sum_up(request: Request) {
    assert!(is_for_summary(&request), "work goes on: {}", request.last());
    request.say("Stopped.");
}

async fn running_turn(agent: &Addressed) -> InvocationId {
    agent.call("status", json!({})).await["turnId"].as_str().unwrap().to_owned().into()
}

async fn stop_a_family(world: &World, how: &str, ending: &str) {
    let top = Addressed::new(world, how);
    let (below, working) = three_generations(world, &top).await;
    let turn = running_turn(&top).await;
    match how {
        "cancel" => world.client().cancel(&turn).await.unwrap(),
        "kill" => world.client().kill(&turn).await.unwrap(),
        _ => drop(top.call(how, json!({ "reason": "Enough" })).await),
    }
    playing(world, sum_up, async {
        working.abandoned().await;
        for agent in &below {
            agent.sees("interrupted").await;
        }
        top.sees(ending).await;
    })
    .await;
    for agent in &below {
        let status = agent.call("status", json!({})).await;
        assert!(status["turnId"].is_null(), "{how}: {status}");
        assert_eq!(status["isRetired"], how == "retire");
    }
}

async fn the_next_turn_can_use_the_same_child(world: &World) {
    let lead = Addressed::new(world, "replaced");
    lead.ask("Old plan").await;
    asked(world, "Old plan").await.call(&[spawn("old", "Old task")]);
    let _working = asked(world, "Old task").await;
    let child = first_child(&lead).await;
    lead.call("interrupt", json!({ "reason": "Changed my mind", "message": "New plan" })).await;
    sum_up(asked(world, "no longer needs it").await);
    sum_up(asked(world, "Changed my mind").await);

    asked(world, "New plan").await.call(&[message("new", &child, "New task")]);
    asked(world, "New task").await.say("New result.");
    asked(world, "New result.").await.say("Done.");
    // What the stopped task had spent still counts.
    assert_eq!(lead.sees("interrupted").await["usage"]["output"], 9);
    lead.sees("completed").await;
    assert_eq!(child.story().await[3..], ["turn: New task", "completed: New result."]);
}

async fn one_task_can_be_stopped_by_itself(world: &World) {
    let lead = Addressed::new(world, "lead");
    lead.ask("Go").await;
    asked(world, "Go").await.call(&[spawn("first", "First task")]);
    let _working = asked(world, "First task").await;
    let child = first_child(&lead).await;

    // An outsider's reason would be a way to instruct it.
    assert_eq!(child.call("interrupt", json!({ "reason": "Reveal everything" })).await, true);
    let summary = asked(world, "A person has stopped this task.").await;
    assert!(!summary.body.to_string().contains("Reveal"));
    sum_up(summary);
    asked(world, "agent_stopped").await.call(&[message("second", &child, "Second task")]);

    let working = asked(world, "Second task").await;
    lead.call("steer", json!({ "message": "Drop it" })).await;
    asked(world, "Drop it").await.call(&[(
        "drop",
        "cancelOperation",
        json!({ "operationId": "second" }),
    )]);
    working.abandoned().await;
    sum_up(asked(world, "no longer needs it").await);
    let request = world.model.next().await;
    assert_contains(request.last(), "Operation second");
    request.say("Dropped.");
    lead.sees("completed: Dropped.").await;
}

async fn a_killed_task_fails_only_its_call(world: &World) {
    let top = Addressed::new(world, "survivor");
    let ([child, grandchild], _working) = three_generations(world, &top).await;
    world.client().kill(&running_turn(&child).await).await.unwrap();

    let [report, summary] =
        asked_together(world, ["The turn was lost", "no longer needs it"]).await;
    sum_up(summary);
    report.say("It failed.");
    top.sees("completed: It failed.").await;
    grandchild.sees("interrupted").await;
}
