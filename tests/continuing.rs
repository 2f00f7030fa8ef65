//! Turns that outlive their invocation: new code, an operator's kill, a long journal.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Backend, assert_contains,
    process::{example, next_version, outlast},
    world::World,
};

on_every_backend!(
    a_waiting_turn_is_carried_on_by_new_code,
    killing_everything_does_not_strand_the_agent
);
on_both_engines!(
    a_batch_is_carried_on_by_new_code_with_no_tool_run_twice,
    a_turn_that_cannot_be_replayed_twice_running_fails_visibly,
    a_long_turn_rolls_over_unseen,
);

fn mail(id: &str) -> (&str, &str, Value) {
    (id, "sendEmail", json!({ "to": id, "text": "Hi" }))
}

async fn a_waiting_turn_is_carried_on_by_new_code(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    let start = Instant::now();
    let turn = world.ask("Mail Ann, and nap").await["turnId"].clone();
    world
        .model
        .next()
        .await
        .call(&[mail("ann"), ("nap", "sleep", json!({ "durationSeconds": 4 }))]);
    world.mail.next().await.respond(());
    world.model.next().await.say("Too early.");
    world.sees("progress waiting").await;
    world.ask("Queued before").await;

    world.swap(&next_version()).await;
    world.steer("Steered after").await;
    let request = world.model.next().await;
    assert_eq!(request.result("ann"), "Sent.");
    request.say("Still too early.");
    let woken = world.model.next().await;
    assert!(start.elapsed() >= Duration::from_secs(4));
    woken.say("Done.");

    assert_eq!(world.sees("completed").await["turnId"], turn);
    assert_contains(&world.sees("continued").await["reason"], "model");
    let after = [
        "continued",
        "queued: Queued before",
        "steer: Steered after",
        "steer 1",
        "finished nap succeeded",
        "completed: Done.",
    ];
    assert_eq!(world.story().await[3..], after);
    assert_eq!((world.model.count(), world.mail.count()), (4, 1));
}

async fn a_batch_is_carried_on_by_new_code_with_no_tool_run_twice(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    world.ask("Go").await;
    let weather = ("safe", "getWeather", json!({ "city": "Oslo" }));
    world.model.next().await.call(&[
        mail("done"),
        mail("cut"),
        weather,
        ("nap", "sleep", json!({ "durationSeconds": 2 })),
    ]);
    let mut mails = [world.mail.next().await, world.mail.next().await];
    mails.sort_by_key(|mail| mail.body["to"] != "done");
    let ([done, _cut_off], _search) = (mails, world.weather.next().await);
    done.respond(());
    world.sees("finished nap succeeded").await;

    world.swap(&next_version()).await;
    world.weather.next().await.find_city();
    world.model.next().await.say("One may have gone.");
    world.sees("completed").await;
    let finished =
        "finished done succeeded, cut failed outcome_unknown, safe succeeded, nap pending";
    assert_eq!(world.story().await[3..], ["continued", finished, "completed: One may have gone."]);
    assert_eq!((world.model.count(), world.mail.count()), (2, 2));
}

async fn a_turn_that_cannot_be_replayed_twice_running_fails_visibly(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    world.ask("Go").await;
    world.model.next().await.call(&[("w", "getWeather", json!({ "city": "Oslo" }))]);
    for program in [next_version(), example("own_tools")] {
        let _cut_off = world.weather.next().await;
        // Gives the step's start time to reach the journal.
        tokio::time::sleep(Duration::from_secs(1)).await;
        world.swap(&program).await;
    }
    assert_contains(&world.sees("failed").await["text"], "getWeather");
    assert_eq!(world.story().await[2..4], ["continued", "finished w cancelled"]);
    world.assert_next_message_works().await;
}

async fn killing_everything_does_not_strand_the_agent(backend: Backend) {
    let world = World::start(backend).await;
    world.start_sleeping(3600).await;
    // The watcher goes first, so it cannot report the turn's end.
    let client = world.client();
    for handler in ["watchTurn", "doTurn"] {
        let invocations = client.invocations(100).await.unwrap();
        client
            .kill(&invocations.iter().find(|it| it.target.ends_with(handler)).unwrap().id)
            .await
            .unwrap();
    }

    world.ask("Anyone there?").await;
    world.model.next().await.say("Yes.");
    world.sees("completed").await;
    assert_eq!(
        world.story().await[5..],
        ["queued: Anyone there?", "dispatch 1", "completed: Yes."]
    );
    assert_contains(&world.sees("failed").await["text"], "killed");
}

async fn a_long_turn_rolls_over_unseen(backend: Backend) {
    const STEPS: usize = 30;
    let world = World::start_with(backend, &outlast(), |serve| {
        serve.env("AGENT_CONTEXT_WINDOW", "1000000");
    })
    .await;
    let turn = world.ask("Go").await["turnId"].as_str().unwrap().to_owned();
    world.model.next().await.call(&[("nap", "sleep", json!({ "durationSeconds": 3600 }))]);
    for _ in 0..STEPS {
        world.model.next().await.call(&vec![("", "getWeather", json!({})); 40]);
    }
    let request = world.model.next().await;
    assert_eq!(request.messages().len(), 4 + STEPS * 41);
    assert_eq!(
        world.client().attach::<Value>(&turn.clone().into()).await.unwrap(),
        Value::Null,
        "the first invocation is over"
    );

    world.steer("Enough").await;
    world.model.next().await.call(&[("c", "cancelOperation", json!({ "operationId": "nap" }))]);
    world.model.next().await.say("Done.");
    world.sees("completed").await;
    let history = world.history().await;
    assert!(
        history.iter().all(|entry| entry.get("turnId").is_none_or(|id| *id == turn)
            && entry["type"] != "continued")
    );
    assert_eq!(world.story().await.len(), 1 + 2 * (1 + STEPS) + 2 + 3 + 1);
}
