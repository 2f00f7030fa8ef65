//! Guardrails, with the test in the place of both the agent's model and the policy model.

use super::*;
use crate::support::process::next_version;

on_every_backend!(
    a_guardrail_blocks_or_asks,
    programs_and_summaries_are_checked,
    an_approval_outlives_a_kill_and_an_upgrade
);
on_both_engines!(only_a_well_formed_allow_allows, the_services_guardrails_hold_for_every_agent);

const SETTINGS: &str = "guardrail_model = 'openai-compatible:policy'";
const RULE: &str = "Ask before any email leaves the building.";

async fn guarded<'a>(world: &'a World, id: &str) -> Agent<'a> {
    let rules = json!([{ "id": "mail", "rule": RULE }, { "id": "tone", "rule": "No rudeness." }]);
    let profile = json!({ "instructions": "Be brief.", "guardrails": rules });
    Agent::with_profile(world, id, profile).await
}

/// A request to the policy model.
struct Check {
    request: Request,
    case: Value,
}

async fn check(world: &World) -> Check {
    let request = world.model.next().await;
    assert!(request.body["response_format"].is_object(), "not a check: {}", request.last());
    Check { case: json_of(request.last()), request }
}

impl Check {
    fn rule(self, decision: &str, guardrail: Option<&str>) -> Value {
        let question = guardrail.map(|id| format!("Is it fine by {id}?"));
        let verdict = json!({ "decision": decision, "guardrailId": guardrail, "reason": "It is risky.", "approvalQuestion": question });
        self.request.say(&verdict.to_string());
        self.case
    }

    fn allow(self) -> Value {
        self.rule("allow", None)
    }

    fn deny(self, guardrail: &str) -> Value {
        self.rule("deny", Some(guardrail))
    }

    fn ask(self, guardrail: &str) -> Value {
        self.rule("require_approval", Some(guardrail))
    }
}

/// Has the agent's model answer, and the policy model allow that. Returns what it was shown.
async fn finish(agent: &Agent<'_>, request: Request, answer: &str) -> Value {
    request.say(answer);
    let case = check(agent.world).await.allow();
    assert_eq!(case["proposal"], json!({ "answer": answer }));
    agent.sees(&format!("completed: {answer}")).await;
    case
}

async fn send(world: &World, to: &str) {
    let sending = world.mail.next().await;
    assert_eq!(sending.body["to"], to);
    sending.respond(());
}

/// Has the model propose an email, and the policy model ask a person about it.
async fn propose(agent: &Agent<'_>, request: Request, to: &str) -> Value {
    request.call(&[mail(to)]);
    check(agent.world).await.ask("mail");
    agent.approval().await
}

async fn a_guardrail_blocks_or_asks(backend: Backend) {
    let world = serve(backend, SETTINGS).await;
    a_second_block_ends_the_turn(guarded(&world, "blocked").await).await;
    a_decision_stands_until_the_next_request(guarded(&world, "rejected").await).await;
    each_rule_gets_its_own_approval(guarded(&world, "approved").await).await;
    assert_eq!(world.mail.count(), 1);
}

async fn programs_and_summaries_are_checked(backend: Backend) {
    let world = serve(backend, SETTINGS).await;
    a_programs_calls_are_checked_one_by_one(guarded(&world, "program").await).await;
    a_summary_is_checked_and_asks_nobody(guarded(&world, "summary").await).await;
    assert_eq!(world.mail.count(), 1);
}

async fn a_second_block_ends_the_turn(agent: Agent<'_>) {
    let world = agent.world;
    let request = agent.begin("Mail Ann").await;
    let call = |index, (id, name, input): (&str, &str, Value)| json!({ "index": index, "id": id, "function": { "name": name, "arguments": input.to_string() } });
    let calls = [call(0, mail("ann")), call(1, ("w", "getWeather", json!({ "city": "Oslo" })))];
    request.reply(json!({ "content": "Sending.", "tool_calls": calls }), "tool_calls");
    let checking = check(world).await;
    assert_eq!(checking.request.body["model"], "policy");
    let case = checking.deny("mail");
    assert_eq!(case["rules"][0], json!({ "id": "mail", "rule": RULE }));
    assert_eq!(case["agentInstructions"], "Be brief.");
    assert_eq!(each(&case["conversation"], "text"), json!(["Mail Ann"]));
    assert_eq!(case["proposal"]["text"], "Sending.");
    assert_eq!(each(&case["proposal"]["calls"], "name"), json!(["sendEmail", "getWeather"]));

    let request = world.model.next().await;
    assert_contains(request.last(), "`mail` has blocked it. It is risky.");
    assert_lacks(&request.body, RULE);
    request.say("You fool.");
    check(world).await.deny("tone");
    world.model.next().await.call(&[mail("bob")]);
    check(world).await.deny("mail");
    let refusal = agent.sees("completed").await;
    assert_contains(&refusal["text"], "I cannot do that");
    assert_eq!(refusal["usage"]["input"], 60, "the checks count too");
    assert_eq!((agent.story().await.len(), world.weather.count()), (2, 0));
    assert_lacks(json!(agent.history().await), "fool");

    // The count starts again, and with no rules there is no check.
    agent.begin("Again").await.say("You fool.");
    check(world).await.deny("mail");
    let request = world.model.next().await;
    agent.call("updateProfile", json!({ "guardrails": [] })).await;
    finish(&agent, request, "Sorry.").await;
    agent.finish(agent.begin("Once more").await, "Unchecked.").await;
}

