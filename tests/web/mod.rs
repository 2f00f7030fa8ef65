//! The web UI, in Chromium.

mod benchmarks;
pub mod page;

use axum::body::Bytes;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use self::page::{MESSAGE, Page};
use crate::support::{
    Backend, assert_contains, http,
    outside::{Request, chunk, event},
    process::outlast,
    world::World,
};

on!(a_person_asks_queues_steers_and_interrupts: sqlite = Sqlite);
on!(a_reload_or_a_kill_in_mid_answer_loses_and_repeats_nothing: sqlite = Sqlite, restate = Restate);
on!(a_turn_is_edited_or_retried_in_a_fork: sqlite = Sqlite);
on!(approvals_show_their_arguments_and_are_decided: sqlite = Sqlite);
on!(what_a_model_or_a_tool_says_stays_text: sqlite = Sqlite);
on!(a_newcomer_signs_in_and_tries_the_demo: sqlite = Sqlite);
on_both_engines!(the_demo_tells_the_whole_story);
on!(a_long_history_opens_at_its_end_and_settings_reach_the_model: sqlite = Sqlite);
on!(only_listed_handlers_and_workspace_files_are_offered: sqlite = Sqlite, restate = Restate);

/// Begins a reply, and leaves it open.
fn begin(request: Request, text: &str) -> UnboundedSender<Bytes> {
    let reply = request.stream();
    add(&reply, text);
    reply
}

fn add(reply: &UnboundedSender<Bytes>, text: &str) {
    reply.send(event(chunk(json!({ "content": text }))).into()).unwrap();
}

async fn last_sequence(world: &World) -> u64 {
    world.post("/AgentSession/a/lastSequence", json!({})).await.1.as_u64().unwrap()
}

/// One whole turn, in which `script` plays the model.
async fn turn(world: &World, message: &str, script: impl Future<Output = ()>) {
    tokio::join!(world.agent("askAndWait", json!({ "message": message })), script);
}

async fn say(world: &World, message: &str, answer: &str) {
    turn(world, message, async { world.model.next().await.say(answer) }).await;
}

/// Each call that a program makes is two entries.
async fn grow_history(world: &World, entries: u64) {
    let source = "async (tools) => { for (let i = 0; i < 100; i++) await tools.listSchedules({}); return 1; }";
    while let at = last_sequence(world).await
        && at < entries
    {
        let program = [(&*format!("p{at}"), "executeProgram", json!({ "source": source }))];
        let script = async {
            world.model.next().await.call(&program);
            world.model.next().await.say("Done.");
        };
        turn(world, "Go", script).await;
    }
}

async fn a_person_asks_queues_steers_and_interrupts(backend: Backend) {
    let world = World::start(backend).await;
    let mut page = Page::open(&world).await;
    page.send("Weather?").await;
    world.model.next().await.call(&[("w", "getWeather", json!({ "city": "Oslo" }))]);
    page.sees(".call.running", "Oslo").await;
    world.weather.next().await.find_city();
    let _first = begin(world.model.next().await, "In Oslo it is **mild**");
    page.sees(".draft strong", "mild").await;
    page.act(&["click", ".call.succeeded summary"]).await;
    page.sees(".call .result", "overcast in Oslo").await;
    page.act(&["click", ".call.succeeded summary"]).await;

    page.click("Queue").await;
    page.send("Never mind this").await;
    page.sees(".queued", "Never mind this").await;
    page.click("Withdraw").await;
    page.act(&["lacks", ".queued"]).await;

    page.click("Steer").await;
    page.send("In French").await;
    let steered = world.model.next().await;
    assert_contains(steered.last(), "In French");
    assert!(!steered.body.to_string().contains("Never mind"));
    let _second = begin(steered, "Il fait");
    page.sees(".draft", "Il fait").await;
    assert_eq!(page.texts(".draft .markdown").await, ["Il fait"]);

    page.click("Interrupt").await;
    page.send("Tell a joke").await;
    world.model.next().await.say("I stopped.");
    let next = world.model.next().await;
    assert_contains(next.last(), "Tell a joke");
    let _third = begin(next, "Knock");
    page.sees(".draft", "Knock").await;
    page.act(&["press", MESSAGE, "Escape"]).await;
    world.model.next().await.say("No joke, then.");
    page.assert_same_as_a_fresh_load("No joke, then.").await;
    assert_eq!(page.texts(".user .text").await, ["Weather?", "In French", "Tell a joke"]);

    page.click("Timeline").await;
    page.sees(".span.tool", "getWeather").await;
    page.sees(".span.model", "13 tokens").await;
}

