//! The service's features through its ingress, and how the other benchmarks drive it.

use std::{fs, process::Command};

use futures::{StreamExt, stream};
use outlast::session::Answer;
use outlast_service::{
    AGENT,
    agent::memory::{SEARCH_MEMORIES, Search},
    index::{LIST, ListAgents},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    ENGINES,
    table::{Cost, heading, row},
};
use crate::support::{
    Backend,
    addressed::Addressed,
    assert_contains, eventually,
    outside::{Request, chunk, event},
    process::outlast,
    world::World,
};

/// The last word of each long answer and history.
pub const END: &str = "Finis";

/// A service in which nothing is summarised or stopped for its length.
pub async fn start(backend: Backend) -> World {
    let roomy = [("AGENT_CONTEXT_WINDOW", "1000000"), ("AGENT_MAX_STEPS", "1000")];
    World::start_with(backend, &outlast(), |serve: &mut Command| _ = serve.envs(roomy)).await
}

pub fn new_id() -> String {
    format!("agent-{}", rand::random::<u32>())
}

/// Runs `job`, while `model` answers each request.
pub async fn with_model(
    world: &World,
    mut model: impl FnMut(Request),
    job: impl Future<Output = ()>,
) -> Cost {
    let answering = async {
        loop {
            model(world.model.next().await);
        }
    };
    tokio::select! {
        cost = Cost::of(world.process.id(), job) => cost,
        never = answering => never,
    }
}

/// Answers in Markdown, a token to each event.
pub fn write_tokens(request: Request, tokens: usize) {
    let paragraph = [
        "Some ",
        "**bold** ",
        "words ",
        "and ",
        "`code`.",
        "\n\n- ",
        "An ",
        "item ",
        "here.",
        "\n\n",
    ];
    let tokens = paragraph.into_iter().cycle().take(tokens).chain([END]);
    let events = tokens.map(|token| event(chunk(json!({ "content": token }))));
    let reply = request.stream();
    events.chain(["data: [DONE]\n\n".into()]).for_each(|it| reply.send(it.into()).unwrap());
}