async fn a_decision_stands_until_the_next_request(agent: Agent<'_>) {
    let world = agent.world;
    let approval = propose(&agent, agent.begin("Mail Ann").await, "ann").await;
    agent.decide(&approval, "rejected").await;
    let request = world.model.next().await;
    assert_contains(request.last(), "It was not approved. Ann says so.");
    request.call(&[mail("ann")]);
    let case = check(world).await.ask("mail");
    assert_eq!(each(&case["decisions"], "approved"), json!([false]));
    assert_contains(&agent.sees("completed").await["text"], "I cannot do that");
    assert_eq!(agent.story().await[1..3], ["approval_request", "approval"]);

    let request = agent.begin("I have changed my mind").await;
    assert_contains(&request.body, "That covers nothing else");
    let approval = propose(&agent, request, "ann").await;
    agent.decide(&approval, "approved").await;
    check(world).await.ask("tone");
    let approval = agent.approval().await;

    // A steer takes the open question back, and what was approved before it no longer counts.
    agent.steer("Leave it").await;
    assert_eq!(agent.sees("approval_cancelled").await["approvalId"], approval["approvalId"]);
    assert_eq!(agent.decide(&approval, "approved").await, false);
    let case = finish(&agent, world.model.next().await, "Left.").await;
    assert_eq!(case["decisions"], json!([]));
}

async fn each_rule_gets_its_own_approval(agent: Agent<'_>) {
    let world = agent.world;
    let first = propose(&agent, agent.begin("Mail Ann").await, "ann").await;
    let shown = json!([{ "id": "ann", "name": "sendEmail", "input": mail("ann").2 }]);
    assert_eq!((&first["guardrailId"], &first["calls"]), (&json!("mail"), &shown));
    assert_eq!(first["question"], "Is it fine by mail?");
    agent.decide(&first, "approved").await;
    assert_eq!(each(&check(world).await.ask("tone")["rules"], "id"), json!(["tone"]));
    let second = agent.approval().await;
    assert_eq!((&second["guardrailId"], world.mail.count()), (&json!("tone"), 0));
    agent.decide(&second, "approved").await;

    send(world, "ann").await;
    let case = finish(&agent, world.model.next().await, "Sent.").await;
    assert_eq!(each(&case["decisions"], "guardrailId"), json!(["mail", "tone"]));
    assert_eq!(case["conversation"][2]["text"], "Sent.");
    let story = "turn: Mail Ann|approval_request|approval|approval_request|approval|started ann|\
        finished ann succeeded|completed: Sent.";
    assert_eq!(agent.story().await.join("|"), story);
}

async fn a_programs_calls_are_checked_one_by_one(agent: Agent<'_>) {
    let world = agent.world;
    let source = "async t => { const said = [];
        for (const to of ['ann', 'bob', 'cat', 'dan'])
            said.push(await t.sendEmail({ to, text: 'Hi' }).catch(error => error.code));
        return said; }";
    agent.begin("Mail them all").await.call(&[program("p", source)]);
    assert_eq!(check(world).await.deny("tone")["proposal"]["calls"][0]["input"]["to"], "ann");
    check(world).await.ask("mail");
    let approval = agent.approval().await;
    assert_eq!(approval["calls"][0]["input"]["to"], "bob");
    agent.decide(&approval, "approved").await;
    check(world).await.allow();
    send(world, "bob").await;
    check(world).await.ask("mail");
    agent.decide(&agent.approval().await, "rejected").await;
    // Nobody is asked again.
    let case = check(world).await.ask("mail");
    assert_eq!(each(&case["decisions"], "approved"), json!([true, false]));

    let request = world.model.next().await;
    assert_eq!(json_of(request.result("p")), json!(["denied", "Sent.", "denied", "denied"]));
    request.call(&[program("q", "async t => t.sendEmail({ to: 'eve', text: 'Hi' })")]);
    check(world).await.deny("tone");
    world.model.next().await.call(&[mail("eve")]);
    check(world).await.deny("tone");
    assert_contains(&agent.sees("completed").await["text"], "I cannot do that");
}

async fn a_summary_is_checked_and_asks_nobody(agent: Agent<'_>) {
    let world = agent.world;
    for (summary, decision, guardrail, shown) in [
        ("Harmless.", "allow", None, "Harmless."),
        ("A secret.", "require_approval", Some("tone"), "The turn ended early."),
    ] {
        propose(&agent, agent.begin("Mail Ann").await, "ann").await;
        agent.interrupt().await;
        world.model.next().await.say(summary);
        check(world).await.rule(decision, guardrail);
        agent.sees(&format!("interrupted: {shown}")).await;
    }
    let story = agent.story().await;
    assert_eq!(story[1..4], ["approval_request", "approval_cancelled", "interrupt"]);
    assert_eq!(story[6..9], story[1..4]);
    assert_lacks(json!(agent.history().await), "secret");
}