async fn a_reload_or_a_kill_in_mid_answer_loses_and_repeats_nothing(backend: Backend) {
    let mut world = World::start(backend).await;
    let mut page = Page::open(&world).await;
    page.send("Count").await;
    let reply = begin(world.model.next().await, "One, two");
    page.sees(".draft", "One, two").await;
    page.act(&["reload"]).await;
    page.sees(".draft", "One, two").await;
    add(&reply, ", three");
    page.sees(".draft", "three").await;
    assert_eq!(page.texts(".draft .markdown").await, ["One, two, three"]);

    world.process.kill();
    page.sees(".offline", "Reconnecting").await;
    world.crash_and_restart().await;
    let reply = begin(world.model.next().await, "Un, deux");
    page.sees(".draft", "Un, deux").await;
    assert_eq!(page.texts(".draft .markdown").await, ["Un, deux"]);
    add(&reply, ", trois.");
    reply.send("data: [DONE]\n\n".into()).unwrap();
    page.assert_same_as_a_fresh_load("trois.").await;
    assert_eq!(page.texts(".markdown").await, ["Un, deux, trois."]);
    page.click("Timeline").await;
    page.sees(".span.restart", "Service started").await;
}

async fn a_turn_is_edited_or_retried_in_a_fork(backend: Backend) {
    let world = World::start(backend).await;
    say(&world, "Name a colour", "Loud.").await;
    let mut page = Page::open(&world).await;
    page.click("Retry with another model").await;
    page.fill("model", "nowhere:model").await;
    page.click("Retry").await;
    page.sees(".toast.error", "nowhere").await;
    page.fill("model", "openai-compatible:sharper").await;
    page.click("Retry").await;
    let request = world.model.next().await;
    assert_eq!((&request.body["model"], request.last()), (&json!("sharper"), "Name a colour"));
    request.say("Red.");
    page.sees("h1", "Fork of a").await;
    page.assert_same_as_a_fresh_load("Red.").await;

    page.click("Edit and resend").await;
    page.fill("message", "Name a fruit").await;
    page.click("Resend").await;
    world.model.next().await.say("Pear.");
    page.assert_same_as_a_fresh_load("Pear.").await;
    assert_eq!(page.texts(".user").await, ["Name a fruit"]);
    assert_eq!(world.story().await, ["turn: Name a colour", "completed: Loud."]);
}

async fn approvals_show_their_arguments_and_are_decided(backend: Backend) {
    // With nothing to confine it, each command needs approval.
    let world = World::start_with(backend, &outlast(), |serve| {
        serve.env("SANDBOX_BUBBLEWRAP", "false");
    })
    .await;
    let mut page = Page::open(&world).await;
    page.send("Run it").await;
    let command = |text: &str| json!({ "command": text });
    world.model.next().await.call(&[("one", "executeCommand", command("echo  made \u{202e}it"))]);
    page.sees(".approval", "executeCommand").await;
    assert_eq!(page.texts(".approval dd").await, ["echo  made ⟨U+202E⟩it"]);
    page.click("Approve").await;
    let request = world.model.next().await;
    assert_contains(request.result("one"), "made");

    request.call(&[("two", "executeCommand", command("echo again"))]);
    page.sees(".sidebar .agent.waiting", "a").await;
    page.act(&["click", ".inbox-link"]).await;
    page.sees(".inbox .approval", "echo again").await;
    page.fill("reason", "Once is enough").await;
    page.click("Reject").await;
    let request = world.model.next().await;
    assert_contains(request.result("two"), "Once is enough");
    request.say("Only once.");
    page.act(&["click", ".sidebar .agent"]).await;
    page.assert_same_as_a_fresh_load("Only once.").await;
}