/// A turn of so many steps, each with so many of one call, whose results must hold `expected`.
pub async fn turn(
    world: &World,
    agent: &str,
    (mut steps, at_once): (usize, usize),
    (tool, input, expected): (&str, Value, &str),
) -> Cost {
    let model = |request: Request| {
        if request.body["response_format"].is_object() {
            return request.say(r#"{"decision":"allow"}"#);
        } else if request.last().contains("Help me") && !request.last().contains("Helped") {
            return request.say("Helped.");
        }
        let newest = request.messages().iter().rev();
        for result in newest.take_while(|it| it["role"] == "tool") {
            assert_contains(result["content"].as_str().unwrap(), expected);
        }
        let Some(left) = steps.checked_sub(1) else { return request.say(END) };
        steps = left;
        let ids = Vec::from_iter((0..at_once).map(|_| format!("call-{}", rand::random::<u64>())));
        request.call(&Vec::from_iter(ids.iter().map(|id| (&**id, tool, input.clone()))));
    };
    let client = world.client();
    let asking = async {
        let Answer { text, .. } = AGENT.ask_and_wait(&client, agent, "Go").await.unwrap();
        assert_eq!(text, END);
    };
    let cost = with_model(world, model, asking).await;
    assert_eq!(steps, 0);
    cost
}

pub async fn run_program(world: &World, agent: &str, body: &str) {
    let source = format!("async t => {{ {body}; return 'Ran' + 'Through'; }}");
    turn(world, agent, (1, 1), ("executeProgram", json!({ "source": source }), "RanThrough")).await;
}

pub async fn remember(world: &World, agent: &str, memories: usize) {
    for thousand in 0..memories / 1_000 {
        let memory = format!(
            "{{operation: 'create', description: `Delivery notes for order {thousand}-${{i}}-${{j}}`, \
             content: 'Leave it at the door. '.repeat(10)}}"
        );
        let changes = format!("Array.from({{length: 100}}, (_, j) => ({memory}))");
        let all =
            format!("for (let i = 0; i < 10; i++) await t.manageMemory({{changes: {changes}}})");
        run_program(world, agent, &all).await;
    }
}

/// Makes a new agent with about so many history entries, by importing copies of one turn. That has a
/// program, which makes so many `calls`. Returns the agent's id, and its number of entries.
pub async fn agent_with_past(world: &World, entries: usize, calls: usize) -> (String, usize) {
    let (pattern, id, client) = (new_id(), new_id(), world.client());
    let length = async |id| client.call(AGENT.last_sequence.key(id), &()).await.unwrap() as usize;
    let run = async |arguments: &[&str]| {
        let (has_succeeded, output) = world.command(arguments).await;
        assert!(has_succeeded, "{output}");
    };
    let body = format!("for (let i = 0; i < {calls}; i++) await t.listSchedules({{}})");
    run_program(world, &pattern, &body).await;
    let turns = entries.div_ceil(length(&pattern).await);
    run(&["export", &pattern, "--agent", &pattern]).await;

    let file = world.directory.path().join(&pattern);
    let exported = fs::read_to_string(&file).unwrap().replace(&pattern, &id);
    let [header, head, turn @ .., end] = &Vec::from_iter(exported.lines())[..] else { panic!() };
    let copy = |number: usize| {
        turn.iter().map(move |line| line.replace("call-", &format!("call-{number}-")))
    };
    let lines = [(turns, header.to_string()), (turns, head.to_string())]
        .into_iter()
        .chain((1..=turns).flat_map(|number| copy(number).map(move |line| (number, line))))
        .chain([(turns, end.to_string())]);
    let (mut digest, mut text) = ([0; 32], String::new());
    for (number, line) in lines {
        let mut line: Value = line.parse().unwrap();
        for (place, value) in [
            ("/agent/lastMessage", json!(number)),
            ("/record/message/number", json!(number)),
            ("/record/began/turn", json!(format!("turn-{number}"))),
        ] {
            line.pointer_mut(place).into_iter().for_each(|it| *it = value.clone());
        }
        // The checks that docs/formats.md describes.
        line.as_object_mut().unwrap().remove("check");
        line.sort_all_objects();
        digest = Sha256::digest([&digest[..], line.to_string().as_bytes()].concat()).into();
        line["check"] = String::from_iter(digest[..6].iter().map(|it| format!("{it:02x}"))).into();
        text += &format!("{line}\n");
    }
    fs::write(file, text).unwrap();
    run(&["import", &pattern]).await;
    (id.clone(), length(&id).await)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn features() {
    for backend in ENGINES {
        heading(format!("The service, by its ingress, {backend:?}"));
        let world = &start(backend).await;
        let (client, process) = (world.client(), world.process.id());
        let median = async |shape, call: (&str, Value, &str)| {
            Cost::median(3, async || turn(world, &new_id(), shape, call.clone()).await).await
        };

        let listing = || ("listSchedules", json!({}), "[]");
        row("A turn of N steps", 10, async |n| median((n, 1), listing()).await).await;
        row("A turn of N steps under a guardrail", 10, async |n| {
            let (agent, before) = (Addressed::new(world, &new_id()), world.model.count());
            let rules = json!({ "guardrails": [{ "id": "tone", "rule": "No rudeness." }] });
            agent.call("updateProfile", rules).await;
            let cost = turn(world, &agent.id, (n, 1), listing()).await;
            assert_eq!(world.model.count() - before, 2 * (n + 1));
            cost
        })
        .await;

        let child = || {
            ("createSubAgent", json!({ "name": "Helper", "initialMessage": "Help me" }), "Helped.")
        };
        row("N sub-agents in turn", 5, async |n| median((n, 1), child()).await).await;
        row("N sub-agents at once", 5, async |n| median((1, n), child()).await).await;

        let command = |it: &str| ("executeCommand", json!({ "command": it }), "1234");
        row("N sandbox commands", 5, async |n| median((n, 1), command("echo 12''34")).await).await;
        row("A sandbox command that prints N lines", 100_000, async |n| {
            median((1, 1), command(&format!("seq 1234 {n}"))).await
        })
        .await;

        row("A search of N memories", 1_000, async |n| {
            let (agent, search) = (new_id(), Search { query: "deliveries of order 0-4-17".into() });
            remember(world, &agent, n).await;
            let searching = async || {
                let found = client.call(SEARCH_MEMORIES.key(&agent), &search).await.unwrap();
                assert_contains(&found[0].description, "-17");
            };
            Cost::median(9, async || Cost::of(process, searching()).await).await
        })
        .await;

        row("A list of 200 agents, out of N", 250, async |n| {
            let create = async |number| {
                let agent = Addressed::new(world, &format!("listed-{number:05}"));
                agent.call("initialize", json!({ "name": "Listed" })).await;
            };
            stream::iter(0..n).for_each_concurrent(16, create).await;
            let list = async |after: String| {
                let query = Some(ListAgents { after, limit: 200, status: None });
                client.call(LIST, &query).await.unwrap().agents.len()
            };
            let last_page = || list(format!("listed-{:05}", n - 201));
            eventually(async || (last_page().await == 200).then_some(())).await;
            let listing = async || assert_eq!(list("listed".into()).await, 200);
            Cost::median(9, async || Cost::of(process, listing()).await).await
        })
        .await;
    }
}
