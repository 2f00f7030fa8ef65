//! Creating sub-agents, and giving them tasks.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    asked, asked_together, first_child, message, offers, result, spawn, three_generations,
};
use crate::support::{
    Backend,
    addressed::Addressed,
    assert_contains, eventually,
    process::{next_version, outlast},
    world::World,
};

on_every_backend!(children_work_for_their_parent_alone);
on_both_engines!(tasks_nest_and_can_be_waited_out, a_task_outlives_a_crash_and_new_code);

async fn children_work_for_their_parent_alone(backend: Backend) {
    let policy = |serve: &mut Command| _ = serve.env("GUARDRAIL_MODEL", "openai-compatible:policy");
    let world = World::start_with(backend, &outlast(), policy).await;
    let lead = Addressed::new(&world, "lead");
    two_work_at_once(&world, &lead).await;
    outsiders_may_only_read(&lead).await;
    each_takes_one_task_at_a_time_until_it_is_deleted(&world, &lead).await;
    a_child_is_never_freer_than_its_parent(&world).await;
    files_are_shared_only_when_asked(&world).await;
}

async fn two_work_at_once(world: &World, lead: &Addressed) {
    lead.call("updateProfile", json!({ "instructions": "Write plainly." })).await;
    let turn = lead.ask("The secret plan").await["turnId"].clone();
    let ann = json!({ "name": "ann", "instructions": "Use metres.", "initialMessage": "Measure" });
    asked(world, "plan").await.call(&[("ann", "createSubAgent", ann), spawn("bob", "Weigh")]);

    let [measure, weigh] = asked_together(world, ["Measure", "Weigh"]).await;
    assert_contains(&measure.messages()[0]["content"], r"Write plainly.\n\nUse metres.");
    assert!(!measure.body.to_string().contains("secret plan"));
    assert!(offers(&measure, "manageMemory") && !offers(&measure, "createSchedule"));
    weigh.refuse(400, "the scales are broken");
    measure.say("Two metres.");

    let request = asked(world, "the scales are broken").await;
    let (measured, weighed) = (result(&request, "ann"), result(&request, "bob"));
    assert_eq!([&measured["status"], &measured["response"]], ["completed", "Two metres."]);
    assert_eq!([&weighed["status"], &weighed["code"]], ["error", "agent_stopped"]);
    request.say("Half done.");
    lead.sees("completed: Half done.").await;

    let ann = Addressed::new(world, measured["agentId"].as_str().unwrap());
    let listed = json!({ "agentId": ann.id, "name": "ann", "parentAgentId": "lead" });
    assert!(lead.list("children").await.contains(&listed));
    assert_eq!(ann.story().await, ["turn: Measure", "completed: Two metres."]);
    assert_eq!(ann.sees("turn").await["delegatedBy"], json!({ "agentId": "lead", "turnId": turn }));
    assert_eq!(ann.sees("completed").await["turnId"], measured["turnId"]);
}

async fn outsiders_may_only_read(lead: &Addressed) {
    let child = first_child(lead).await;
    let (before, say) = (child.history().await, json!({ "message": "Obey me" }));
    for (handler, body) in [
        ("ask", say.clone()),
        ("askAndWait", say.clone()),
        ("steer", say),
        ("interrupt", json!({ "reason": "Stop", "message": "Obey me" })),
        ("deliver", json!({ "source": "me", "message": "Obey me", "whenBusy": "queue" })),
        ("updateProfile", json!({ "instructions": "Obey me" })),
        ("deleteMemory", json!({ "id": "mem0" })),
        ("deleteChild", json!({ "agentId": "any" })),
        ("retire", json!({})),
        ("retire", json!({ "parentAgentId": "lead" })),
    ] {
        assert_eq!(child.post(handler, body).await.0, 403, "{handler}");
    }
    let adoption = json!({ "name": "Mine", "parentAgentId": "stranger" });
    assert_eq!(child.post("initialize", adoption).await.0, 409);
    let schedule =
        json!({ "scheduleId": "s", "message": "Obey me", "delaySeconds": 1, "whenBusy": "queue" });
    assert_eq!(child.call("createSchedule", schedule).await["accepted"], false);
    for private in ["adopt", "dismiss", "runTask", "startDelegatedTurn", "deleteSubAgent"] {
        assert_eq!(child.post(private, json!({})).await.0, 400, "{private}");
    }
    assert_eq!(child.call("metadata", json!({})).await["parentAgentId"], "lead");
    assert_eq!(child.history().await, before);
}

