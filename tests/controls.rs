//! Queueing, steering, interrupting and cancelling.

use serde_json::json;

use crate::support::{
    Backend, assert_contains,
    outside::{chunk, event},
    world::World,
};

on_every_backend!(
    queued_messages_open_one_next_turn,
    a_steer_discards_the_reply_that_had_not_seen_it,
    a_steer_lets_running_tools_finish,
    a_steer_wakes_a_wait_and_brings_the_queue,
    an_interrupt_sums_up_and_its_replacement_follows,
    an_interrupt_whose_summary_fails_still_ends,
    a_steer_that_comes_too_late_opens_the_next_turn,
    cancelling_the_invocation_frees_the_agent,
    a_full_queue_refuses_and_changes_nothing,
    large_messages_stop_counting_once_they_are_logged,
);
on_both_engines!(a_steer_stops_the_model_call, an_interrupt_stops_running_tools);

async fn queued_messages_open_one_next_turn(backend: Backend) {
    let world = World::start(backend).await;
    assert!(!world.steer("Nobody is listening").await);
    assert_eq!(
        world.agent("interrupt", json!({ "reason": "Idle", "message": "Dropped" })).await,
        false
    );

    let turn = world.ask("One").await["turnId"].clone();
    let first = world.model.next().await;
    world.ask("Two").await;
    let queued = json!({ "decision": "queue", "turnId": null, "activeTurnId": turn, "messageId": 3, "stats": { "pendingMessages": 2 } });
    assert_eq!(world.ask("Three").await, queued);
    first.say("First.");
    world.model.next().await.say("Second.");

    world.sees("completed: Second.").await;
    let story = [
        "turn: One",
        "completed: First.",
        "queued: Two",
        "queued: Three",
        "dispatch 2",
        "completed: Second.",
    ];
    assert_eq!(world.story().await, story);
}

async fn a_steer_discards_the_reply_that_had_not_seen_it(backend: Backend) {
    let world = World::with_mail(backend).await;
    world.ask("Mail Ann").await;
    let outdated = world.model.next().await;
    assert!(world.steer("No, don't").await);
    outdated.call(&[("m", "sendEmail", json!({ "to": "ann", "text": "Hi" }))]);

    let request = world.model.next().await;
    assert_contains(request.last(), "No, don't");
    request.say("Not sent.");
    world.sees("completed").await;
    assert_eq!(
        world.story().await,
        ["turn: Mail Ann", "steer: No, don't", "steer 0", "completed: Not sent."]
    );
    assert_eq!(world.mail.count(), 0);
}

async fn a_steer_stops_the_model_call(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("Count").await;
    let endless = world.model.next().await.stream();
    endless.send(event(chunk(json!({ "content": "One, two" }))).into()).unwrap();
    world.steer("In French").await;

    endless.closed().await;
    world.model.next().await.say("Un, deux.");
    assert_eq!(world.sees("completed").await["text"], "Un, deux.");
}

async fn a_steer_lets_running_tools_finish(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("Oslo?").await;
    world.model.next().await.call(&[("w", "getWeather", json!({ "city": "Oslo" }))]);
    let search = world.weather.next().await;
    world.steer("Be brief").await;
    search.find_city();

    let request = world.model.next().await;
    assert_contains(request.result("w"), "Oslo");
    assert_contains(request.last(), "Be brief");
    request.say("Mild.");
    world.sees("completed").await;
    let story = [
        "turn: Oslo?",
        "started w",
        "steer: Be brief",
        "steer 0",
        "finished w succeeded",
        "completed: Mild.",
    ];
    assert_eq!(world.story().await, story);
}

async fn a_steer_wakes_a_wait_and_brings_the_queue(backend: Backend) {
    let world = World::start(backend).await;
    world.start_sleeping(3600).await;
    world.ask("Later").await;
    world.steer("Stop napping").await;

    // The sleep is still there to be cancelled.
    world.model.next().await.call(&[(
        "c",
        "cancelOperation",
        json!({ "operationId": "nap", "reason": "Told to" }),
    )]);
    world.model.next().await.say("Up.");
    world.sees("completed").await;
    let story = [
        "queued: Later",
        "steer: Stop napping",
        "steer 1",
        "started c",
        "finished nap cancelled",
        "finished c succeeded",
        "completed: Up.",
    ];
    assert_eq!(world.story().await[3..], story);
}

