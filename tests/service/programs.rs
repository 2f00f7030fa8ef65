//! Programs that the model writes.

use super::*;

on_both_engines!(programs_call_tools_and_outlive_a_kill);

async fn programs_call_tools_and_outlive_a_kill(backend: Backend) {
    let mut world = serve(backend, "").await;
    only_a_programs_result_or_error_reaches_the_model(Agent::new(&world, "coder")).await;
    a_steer_sends_a_program_to_the_background(Agent::new(&world, "steered")).await;
    a_race_has_the_same_winner_after_a_kill(&mut world).await;
}

async fn only_a_programs_result_or_error_reaches_the_model(agent: Agent<'_>) {
    let composing = "async t => {
        const change = { operation: 'create', id: null, description: 'Hidden', content: 'Hidden' };
        const { applied } = await t.manageMemory({ changes: [change] });
        return (await t.readMemories({ ids: [applied[0].id] })).memories.length; }";
    let cases = [
        ("value", composing, "1"),
        (
            "bare",
            "async () => typeof Date + typeof fetch + typeof console",
            "undefinedundefinedundefined",
        ),
        (
            "caught",
            "async t => t.getWeather({}).catch(e => e instanceof Error && e.code)",
            "invalid_input",
        ),
        ("endless", "async () => { for (;;); }", "allowance of work"),
        ("deep", "async () => { const f = () => 1 + f(); return f(); }", "stack"),
        (
            "many",
            "async t => Promise.all(Array.from({ length: 129 }, () => t.listSchedules({})))",
            "more than 128 calls",
        ),
        ("syntax", "async () => )", "SyntaxError"),
        ("long", "async () => 'x'.repeat(64001)", "64000 characters"),
        (
            "greedy",
            "async () => { const a = []; for (;;) a.push('x'.repeat(1e6) + a.length); }",
            "memory",
        ),
    ];
    let calls = cases.map(|(id, source, _)| program(id, source));
    let request = agent.run(agent.begin("Go").await, &calls).await;
    cases.iter().for_each(|(id, _, result)| assert_contains(request.result(id), result));
    assert_eq!(request.result("value"), "1");
    assert_eq!(request.messages().len(), 3 + cases.len());
    agent.finish(request, "Done.").await;
    agent.sees("finished value:call-2 succeeded").await;
}

async fn a_steer_sends_a_program_to_the_background(agent: Agent<'_>) {
    let nap = program("p", "async t => t.sleep({ durationSeconds: 3600 })");
    agent.begin("Nap").await.call(&[nap]);
    agent.sees("started p:call-1").await;
    agent.steer("Get up").await;
    let request = agent.world.model.next().await;
    assert_eq!(json_of(request.result("p"))["status"], "pending");
    let cancel = ("c", "cancelOperation", json!({ "operationId": "p", "reason": null }));
    agent.finish(agent.run(request, &[cancel]).await, "Up.").await;
    agent.sees("finished p cancelled").await;
}

async fn a_race_has_the_same_winner_after_a_kill(world: &mut World) {
    let source = "async t => {
        const nap = t.sleep({ durationSeconds: 3600 });
        const winner = await Promise.race([nap, t.sendEmail({ to: 'ann', text: 'Hi' })]);
        return [winner, await t.humanApproval({ question: 'Go on?' })]; }";
    let agent = Agent::new(world, "racer");
    agent.begin("Race").await.call(&[program("p", source)]);
    world.mail.next().await.respond(());
    let approval = agent.approval().await;

    world.crash_and_restart().await;
    let agent = Agent::new(world, "racer");
    agent.decide(&approval, "approved").await;
    let request = world.model.next().await;
    let result = json!(["Sent.", "It was approved. Reason: Ann says so."]);
    assert_eq!((json_of(request.result("p")), world.mail.count()), (result, 1));
    agent.sees("finished p:call-1 cancelled").await;
}
