//! The process is killed, or stopped, in mid-turn.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{
    Backend, assert_contains, eventually, outside::Request, process::outlast, world::World,
};

on_both_engines!(
    a_batch_goes_on_after_a_kill,
    a_tool_that_is_not_safe_to_repeat_is_never_run_again,
    a_shutdown_lets_running_tools_finish,
);
on_every_backend!(
    a_sleep_goes_on_after_a_kill,
    accepted_messages_outlive_a_kill,
    a_waiting_turn_outlives_new_configuration
);

/// Starts a batch of two calls, lets the first be recorded, and returns the second's request.
async fn finish_one_of_two(world: &World, second: (&str, &str, serde_json::Value)) -> Request {
    world.ask("Go").await;
    let is_mail = second.1 == "sendEmail";
    // A timer set with the batch ends after the first result, so its entry shows that to be on disk.
    world.model.next().await.call(&[
        ("done", "getWeather", json!({ "city": "Oslo" })),
        second,
        ("nap", "sleep", json!({ "durationSeconds": 2 })),
    ]);
    let mut requests = [
        world.weather.next().await,
        if is_mail { world.mail.next().await } else { world.weather.next().await },
    ];
    requests.sort_by_key(|request| request.query.get("name").is_none_or(|city| city != "Oslo"));
    let [oslo, unfinished] = requests;
    oslo.find_city();
    world.sees("finished nap succeeded").await;
    unfinished
}

async fn a_batch_goes_on_after_a_kill(backend: Backend) {
    let mut world = World::start(backend).await;
    let _cut_off =
        finish_one_of_two(&world, ("cut", "getWeather", json!({ "city": "Rome" }))).await;
    world.crash_and_restart().await;

    let again = world.weather.next().await;
    assert_eq!(again.query["name"], "Rome");
    again.find_city();
    let request = world.model.next().await;
    assert_contains(request.result("done"), "Oslo");
    assert_contains(request.result("cut"), "Rome");
    request.say("Both mild.");

    world.sees("completed").await;
    let finished = "finished done succeeded, cut succeeded, nap pending";
    assert_eq!(
        world.story().await,
        [
            "turn: Go",
            "started done, cut, nap",
            "finished nap succeeded",
            finished,
            "completed: Both mild."
        ]
    );
    assert_eq!((world.model.count(), world.weather.count()), (2, 3));
}

async fn a_tool_that_is_not_safe_to_repeat_is_never_run_again(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    let _cut_off =
        finish_one_of_two(&world, ("mail", "sendEmail", json!({ "to": "ann", "text": "Hi" })))
            .await;
    world.crash_and_restart().await;

    let request = world.model.next().await;
    assert_contains(request.result("mail"), r#""code":"outcome_unknown""#);
    request.say("The mail may have gone.");

    world.sees("completed").await;
    let finished = world.sees("finished done succeeded, mail failed outcome_unknown").await;
    assert_contains(&finished["calls"][1]["error"]["message"], "Outcome unknown");
    assert_eq!((world.model.count(), world.weather.count(), world.mail.count()), (2, 1, 1));
}

async fn a_shutdown_lets_running_tools_finish(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    world.ask("Mail Ann").await;
    world.model.next().await.call(&[("mail", "sendEmail", json!({ "to": "ann", "text": "Hi" }))]);
    let mail = world.mail.next().await;

    world.process.terminate();
    eventually(async || world.process.output().contains("Stopping").then_some(())).await;
    mail.respond(());
    eventually(async || world.process.has_exited().then_some(())).await;
    assert_eq!(world.model.count(), 1, "a new step started during the shutdown");

    world.crash_and_restart().await;
    assert_eq!(world.model.next().await.result("mail"), "Sent.");
    assert_eq!(world.mail.count(), 1);
}

async fn a_sleep_goes_on_after_a_kill(backend: Backend) {
    let mut world = World::start(backend).await;
    let start = Instant::now();
    world.start_sleeping(3).await;
    world.crash_and_restart().await;

    world.model.next().await.say("Awake.");
    assert!(start.elapsed() >= Duration::from_secs(3));
    world.sees("completed").await;
    assert_eq!(
        world.story().await,
        [
            "turn: Nap",
            "started nap",
            "finished nap pending",
            "finished nap succeeded",
            "completed: Awake."
        ]
    );
    assert_eq!(world.model.count(), 3);
}

async fn accepted_messages_outlive_a_kill(backend: Backend) {
    let mut world = World::start(backend).await;
    world.ask("One").await;
    let _cut_off = world.model.next().await;
    world.ask("Two").await;
    world.crash_and_restart().await;

    world.model.next().await.say("First.");
    world.model.next().await.say("Second.");
    world.sees("completed: Second.").await;
    assert_eq!(
        world.story().await,
        ["turn: One", "completed: First.", "queued: Two", "dispatch 1", "completed: Second."]
    );
}

async fn a_waiting_turn_outlives_new_configuration(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    world.start_sleeping(3600).await;

    // Another prompt, model and limit, in a binary that has no `sendEmail`.
    std::fs::write(
        world.directory.path().join("outlast.toml"),
        "instructions = 'Talk like a pirate.'",
    )
    .unwrap();
    world.serve.env("AGENT_MODEL", "openai-compatible:newer").env("AGENT_MAX_STEPS", "1");
    world.swap(&outlast()).await;

    world.steer("Mail Ann, and get up").await;
    let request = world.model.next().await;
    assert_eq!(request.body["model"], "newer");
    assert!(!request.body.to_string().contains("pirate"));
    request.call(&[
        ("mail", "sendEmail", json!({})),
        ("c", "cancelOperation", json!({ "operationId": "nap" })),
    ]);
    world.model.next().await.say("Up.");
    world.sees("finished mail failed unknown_tool, c succeeded").await;
    world.sees("completed").await;
    assert!(!world.story().await.contains(&"continued".into()));

    world.ask("Ahoy").await;
    assert_contains(&world.model.next().await.messages()[0], "pirate");
}
