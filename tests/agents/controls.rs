//! Steering and interrupting a run in a handler, and hearing how it goes.

use std::time::Duration;

use futures::{FutureExt, stream};
use outlast::{CallContext, Error, InvocationId, Steer, Toolset, Verdict, model::ModelError};

use super::*;
use crate::support::assert_contains;

fn after(ctx: &Context, minutes: u32, text: &'static str) -> impl Future<Output = String> + use<> {
    ctx.sleep(MINUTE * minutes).map(move |_| text.to_owned())
}

#[tokio::test]
async fn signals_steer_and_interrupt() {
    const SIGNAL: Handler<(InvocationId, String, Value), ()> = Handler::new("Test", "signal");
    let (paid, events) = (Effects::default(), Effects::default());
    let model = Script::new()
        .calls("pay", amount(1))
        .taking(MINUTE)
        .calls("slow", amount(5))
        .calls_all([("pay", amount(2)), ("slow", amount(9))])
        .says("Paid two.");
    let agent =
        listening(agent(&model), &events).tools([pay(&paid), slow("slow")]).build().unwrap();
    let mut world = World::of(move || {
        App::new(agent.clone())
            .bind(RUN, async |ctx, agent: Agent, ()| {
                Ok(json!(
                    agent.run(&ctx, "Go").steering_signal("steer").interrupt_signal("stop").await?
                ))
            })
            .bind(SIGNAL, async |ctx: Context, _, (to, name, value)| {
                ctx.send_signal(&to, name, &value);
                Ok(())
            })
    })
    .await;
    let run = world.send(RUN, &()).await;
    let steers = [json!("Not that"), json!(" "), json!({ "message": "And then", "data": 7 })];
    for (number, steer) in steers.into_iter().enumerate() {
        world.send(SIGNAL, &(run.clone(), format!("steer{number}"), steer)).await;
    }
    world.advance(6 * MINUTE).await;
    assert_eq!(model.last_request().results(), ["Took 5."]);
    assert_contains(model.last_request().last(), "And then");
    world.send(SIGNAL, &(run.clone(), "stop".into(), json!("Enough"))).await;

    let outcome: Value = world.result(&run).await.unwrap();
    assert_eq!(
        [&outcome["status"], &outcome["reason"], &outcome["response"]],
        ["interrupted", "Enough", "Paid two."]
    );
    assert_eq!((&outcome["consumedSteering"], paid.all()), (&json!(2), vec!["2".to_owned()]));
    let summary = model.last_request();
    assert_eq!(
        (summary.results()[0], code(summary.results()[1])),
        ("Paid 2.", "cancelled outcome_unknown".into())
    );
    assert!(summary.tools.is_empty());
    assert!(
        events
            .all()
            .contains(&json!({ "type": "steered", "message": "And then", "data": 7 }).to_string())
    );
    assert!(types(&events).contains(&"refused".into()));
}

#[tokio::test]
async fn a_steer_discards_an_answer_under_review_and_a_late_interrupt_is_ignored() {
    let model = Script::new().says("First.").says("Second.");
    let agent =
        agent(&model).after_run(async |cx, _| cx.sleep(2 * MINUTE).await.map(|()| Verdict::Allow));
    let mut world = handler(agent, async |ctx, agent| {
        let steer = stream::once(after(&ctx, 1, "Wait").map(Steer::from));
        agent.run(&ctx, "Go").steered_by(steer).interrupted_by(after(&ctx, 4, "Late")).text().await
    })
    .await;
    assert_eq!(world.call(RUN, &()).await.unwrap(), "Second.");
    assert!(!format!("{:?}", model.last_request()).contains("First."));
}

#[tokio::test]
async fn events_come_in_order_and_a_replay_publishes_none_twice() {
    let events = Effects::default();
    let tool = Tool::durable("count", "", async |cx: CallContext, Nothing {}| {
        cx.label("Counting shelves");
        cx.report(1);
        cx.sleep(MINUTE).await?;
        Ok(2)
    });
    let model = Script::new().calls("count", json!({})).says("Done.");
    let mut world =
        World::new(listening(agent(&model), &events).tools([tool.label("Counting")])).await;
    world.ask("Go").await;
    world.crash_and_restart().await;
    world.answer().await;
    let expected = [
        json!({ "type": "step", "step": 1 }),
        json!({ "type": "tool_started", "call": { "id": "call1", "name": "count", "input": {} }, "label": "Counting" }),
        json!({ "type": "tool_labelled", "callId": "call1", "label": "Counting shelves" }),
        json!({ "type": "tool_progress", "callId": "call1", "value": 1 }),
        json!({ "type": "tool_finished", "callId": "call1", "name": "count", "status": "succeeded", "output": "2", "error": null }),
        json!({ "type": "step", "step": 2 }),
    ];
    assert_eq!(events.all(), expected.map(|event| event.to_string()));

    let deaf =
        agent(&Script::new().says("Done.")).on_progress(async |_, _| Err(Error::internal("deaf")));
    assert_contains(run(deaf).await.unwrap_err(), "deaf");
}

#[tokio::test]
async fn the_summary_can_come_from_another_model_or_from_none() {
    let stopped =
        || agent(&Script::new().says("").fails(ModelError::permanent("Down"))).max_steps(1);
    let response = async |agent| json!(run(agent).await.unwrap())["response"].to_string();
    assert_contains(
        response(stopped().sum_up_with(Script::new().says("By another."))).await,
        "By another.",
    );
    assert_contains(response(stopped()).await, "the model gave no summary");
    let model = Script::new().says("");
    assert_contains(
        response(agent(&model).max_steps(1).never_sum_up()).await,
        "Tool calls made: 0",
    );
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn a_source_brings_tools_and_is_released_however_the_turn_ends() {
    let released = Effects::default();
    let model = Script::new()
        .calls("slow", amount(1))
        .says("Done.")
        .fails(ModelError::permanent("Down"))
        .says("Slow.")
        .taking(MINUTE);
    let noted = released.clone();
    let agent = agent(&model).tools([pay(&released)]).tools_from(move |_| {
        let released = noted.clone();
        let tools = Toolset::new([slow("slow"), slow("pay"), slow("not a name")])
            .note("One server is down.");
        async { Ok(tools.at_end(move |ctx| released.step(&ctx, "released"))) }
    });
    let mut world = World::new(agent).await;
    for _ in 0..3 {
        world.ask("Go").await;
        world.advance(Duration::from_secs(if released.all().is_empty() { 61 } else { 1 })).await;
    }
    world.interrupt("Stop").await;
    assert_eq!(released.count("released"), 3);
    let seen = &model.requests()[3];
    assert_eq!(
        (seen.tool_names(), &*seen.tools[0].description),
        (vec!["pay", "readToolResult", "slow"], "Pays.")
    );
    assert_eq!(format!("{seen:?}").matches("One server is down.").count(), 1);
}
