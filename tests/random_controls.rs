//! Random asks, steers, interrupts, deliveries and decisions at one agent, across `kill -9`s.
//!
//! `SEED` chooses the requests, the replies and the crashes; how they interleave is up to the
//! machine. `SIZE` is the number of requests.

use std::{cell::RefCell, collections::BTreeMap, env, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::support::{
    Backend, addressed::Addressed, eventually, outside::Outside, process::Process, world::World,
};

const KINDS: [&str; 8] =
    ["ask", "ask", "steer", "steer", "interrupt", "deliver", "resolveApproval", "resolveApproval"];
const REQUESTS_TO_A_CRASH: u32 = 20;

#[tokio::test]
async fn on_sqlite() {
    run(Backend::Sqlite).await;
}

#[tokio::test]
async fn on_restate() {
    run(Backend::Restate).await;
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|it| it.parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

/// A request, and what its sender could see of it.
#[derive(Debug)]
struct Sent {
    /// Its message, its reason, and its idempotency key.
    tag: String,
    handler: &'static str,
    body: Value,
    /// `None` if it was refused as one too many.
    answer: Option<Value>,
    /// The turn that was running just before, and the one just after.
    turns: [Value; 2],
}

async fn run(backend: Backend) {
    let (seed, size) = (setting("SEED").unwrap_or(1), setting("SIZE").unwrap_or(80));
    println!("SEED={seed} SIZE={size}");
    let world = World::start(backend).await;
    let agent = Addressed::new(&world, "a");
    let World { mut process, mut serve, outside, restate: _restate, directory: _kept, .. } = world;
    let (mut random, mut crashes) = (StdRng::seed_from_u64(seed), 0);
    let replies = RefCell::new(Some(StdRng::seed_from_u64(!seed)));

    let test = async {
        let mut sent = Vec::new();
        for number in 0..size {
            sleep(Duration::from_millis(random.random_range(0..40))).await;
            let tag = format!("m{number}");
            let (handler, body) = choose(&mut random, &agent, &tag).await;
            let crash_after =
                random.random_ratio(1, REQUESTS_TO_A_CRASH).then(|| random.random_range(0..15));
            let before = running_turn(&agent).await;
            let (answer, ()) = tokio::join!(insist(&agent, handler, &body, Some(&tag)), async {
                let Some(milliseconds) = crash_after else { return };
                sleep(Duration::from_millis(milliseconds)).await;
                process.kill();
                (process, crashes) = (Process::start(&mut serve), crashes + 1);
            });
            sent.push(Sent {
                tag,
                handler,
                body,
                answer,
                turns: [before, running_turn(&agent).await],
            });
        }
        replies.take();
        check(&sent, &turns(&drain(&agent).await));
    };
    tokio::select! {
        ended = timeout(Duration::from_secs(80 + size), test) => ended.expect("the agent is stuck"),
        () = play_model(&outside, &replies) => {}
    }
    println!("{crashes} crashes");
}

async fn choose(random: &mut StdRng, agent: &Addressed, tag: &str) -> (&'static str, Value) {
    // All is drawn first, so that what the agent is doing changes no later choice.
    let (handler, variant) =
        (KINDS[random.random_range(0..KINDS.len())], random.random_range(0..6));
    let body = match handler {
        "interrupt" => json!({ "reason": tag, "message": (variant < 3).then_some(tag) }),
        "deliver" => {
            let when_busy = ["queue", "steer", "interrupt"][variant % 3];
            json!({ "source": "test", "sourceId": tag, "message": tag, "whenBusy": when_busy })
        }
        "resolveApproval" => {
            let waiting = insist(agent, "approvals", &json!({}), None).await.unwrap();
            let id = waiting[0]["approvalId"].as_str().unwrap_or("none");
            let decision = ["approved", "rejected"][variant % 2];
            json!({ "approvalId": id, "decision": decision, "reason": tag })
        }
        _ => json!({ "message": tag }),
    };
    (handler, body)
}

/// Sends a request until the service is there to answer it.
async fn insist(
    agent: &Addressed,
    handler: &str,
    body: &Value,
    key: Option<&str>,
) -> Option<Value> {
    eventually(async || {
        let request = agent.request("Agent", handler, body);
        let request = key.into_iter().fold(request, |it, key| it.header("idempotency-key", key));
        let response = request.send().await.ok()?;
        match (response.status().as_u16(), response.text().await.ok()?) {
            (200, answer) => Some(Some(serde_json::from_str(&answer).unwrap_or_default())),
            (429, _) => Some(None),
            (status, answer) => panic!("{handler} {body}: {status} {answer}"),
        }
    })
    .await
}

async fn running_turn(agent: &Addressed) -> Value {
    insist(agent, "status", &json!({}), None).await.unwrap()["turnId"].clone()
}

/// Once it has no `random`, it only answers.
async fn play_model(outside: &Outside, random: &RefCell<Option<StdRng>>) {
    loop {
        let request = outside.model.next().await;
        let (pause, choice) = (random.borrow_mut().as_mut())
            .map_or((0, 9), |it| (it.random_range(0..50), it.random_range(0..10)));
        tokio::spawn(async move {
            sleep(Duration::from_millis(pause)).await;
            match choice {
                _ if request.body.get("tools").is_none() => request.say("Stopped."),
                0..3 => request.call(&[("", "humanApproval", json!({ "question": "May I?" }))]),
                3 => request.call(&[("", "searchMemories", json!({ "query": "anything" }))]),
                4 => request.refuse(400, "no"),
                _ => request.say("Done."),
            }
        });
    }
}

/// Approves whatever waits until the agent is idle, and gives its history.
async fn drain(agent: &Addressed) -> Vec<Value> {
    eventually(async || {
        for approval in agent.list("approvals").await {
            agent.decide(&approval, "approved").await;
        }
        running_turn(agent).await.is_null().then_some(())
    })
    .await;
    // This one waits behind the end of the last turn.
    agent.call("askAndWait", json!({ "message": "last" })).await;
    agent.history().await
}

/// Each turn's id and entries. No entry may name another turn than the one that it is in.
fn turns(history: &[Value]) -> Vec<(Value, Vec<Value>)> {
    let turns = history.split_inclusive(|entry| entry["role"] == "assistant").map(|entries| {
        let id = entries.last().unwrap()["turnId"].clone();
        for entry in
            entries.iter().filter(|it| it["type"] != "delivery" && it.get("turnId").is_some())
        {
            assert_eq!(entry["turnId"], id, "{entry}");
        }
        (id, entries.to_vec())
    });
    turns.collect()
}

fn check(sent: &[Sent], turns: &[(Value, Vec<Value>)]) {
    let entries = || {
        turns
            .iter()
            .enumerate()
            .flat_map(|(turn, (_, entries))| entries.iter().map(move |it| (turn, it)))
    };
    let place = |id: &Value| turns.iter().position(|(turn, _)| turn == id);

    let logged = entries()
        .filter(|(_, it)| it["role"] == "user")
        .map(|(_, it)| it["text"].as_str().unwrap());
    let accepted = sent.iter().filter(|it| it.is_accepted() && it.body["message"].is_string());
    let expected = accepted.map(|it| it.tag.as_str()).chain(["last"]);
    assert_eq!(Vec::from_iter(logged), Vec::from_iter(expected), "each once, and in order");

    let mut tally = BTreeMap::<_, u32>::new();
    for request in sent {
        let with = |field: &str, kind: &str| {
            Vec::from_iter(entries().filter(|(_, it)| {
                it[field] == request.tag && (it["type"] == kind || it["role"] == kind)
            }))
        };
        let (interrupts, decisions) = (with("reason", "interrupt"), with("reason", "approval"));
        if !request.is_accepted() {
            assert!(interrupts.is_empty() && decisions.is_empty(), "it was refused: {request:?}");
            continue;
        }
        *tally.entry(request.handler).or_default() += 1;

        // The turns that it may have found running: a queue opens one more while nobody sends.
        let answer = request.answer.as_ref().unwrap();
        let [before, after] = request.turns.each_ref().map(place);
        let met = match (place(&answer["activeTurnId"]), before) {
            (Some(turn), _) => turn..turn + 1,
            (None, Some(turn)) => turn..turn + if before == after { 1 } else { 2 },
            (None, None) => 0..0,
        };
        for (turn, entry) in interrupts.iter().chain(&decisions) {
            assert!(met.contains(turn), "{entry} is in the wrong turn: {request:?}");
        }
        if request.handler == "resolveApproval" {
            let ids = Vec::from_iter(
                decisions.iter().map(|(_, it)| [&it["approvalId"], &it["decision"]]),
            );
            assert_eq!(ids, [[&request.body["approvalId"], &request.body["decision"]]]);
        } else if request.handler == "interrupt" && request.body["message"].is_null() {
            // A failure outranks an interrupt.
            let has_failed =
                met.clone().any(|turn| turns[turn].1.last().unwrap()["status"] == "failed");
            assert!(interrupts.len() == 1 || (interrupts.is_empty() && has_failed), "{request:?}");
        }

        for (turn, message) in with("text", "user") {
            let later = turns[turn].1.iter().skip_while(|it| *it != message);
            let marker = later.map(|it| &it["type"]).find(|it| *it == "steer" || *it == "dispatch");
            let is_right = match message["delivery"].as_str().unwrap() {
                "turn" if request.handler == "ask" => answer["turnId"] == turns[turn].0,
                "turn" => request.handler == "deliver" && turns[turn].1[1] == *message,
                "steer" => {
                    met.contains(&turn)
                        && (request.handler == "steer" || request.body["whenBusy"] == "steer")
                }
                _ if marker.is_some_and(|it| it == "steer") => met.contains(&turn),
                _ => marker.is_some() && met.contains(&(turn - 1)),
            };
            assert!(is_right, "{message} is in the wrong turn, number {turn}: {request:?}");
        }
    }
    println!("{} turns; accepted: {tally:?}", turns.len());
}

impl Sent {
    fn is_accepted(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| *answer != false)
    }
}