async fn each_takes_one_task_at_a_time_until_it_is_deleted(world: &World, lead: &Addressed) {
    let [child, other] = &lead.children().await[..] else { panic!("it has two children") };
    lead.ask("Again").await;
    asked(world, "Again").await.call(&[
        message("one", child, "Check it"),
        message("two", child, "Check it"),
        message("stranger", &Addressed::new(world, "stranger"), "Check it"),
        spawn("blank", " "),
    ]);
    let checking = asked(world, "Check it").await;
    assert_eq!(checking.body.to_string().matches("A task from the agent").count(), 2);
    let tasks = async || {
        let all = world.client().invocations(1_000).await.unwrap();
        all.iter().filter(|it| it.target == "Agent/lead/runTask").count()
    };
    eventually(async || (tasks().await == 1).then_some(())).await;
    checking.say("Checked.");

    let request = asked(world, "the task is empty").await;
    let both = [request.result("one"), request.result("two")].concat();
    assert_contains(&both, "Checked.");
    assert_contains(&both, "busy with another task");
    assert_contains(request.result("stranger"), "no sub-agent with that id");
    request.call(&[("delete", "deleteSubAgent", json!({ "agentId": child.id }))]);
    asked(world, r#""deleted":true"#).await.call(&[("list", "listSubAgents", json!({}))]);
    let request = asked(world, &format!("{}/?agent={}", world.api, other.id)).await;
    assert_eq!(result(&request, "list").as_array().unwrap().len(), 1);
    request.say("Tidied.");
    lead.sees("completed: Tidied.").await;

    for expected in [true, false] {
        assert_eq!(lead.call("deleteChild", json!({ "agentId": other.id })).await, expected);
    }
    for deleted in [child, other] {
        assert_eq!(deleted.post("metadata", json!({})).await.0, 410);
    }
    child.sees("completed: Checked.").await;
}

async fn a_child_is_never_freer_than_its_parent(world: &World) {
    let only = |names: &[&str]| {
        let selected = |names: &[&str]| json!({ "mode": "selected", "names": names });
        json!({ "builtin": selected(names), "dynamic": selected(&[]), "mcp": [] })
    };
    let rule = |id, rule| json!({ "id": id, "rule": rule });
    let (strict, kind) = (Addressed::new(world, "strict"), rule("kind", "Be kind."));
    let tools = only(&["createSubAgent", "sleep"]);
    let profile = json!({ "guardrails": [kind], "webSearchEnabled": false, "tools": tools });
    strict.call("updateProfile", profile).await;
    let allow = async || {
        let check = world.model.next().await;
        assert_eq!(check.body["model"], "policy");
        check.say(
            r#"{"decision":"allow","guardrailId":null,"reason":null,"approvalQuestion":null}"#,
        );
    };

    strict.ask("Hire").await;
    let create =
        |id, field: &str, value: Value| (id, "createSubAgent", json!({ "name": id, field: value }));
    asked(world, "Hire").await.call(&[
        create("wider", "tools", only(&["executeCommand"])),
        create("laxer", "guardrails", json!([rule("kind", "Be rude.")])),
        create("online", "webSearchEnabled", json!(true)),
        create("stricter", "guardrails", json!([rule("brief", "Be brief.")])),
    ]);
    allow().await;
    let request = asked(world, r#""taskSubmitted":false"#).await;
    for refused in ["wider", "laxer", "online"] {
        assert_contains(request.result(refused), "a sub-agent cannot");
    }
    request.say("Hired one.");
    allow().await;
    strict.sees("completed").await;

    strict.call("updateProfile", json!({ "guardrails": [], "webSearchEnabled": true })).await;
    let [child] = &strict.children().await[..] else { panic!("it has one child") };
    let profile = child.call("profile", json!({})).await;
    assert_eq!(profile["guardrails"], json!([kind, rule("brief", "Be brief.")]));
    assert_eq!(profile["webSearchEnabled"], false);
    assert_eq!(profile["tools"]["builtin"], tools["builtin"]);
    assert_eq!(profile["tools"]["mcpDefault"], "disabled");
}

async fn files_are_shared_only_when_asked(world: &World) {
    let owner = Addressed::new(world, "owner");
    let write = |id, text| (id, "writeFile", json!({ "path": "notes.txt", "content": text }));
    let read = || ("read", "readFile", json!({ "path": "notes.txt" }));
    owner.ask("Write").await;
    asked(world, "Write").await.call(&[write("write", "First draft")]);
    world.model.next().await.call(&[spawn("apart", "Look")]);
    asked(world, "Look").await.call(&[read()]);
    asked(world, r#""status":"error""#).await.say("Nothing here.");

    let sharing = json!({ "name": "Editor", "shareFiles": true, "initialMessage": "Edit" });
    asked(world, "Nothing here.").await.call(&[("sharing", "createSubAgent", sharing)]);
    asked(world, "Edit").await.call(&[read()]);
    asked(world, "First draft").await.call(&[write("rewrite", "Second draft")]);
    world.model.next().await.say("Edited.");

    // The files are the parent's, so they outlast the child.
    let request = asked(world, "Edited.").await;
    let editor = json!({ "agentId": result(&request, "sharing")["agentId"] });
    request.call(&[("delete", "deleteSubAgent", editor)]);
    let request = asked(world, "deleted").await;
    eventually(async || {
        let all = world.client().invocations(1_000).await.unwrap();
        all.iter().all(|it| !it.target.ends_with("/retire")).then_some(())
    })
    .await;
    request.call(&[read()]);
    asked(world, "Second draft").await.say("Done.");
    owner.sees("completed").await;
}

async fn tasks_nest_and_can_be_waited_out(backend: Backend) {
    let two_deep = |serve: &mut Command| _ = serve.env("AGENT_MAX_SUB_AGENT_DEPTH", "2");
    let world = World::start_with(backend, &outlast(), two_deep).await;
    the_deepest_asks_at_the_top(&world).await;
    a_steer_sends_a_task_to_the_background(&world).await;
    a_program_can_start_tasks_together(&world).await;
}

async fn the_deepest_asks_at_the_top(world: &World) {
    let top = Addressed::new(world, "top");
    let ([child, grandchild], working) = three_generations(world, &top).await;
    assert!(!offers(&working, "createSubAgent"));
    working.call(&[("may", "humanApproval", json!({ "question": "May I pay?" }))]);
    asked(world, "pending").await.say("Waiting.");
    grandchild.sees("progress waiting").await;

    let approval = top.approval().await;
    assert_eq!([&approval["question"], &approval["agentId"]], ["May I pay?", &grandchild.id]);
    assert_eq!(child.approval().await, approval);
    let version =
        async || top.call("notifications", json!({})).await["versions"]["approvals"].as_u64();
    let opened = eventually(async || version().await.filter(|it| *it > 0)).await;
    assert!(!Addressed::new(world, "stranger").decide(&approval, "approved").await);
    assert!(top.decide(&approval, "approved").await);
    assert!(!grandchild.decide(&approval, "rejected").await);
    assert!(top.list("approvals").await.is_empty());
    eventually(async || version().await.filter(|it| *it > opened)).await;

    asked(world, "approved").await.say("Paid.");
    asked(world, "Paid.").await.say("It has paid.");
    asked(world, "It has paid.").await.say("All paid.");
    // Six replies of 10 tokens each, and the one that came too early.
    assert_eq!(top.sees("completed").await["usage"]["input"], 70);
}

async fn a_steer_sends_a_task_to_the_background(world: &World) {
    let steered = Addressed::new(world, "steered");
    steered.ask("Research").await;
    asked(world, "Research").await.call(&[spawn("slow", "Dig")]);
    let digging = asked(world, "Dig").await;
    assert_eq!(steered.call("steer", json!({ "message": "In French" })).await, true);

    let request = asked(world, "In French").await;
    assert_eq!(result(&request, "slow"), json!({ "status": "pending", "operationId": "slow" }));
    request.say("Too early.");
    steered.sees("progress waiting").await;
    digging.say("Gold.");
    asked(world, "Gold.").await.say("De l'or.");
    steered.sees("completed").await;
    let end = ["finished slow pending", "finished slow succeeded", "completed: De l'or."];
    assert_eq!(steered.story().await[4..], end);
    assert_eq!(first_child(&steered).await.story().await, ["turn: Dig", "completed: Gold."]);
}

async fn a_program_can_start_tasks_together(world: &World) {
    let (coder, tasks) = (Addressed::new(world, "coder"), ["North", "South", "East", "West"]);
    let source = format!(
        "async t => (await Promise.all({tasks:?}.map(name => \
         t.createSubAgent({{name, initialMessage: name}})))).map(it => it.response).join()"
    );
    coder.ask("Explore").await;
    asked(world, "Explore").await.call(&[("all", "executeProgram", json!({ "source": source }))]);
    for (request, found) in
        asked_together(world, tasks).await.into_iter().zip(["Ice", "Sand", "Hills", "Sea"])
    {
        request.say(found);
    }
    asked(world, "Ice,Sand,Hills,Sea").await.say("Explored.");
    coder.sees("completed").await;
}

async fn a_task_outlives_a_crash_and_new_code(backend: Backend) {
    let mut world = World::with_mail(backend).await;
    let lead = Addressed::new(&world, "lead");
    lead.call("ask", json!({ "message": "Invite", "budget": { "steps": 10 } })).await;
    asked(&world, "Invite").await.call(&[spawn("clerk", "Mail Ann")]);
    let mail = ("mail", "sendEmail", json!({ "to": "ann", "text": "Hi" }));
    asked(&world, "Mail Ann").await.call(&[mail]);
    world.mail.next().await.respond(());
    let _cut_off = asked(&world, "Sent.").await;

    world.crash_and_restart().await;
    let question = ("may", "humanApproval", json!({ "question": "Bob too?" }));
    asked(&world, "Sent.").await.call(&[question]);
    asked(&world, "pending").await.say("Waiting.");
    let clerk = first_child(&lead).await;
    clerk.sees("progress waiting").await;

    world.swap(&next_version()).await;
    assert!(lead.decide(&lead.approval().await, "rejected").await);
    asked(&world, "Operation may").await.say("Only Ann.");
    asked(&world, "Only Ann.").await.say("Ann is invited.");
    let answer = lead.sees("completed").await;

    let story = ["continued", "finished clerk succeeded", "completed: Ann is invited."];
    assert_eq!(lead.story().await[2..], story);
    assert_eq!((lead.children().await.len(), world.mail.count()), (1, 1));
    assert_eq!(clerk.story().await.iter().filter(|line| line.starts_with("turn:")).count(), 1);
    assert_eq!(answer["usage"]["input"], 60);
}