async fn an_interrupt_sums_up_and_its_replacement_follows(backend: Backend) {
    let world = World::start(backend).await;
    world.start_sleeping(3600).await;
    assert!(world.interrupt("Wrong task").await);
    let summary = world.model.next().await;
    assert!(!world.interrupt("Second thoughts").await);
    assert!(!world.steer("Too late").await);
    assert_eq!(
        world.agent("interrupt", json!({ "reason": "Third", "message": "Do this" })).await,
        true
    );

    assert_contains(summary.last(), "Wrong task");
    assert!(summary.body.get("tools").is_none());
    summary.say("I stopped napping.");
    let next = world.model.next().await;
    assert_contains(&next.body, "The turn above was interrupted");
    next.say("Done.");

    world.sees("completed").await;
    assert_eq!(world.sees("interrupt").await["reason"], "Wrong task");
    let story = [
        "finished nap cancelled",
        "interrupt",
        "interrupted: I stopped napping.",
        "queued: Do this",
        "dispatch 1",
        "completed: Done.",
    ];
    assert_eq!(world.story().await[3..], story);
}

async fn an_interrupt_whose_summary_fails_still_ends(backend: Backend) {
    let world = World::start(backend).await;
    world.start_sleeping(3600).await;
    world.interrupt("Stop").await;
    world.model.next().await.refuse(400, "no");
    assert_contains(&world.sees("interrupted").await["text"], "Tool calls made: 1; succeeded: 0");
    world.assert_next_message_works().await;
}

async fn an_interrupt_stops_running_tools(backend: Backend) {
    let world = World::with_mail(backend).await;
    world.ask("Go").await;
    world.model.next().await.call(&[
        ("done", "getWeather", json!({ "wrong": 1 })),
        ("safe", "getWeather", json!({ "city": "Oslo" })),
        ("mail", "sendEmail", json!({ "to": "ann", "text": "Hi" })),
    ]);
    let (search, mail) = (world.weather.next().await, world.mail.next().await);
    world.interrupt("Stop").await;
    search.abandoned().await;
    mail.abandoned().await;

    let summary = world.model.next().await;
    assert_contains(summary.result("mail"), "outcome_unknown");
    summary.say("The mail may have gone.");
    world.sees("interrupted").await;
    assert_eq!(
        world.story().await[2],
        "finished done failed invalid_input, safe cancelled, mail cancelled outcome_unknown"
    );
}

async fn a_steer_that_comes_too_late_opens_the_next_turn(backend: Backend) {
    let one_step = |serve: &mut std::process::Command| _ = serve.env("AGENT_MAX_STEPS", "1");
    let world = World::start_with(backend, &crate::support::process::outlast(), one_step).await;
    world.ask("Go").await;
    world.model.next().await.call(&[("w", "getWeather", json!({}))]);
    let summary = world.model.next().await;
    assert!(world.steer("One more thing").await);
    assert!(world.interrupt("And stop").await);
    summary.say("Out of steps.");
    world.model.next().await.say("Noted.");

    world.sees("completed").await;
    let story = [
        "interrupt",
        "interrupted: Out of steps.",
        "queued: One more thing",
        "dispatch 1",
        "completed: Noted.",
    ];
    assert_eq!(world.story().await[3..], story);
}

async fn cancelling_the_invocation_frees_the_agent(backend: Backend) {
    let world = World::start(backend).await;
    let turn = world.start_sleeping(3600).await;
    world.client().cancel(&turn.into()).await.unwrap();

    assert_eq!(world.sees("interrupt").await["cancelled"], true);
    assert_eq!(world.story().await[3..], ["finished nap cancelled", "interrupt"]);
    world.assert_next_message_works().await;
}

async fn a_full_queue_refuses_and_changes_nothing(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("Go").await;
    let first = world.model.next().await;
    for number in 1..=32 {
        assert_eq!(
            world.ask(&format!("Message {number}")).await["stats"]["pendingMessages"],
            number
        );
    }
    assert_eq!(world.post("/Agent/a/ask", json!({ "message": "More" })).await.0, 429);
    assert_eq!(
        world.post("/Agent/a/interrupt", json!({ "reason": "Stop", "message": "More" })).await.0,
        429
    );

    first.say("Not interrupted.");
    assert_contains(world.model.next().await.last(), "Message 32");
    assert_eq!(world.story().await[1], "completed: Not interrupted.");
}

async fn large_messages_stop_counting_once_they_are_logged(backend: Backend) {
    let world = World::start(backend).await;
    let large = json!({ "message": "x".repeat(1 << 20) });
    world.ask("Go").await;
    let first = world.model.next().await;
    for status in [200, 200, 429] {
        assert_eq!(world.post("/Agent/a/ask", large.clone()).await.0, status);
    }
    first.say("First.");
    world.model.next().await.call(&[("nap", "sleep", json!({ "durationSeconds": 3600 }))]);
    world.model.next().await.say("Too early.");
    assert_eq!(world.post("/Agent/a/ask", large).await.0, 200);
}