async fn what_a_model_or_a_tool_says_stays_text(backend: Backend) {
    let world = World::start(backend).await;
    let outside = &world.url;
    let hostile = format!(
        "<script>alert(1)</script>\n\nA <img src='{outside}/a.png' onerror='alert(2)'> tag, \
         [one](javascript:alert(3)), [two](JaVaScRiPt&#58;alert(4)), <javascript:alert(5)>, \
         [three](data:text/html,x), ![a picture]({outside}/b.png) and [fine]({outside}/c).\n\n\
         ```html\"><b>\n<iframe src='{outside}/d'></iframe>\n```\n\nThe end."
    );
    let mut page = Page::open(&world).await;
    page.send("<b>Go</b>").await;
    let source = format!("async () => {}", json!(hostile));
    world.model.next().await.call(&[("p", "executeProgram", json!({ "source": source }))]);
    world.model.next().await.say(&hostile);
    page.sees(".answer", "<script>alert(1)</script>").await;
    page.act(&["click", ".call summary"]).await;
    page.sees(".call .result", "<iframe").await;

    assert_eq!(page.texts(".transcript :is(script, img, iframe, b)").await, [""; 0]);
    let links: Vec<String> = page.read(&["links", ".transcript a"]).await;
    assert_eq!(links, [format!("{outside}/b.png"), format!("{outside}/c")]);
    page.assert_no_faults().await;
    assert_eq!(world.model.count(), 2);
}

async fn a_newcomer_signs_in_and_tries_the_demo(backend: Backend) {
    let world = World::start_with(backend, &outlast(), |serve| {
        serve.env("OUTLAST_TOKEN", "open-sesame").env("AGENT_MODEL", "demo");
    })
    .await;
    let refused = http().post(format!("{}/api/agent/a/profile", world.api)).send().await.unwrap();
    assert_eq!(refused.status(), 401);
    let mut page = Page::open(&world).await;
    page.fill("token", "guess").await;
    page.click("Sign in").await;
    page.sees("[role=alert]", "not the token").await;
    page.fill("token", "open-sesame").await;
    page.click("Sign in").await;

    page.act(&["click", ".suggestion:has-text('program')"]).await;
    page.sees(".answer", "The 100th prime is 541").await;
    page.sees(".call .call.succeeded", "writeFile").await;
    page.click("Files").await;
    page.click("primes.txt").await;
    page.sees(".preview", "523").await;
    let file: String = page.read(&["download", "[aria-label=Download]"]).await;
    assert_eq!(file.lines().count(), 100);

    page.click("Chat").await;
    page.send("Remember that I like tea").await;
    page.sees(".call.succeeded", "manageMemory").await;
    page.click("Memory").await;
    page.sees(".row", "I like tea").await;
    page.click("Forget").await;
    page.sees(".empty", "No memories").await;

    page.click("Chat").await;
    page.act(&["lacks", ".top .badge"]).await;
    page.send("Ask for my approval").await;
    page.click("Approve").await;
    page.sees(".call.succeeded", "humanApproval").await;
    page.act(&["lacks", ".top .badge"]).await;
    page.send("Use sub-agents").await;
    page.sees(".sidebar li li .agent", "Programmer").await;
    page.assert_no_faults().await;
    page.click("Sign out").await;
    page.sees("button", "Sign in").await;
}

async fn the_demo_tells_the_whole_story(backend: Backend) {
    let demo = |serve: &mut std::process::Command| _ = serve.env("AGENT_MODEL", "demo");
    let mut world = World::start_with(backend, &outlast(), demo).await;
    let mut page = Page::open(&world).await;
    page.send("Write a file, but ask for my approval first").await;
    page.sees(".approval", "hello.txt").await;
    world.sees("progress waiting").await;
    page.send("Run a program").await;
    page.sees(".user", "Steered").await;
    page.sees(".call.succeeded", "executeProgram").await;
    page.send("Split some work between four sub-agents").await;
    for child in ["Programmer", "Archivist", "Napper", "Sleeper"] {
        page.sees(".sidebar li li .agent", child).await;
    }

    world.crash_and_restart().await;
    page.click("Approve").await;
    page.assert_same_as_a_fresh_load("The 100th prime is 541").await;
    let tasks = world.story().await.into_iter().filter(|it| it.matches("succeeded").count() == 4);
    assert_eq!(tasks.count(), 1);
    let files = world.agent("listFiles", json!({})).await;
    assert_eq!(files, json!(["hello.txt", "primes.txt", "twins.txt"]));
}

