use super::*;

on_every_backend!(a_fork_has_the_past_and_nothing_later);
on_both_engines!(a_turn_is_taken_afresh, a_wrong_fork_leaves_nothing);

async fn a_fork_has_the_past_and_nothing_later(backend: Backend) {
    let world = serve(backend, "").await;
    let original =
        Agent::with_profile(&world, "original", json!({ "instructions": "Be brief." })).await;
    original.call("createSchedule", schedule("daily", "Report", 86_400)).await;
    let message = json!({ "message": "Mail Ann", "attachments": [{ "data": picture("early") }] });
    let request = original.begin_with(message).await;
    request.call(&[
        mail("ann"),
        manage("m0", [remember("early", "Early")]),
        long_result("l0", "EARLY"),
    ]);
    world.mail.next().await.respond("");
    let request = world.model.next().await;
    let early = request.result("l0").to_owned();
    let first = original.finish(request, "Mailed.").await;
    let until_then = original.history().await;

    let pay = [("pay", "humanApproval", json!({ "question": "Pay Bob?" }))];
    let calls =
        [pay[0].clone(), manage("m1", [remember("late", "Late")]), long_result("l1", "LATE")];
    let request = original.run(original.begin("Pay Bob").await, &calls).await;
    let late = request.result("l1").to_owned();
    request.say("Waiting.");
    original.sees("progress waiting").await;

    // The turn that is running is no part of a fork.
    let latest = Agent::new(&world, "latest");
    assert_eq!(latest.call("fork", json!({ "from": "original" })).await, json!({ "turnId": null }));
    assert_eq!(latest.history().await, until_then);
    assert_eq!(latest.read("approvals").await, json!([]));
    assert_eq!(original.decide(&original.approval().await, "approved").await, true);
    original.finish(world.model.next().await, "Paid.").await;
    let whole = original.history().await;

    let fork = Agent::new(&world, "fork");
    let input = json!({ "from": "original", "after": first["turnId"], "message": "Pay Bob", "name": "Second try" });
    assert!(fork.call("fork", input).await["turnId"].is_string());
    assert_eq!(original.history().await, whole);
    let request = world.model.next().await;
    assert_contains(&request.body, "Be brief.");
    assert_lacks(&request.body, "Paid.");
    assert_eq!(fork.read("metadata").await, json!({ "name": "Second try" }));
    assert_eq!(each(&fork.read("profile").await["memories"], "description"), json!(["early"]));
    assert_eq!(fork.read("schedules").await, json!([]));

    // It has its own copy of all that it needs.
    original.read("erase").await;
    let request = fork.run(request, &[read_result("r0", &early), read_result("r1", &late)]).await;
    assert_contains(request.result("r0"), "EARLY");
    assert_contains(request.result("r1"), "unknown_ref");
    fork.run(request, &pay).await.say("Waiting again.");
    assert_eq!(fork.approval().await["question"], "Pay Bob?");
    assert_contains(&latest.begin("What was in the picture?").await.body, &picture("early"));
    assert_eq!(world.mail.count(), 1);
}

async fn a_turn_is_taken_afresh(backend: Backend) {
    let world = serve(backend, "").await;
    let original = Agent::new(&world, "demo");
    let message = json!({ "message": "Describe it", "attachments": [{ "data": picture("cat") }] });
    original.finish(original.begin_with(message).await, "A dog.").await;
    original.chat("Sure?", "Yes.").await;

    let retry = ["fork", "retry", "--redo", "1", "--model", "openai-compatible:sharper"];
    let (printed, ()) = tokio::join!(outlast(&world, &retry), async {
        let request = world.model.next().await;
        assert_eq!(request.body["model"], "sharper");
        assert_contains(&request.body, &picture("cat"));
        assert_lacks(&request.body, "A dog.");
        request.say("A cat.");
    });
    assert_contains(printed, "A cat.");
    assert_eq!(
        Agent::new(&world, "retry").story().await,
        ["turn: Describe it", "completed: A cat."]
    );

    let edit = outlast(&world, &["fork", "edit", "--redo", "2", "Look", "again"]);
    tokio::join!(edit, async { world.model.next().await.say("A cat, then.") });
    let story =
        ["turn: Describe it", "completed: A dog.", "turn: Look again", "completed: A cat, then."];
    assert_eq!(Agent::new(&world, "edit").story().await, story);
    assert!(original.read("profile").await["model"].is_null());
    outlast_fails(&world, &["fork", "none", "--after", "3"], "has no turn 3; 2 have ended").await;
}

async fn a_wrong_fork_leaves_nothing(backend: Backend) {
    let world = serve(backend, "").await;
    let (original, new) = (Agent::new(&world, "original"), Agent::new(&world, "new"));
    let done = original.chat("One", "First.").await["turnId"].clone();
    let request = original.begin("Two").await;
    let running = original.read("status").await["turnId"].clone();
    for (mut input, status, cause) in [
        (json!({ "from": "nobody" }), 404, "no turn of \"nobody\" has ended"),
        (json!({ "after": "inv_unknown" }), 404, "no such turn"),
        (json!({ "after": running }), 409, "has not ended"),
        (json!({ "after": done, "redo": done }), 400, "not both"),
        (json!({ "message": " " }), 400, "message"),
        (json!({ "model": "nowhere:model" }), 400, "nowhere"),
    ] {
        input.as_object_mut().unwrap().entry("from").or_insert("original".into());
        new.refuses("fork", input, status, cause).await;
    }
    original.refuses("fork", json!({ "from": "original" }), 409, "already").await;
    original.finish(request, "Second.").await;
    original.call("retire", json!({})).await;
    new.refuses("fork", json!({ "from": "original" }), 410, "retired").await;
    assert_eq!(new.read("exists").await, false);
    assert_eq!(new.history().await, [Value::Null; 0]);
}