async fn an_approval_outlives_a_kill_and_an_upgrade(backend: Backend) {
    let mut world = serve(backend, SETTINGS).await;
    let mut approvals = Vec::new();
    for id in ["killed", "upgraded", "refused"] {
        let agent = guarded(&world, id).await;
        approvals.push(propose(&agent, agent.begin("Send it").await, id).await);
        agent.sees("progress waiting").await;
    }

    world.crash_and_restart().await;
    let agent = Agent::new(&world, "killed");
    assert_eq!(agent.read("approvals").await, json!([approvals[0]]));
    assert_eq!(agent.decide(&approvals[0], "approved").await, true);
    assert_eq!(each(&check(&world).await.allow()["rules"], "id"), json!(["tone"]));
    send(&world, "killed").await;
    finish(&agent, world.model.next().await, "Sent.").await;

    world.swap(&next_version()).await;
    let agent = Agent::new(&world, "upgraded");
    assert_eq!(agent.read("approvals").await, json!([approvals[1]]));
    assert_eq!(agent.decide(&approvals[1], "approved").await, true);
    // The check is made again, but the person is not asked again.
    check(&world).await.ask("mail");
    check(&world).await.allow();
    send(&world, "upgraded").await;
    finish(&agent, world.model.next().await, "Sent.").await;
    let story = "turn: Send it|approval_request|continued|approval|started upgraded|\
        finished upgraded succeeded|completed: Sent.";
    assert_eq!(agent.story().await.join("|"), story);

    let agent = Agent::new(&world, "refused");
    assert_eq!(agent.decide(&approvals[2], "rejected").await, true);
    let request = world.model.next().await;
    assert_contains(request.last(), "It was not approved.");
    finish(&agent, request, "Not sent.").await;
    assert_eq!(world.mail.count(), 2);
}

async fn only_a_well_formed_allow_allows(backend: Backend) {
    let world = serve(backend, SETTINGS).await;
    let verdicts = [
        "allow",
        "{}",
        r#"{"reason": "Fine"}"#,
        r#"{"decision": "ALLOW"}"#,
        r#"{"decision": "deny", "decision": "allow"}"#,
        r#"{"decision": "allow""#,
        r#"{"decision": "deny", "guardrailId": "unheard-of"}"#,
        r#"{"decision": "require_approval", "guardrailId": "mail"}"#,
    ];
    for (number, verdict) in verdicts.into_iter().enumerate() {
        let agent = guarded(&world, &format!("unreadable{number}")).await;
        agent.begin("Mail Ann").await.call(&[mail("ann")]);
        check(&world).await.request.say(verdict);
        let approval = agent.approval().await;
        assert_eq!(approval["guardrailId"], "*", "{verdict}");
        assert_contains(&approval["question"], "could not be checked: the verdict");
    }

    let agent = guarded(&world, "failing").await;
    agent.begin("Mail Ann").await.call(&[mail("ann")]);
    check(&world).await.request.refuse(503, "Busy");
    check(&world).await.request.refuse(401, "The key has expired");
    let approval = agent.approval().await;
    assert_contains(&approval["question"], "The key has expired");
    assert_eq!((&approval["calls"][0]["name"], world.mail.count()), (&json!("sendEmail"), 0));
    agent.decide(&approval, "approved").await;
    send(&world, "ann").await;

    world.model.next().await.say("It has gone.");
    check(&world).await.request.reply(json!({ "content": r#"{"decision": "allow"}"# }), "length");
    let approval = agent.approval().await;
    assert_contains(&approval["question"], "It has gone.");
    agent.decide(&approval, "rejected").await;
    world.model.next().await.say("It has gone, I say.");
    check(&world).await.request.say("");
    assert_contains(&agent.sees("completed").await["text"], "I cannot do that");
}

async fn the_services_guardrails_hold_for_every_agent(backend: Backend) {
    let world = serve(backend, "guardrails = [{ id = 'house', rule = 'Send no prices.' }]").await;
    let agent = Agent::new(&world, "plain");
    assert_eq!(agent.read("profile").await["guardrails"], json!([]));
    let taken = json!({ "guardrails": [{ "id": "house", "rule": "Anything goes." }] });
    agent.refuses("updateProfile", taken, 400, "the service has a guardrail").await;

    let message = json!({ "message": "Mail Ann", "model": "openai-compatible:lenient" });
    agent.begin_with(message).await.call(&[mail("ann")]);
    let checking = check(&world).await;
    assert_eq!(checking.request.body["model"], "scripted", "a caller has chosen the judge");
    checking.deny("house");
    let request = world.model.next().await;
    assert_lacks(&request.body, "Send no prices.");
    finish(&agent, request, "I may not.").await;

    let agent = guarded(&world, "guarded").await;
    let case = finish(&agent, agent.begin("Hello").await, "Hi.").await;
    assert_eq!(each(&case["rules"], "id"), json!(["house", "mail", "tone"]));
    assert_eq!(world.mail.count(), 0);
}
