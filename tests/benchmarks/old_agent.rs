//! Controls must be as quick for an agent with a long past as for a new one.

use futures::TryStreamExt;
use outlast::session::{Ask, Entry, Interrupt};
use outlast_service::AGENT;

use super::{
    ENGINES,
    service::{agent_with_past, remember, start},
    table::{Cost, print_heading, print_row, sized},
};
use crate::support::{outside::Request, world::World};

const ENTRIES: usize = sized(100_000);
const CONTROLS: [&str; 3] = ["ask", "steer", "interrupt"];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn controls() {
    let mut ratios = Vec::new();
    for backend in ENGINES {
        print_heading(
            format!("N entries, and a tenth as many memories, {backend:?}"),
            "At 0",
            "At N",
        );
        let world = &start(backend).await;
        let (old, entries) = agent_with_past(world, ENTRIES, 128).await;
        remember(world, &old, ENTRIES / 10).await;

        // In turns, so that a busy moment slows both.
        let (client, mut rounds) = (world.client(), Vec::new());
        for _ in 0..41 {
            rounds.push([turn(world, &client, "new").await, turn(world, &client, &old).await]);
        }
        for (control, name) in CONTROLS.into_iter().enumerate() {
            for (until, name) in
                [format!("`{name}`"), format!("`{name}`, until the model hears")].iter().enumerate()
            {
                let [new, old] = [0, 1].map(|agent| {
                    Cost::median_of(
                        rounds.iter().map(|it| it[agent][control][until].clone()).collect(),
                    )
                });
                print_row(name, entries, &new, &old);
                ratios.extend((until == 0).then(|| old.time.div_duration_f64(new.time)));
            }
        }
    }
    assert!(ratios.iter().all(|ratio| *ratio <= 2.0), "{ratios:.2?}");
}

/// One turn, which is steered and then interrupted.
async fn turn(world: &World, client: &outlast::Client, id: &str) -> [[Cost; 2]; 3] {
    let (message, stop) = (Ask::new("Work"), Interrupt { reason: "Stop".into(), message: None });
    let (ask, _thinking) =
        time(world, async { _ = client.call(AGENT.ask.key(id), &message).await.unwrap() }).await;
    let (steer, _again) =
        time(world, async { assert!(client.call(AGENT.steer.key(id), &message).await.unwrap()) })
            .await;
    let (interrupt, summary) =
        time(world, async { assert!(client.call(AGENT.interrupt.key(id), &stop).await.unwrap()) })
            .await;
    assert!(summary.body.get("tools").is_none());
    let last = client.call(AGENT.last_sequence.key(id), &()).await.unwrap();
    summary.say("Stopped.");
    let ends = AGENT
        .follow(client, id, last)
        .try_any(async |it| matches!(it.entry, Entry::Assistant { .. }));
    assert!(ends.await.unwrap());
    [ask, steer, interrupt]
}

/// Until the request is answered, and until the model hears of it.
async fn time(world: &World, request: impl Future<Output = ()>) -> ([Cost; 2], Request) {
    let (process, mut heard) = (world.process.id(), None);
    let hearing = Cost::of(process, async { heard = Some(world.model.next().await) });
    let costs = tokio::join!(Cost::of(process, request), hearing);
    (costs.into(), heard.unwrap())
}