async fn a_long_history_opens_at_its_end_and_settings_reach_the_model(backend: Backend) {
    let world = World::start(backend).await;
    say(&world, "The first question", "The first answer.").await;
    grow_history(&world, 400).await;
    let mut page = Page::open(&world).await;
    page.sees(".answer", "Done.").await;
    assert!(!page.texts(".transcript").await[0].contains("The first"));
    // Each time that it comes to the top, the page before is loaded.
    while !page.texts(".earlier").await.is_empty() {
        page.act(&["press", ".scroller", "Home"]).await;
    }
    assert_eq!(page.texts(".user .text").await, ["The first question", "Go", "Go"]);

    page.click("Schedules").await;
    page.fill("message", "Stand up").await;
    page.click("Add schedule").await;
    page.sees(".row", "Stand up").await;
    assert_eq!(world.agent("schedules", json!({})).await[0]["message"], "Stand up");
    page.click("Cancel schedule").await;
    page.sees(".empty", "No schedules").await;

    page.click("Settings").await;
    page.fill("instructions", "Rhyme always.").await;
    page.click("Save instructions").await;
    page.sees(".toast", "Saved").await;
    page.act(&["click", ".switch:has-text('getWeather')"]).await;
    page.sees(".switch:has([aria-checked=false])", "getWeather").await;
    page.click("Chat").await;
    page.act(&["choose", "[aria-label=Effort]", "high"]).await;
    let picture = world.directory.path().join("dot.gif");
    std::fs::write(&picture, b"GIF89a\x01\0\x01\0\0\0\0;").unwrap();
    page.act(&["attach", "[type=file]", picture.to_str().unwrap()]).await;
    page.sees(".composer .chip", "dot.gif").await;
    page.send("Look").await;
    let request = world.model.next().await;
    for part in ["Rhyme always.", "data:image/gif", r#""reasoning_effort":"high""#] {
        assert_contains(&request.body, part);
    }
    assert!(!request.body["tools"].to_string().contains(r#""name":"getWeather""#));
    page.sees(".user .chip", "dot.gif").await;

    page.click("Settings").await;
    page.fill("rule", "Never talk about tea.").await;
    page.click("Add guardrail").await;
    page.sees(".row", "Never talk about tea.").await;
    let profile = world.agent("profile", json!({})).await;
    assert_eq!(profile["guardrails"][0]["rule"], "Never talk about tea.");
    page.assert_no_faults().await;
}

async fn only_listed_handlers_and_workspace_files_are_offered(backend: Backend) {
    let world = World::start(backend).await;
    let post =
        async |path: &str| http().post(format!("{}/api/{path}", world.api)).send().await.unwrap();
    let get = async |path: &str| http().get(format!("{}{path}", world.api)).send().await.unwrap();
    for path in ["agent/a/retire", "agent/a/doTurn", "agents/note"] {
        assert_eq!(post(path).await.status(), 404);
    }
    assert_eq!(post("agent/a/listFiles").await.text().await.unwrap(), "[]");
    let policy = get("/").await.headers()["content-security-policy"].clone();
    assert_contains(policy.to_str().unwrap(), "default-src 'none'");

    let script = async {
        let file = json!({ "path": "site/index.html", "content": "<p>Hi" });
        world.model.next().await.call(&[("w", "writeFile", file)]);
        world.model.next().await.say("Written.");
    };
    turn(&world, "Write", script).await;
    assert_eq!(post("agent/a/listFiles").await.text().await.unwrap(), r#"["site/"]"#);
    let file = get("/api/agent/a/file?path=site/index.html").await;
    assert_eq!(file.headers()["content-type"], "application/octet-stream");
    assert_eq!(file.text().await.unwrap(), "<p>Hi");
    assert_eq!(get("/api/agent/a/file?path=../outside").await.status(), 400);
    assert_eq!(get("/api/agent/a/file?path=missing").await.status(), 404);
    assert_eq!(get("/api/agent/b/file?path=site/index.html").await.status(), 404);
}
