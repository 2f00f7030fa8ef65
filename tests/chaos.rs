//! Turns under random `kill -9`s. `scripts/chaos` runs the long ones.

use std::{
    cell::Cell,
    net::SocketAddr,
    process::Command,
    time::{Duration, Instant},
};

use outlast::{
    Client, Target, join,
    session::{Ask, Entry},
};
use outlast_service::AGENT;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use crate::support::{
    Backend, eventually, free_address, jobs,
    outside::Outside,
    process::{Process, clean, example},
    restate::RestateServer,
    world::World,
};

const USERS: u32 = 6;
const JOBS_PER_AGENT: u32 = 8;

fn pause(milliseconds: std::ops::Range<u64>) -> tokio::time::Sleep {
    sleep(Duration::from_millis(rand::random_range(milliseconds)))
}

#[tokio::test]
async fn a_few_kills_on_sqlite() {
    on_sqlite(10).await;
}

#[tokio::test]
#[ignore = "run by scripts/chaos"]
async fn two_hundred_kills_on_sqlite() {
    on_sqlite(200).await;
}

async fn on_sqlite(kills: u32) {
    let World { mut process, mut serve, ingress, outside, directory: _kept, .. } =
        World::with_mail(Backend::Sqlite).await;
    under(&outside, &ingress, async {
        for _ in 0..kills {
            pause(100..500).await;
            process.kill();
            process = Process::start(&mut serve);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "run by scripts/chaos"]
async fn two_hundred_kills_on_a_cluster() {
    let (outside, mut nodes) = (Outside::start(), RestateServer::cluster().await);
    let ingress = balance(
        nodes.iter().map(|node| node.ingress["http://".len()..].parse().unwrap()).collect(),
    )
    .await;
    let endpoints = [free_address(), free_address()];
    let advertised = balance(endpoints.into()).await;

    let directory = tempfile::tempdir().unwrap();
    let replica = |endpoint: SocketAddr| -> Command {
        let mut serve = clean(example("own_tools"), directory.path());
        serve.args(["serve", "--restate", &ingress, "--advertise", &advertised]);
        serve.args(["--endpoint", &endpoint.to_string(), "--listen", &free_address().to_string()]);
        serve.envs(outside.variables());
        serve
    };
    let registering =
        Process::start(replica(endpoints[0]).args(["--restate-admin", &nodes[0].admin]));
    timeout(
        Duration::from_mins(1),
        eventually(async || registering.output().contains("is serving").then_some(())),
    )
    .await
    .unwrap();
    let mut replicas = [registering, Process::start(&mut replica(endpoints[1]))];

    under(&outside, &ingress, async {
        for kill in 0..200 {
            pause(200..1200).await;
            if kill % 4 == 3 {
                let node = &mut nodes[rand::random_range(0..3)];
                node.process.kill();
                pause(100..2500).await;
                node.restart();
                node.ready_for_calls().await;
            } else {
                let which = rand::random_range(0..2);
                replicas[which].kill();
                replicas[which] = Process::start(&mut replica(endpoints[which]));
            }
        }
    })
    .await;
}

/// A load balancer: hands each connection to one of `servers` that is up. Returns its URL.
async fn balance(servers: Vec<SocketAddr>) -> String {
    let listener = TcpListener::bind(free_address()).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut order = servers.clone();
            order.rotate_left(rand::random_range(0..servers.len()));
            tokio::spawn(async move {
                let mut server = TcpStream::connect(&order[..]).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    url
}

/// Keeps users talking until `kills` is over, and then checks every conversation.
async fn under(outside: &Outside, ingress: &str, kills: impl Future<Output = ()>) {
    let (client, mailed, over) = (
        Client::connect(ingress, None).unwrap(),
        Mutex::<Vec<String>>::default(),
        Cell::new(false),
    );
    let start = Instant::now();
    let run = async {
        let users = join((0..USERS).map(|number| user(&client, number, &over)));
        let (conversations, ()) = tokio::join!(users, async {
            kills.await;
            over.set(true);
        });
        let (mut messages, mut unknown) = (0, 0);
        for (agent, accepted) in conversations.concat() {
            let history = eventually(async || {
                let history = jobs::history(&client, AGENT, &agent).await.ok()?;
                let taken =
                    history.iter().filter(|entry| matches!(entry, Entry::User { .. })).count();
                (taken >= accepted.len() && matches!(history.last()?, Entry::Assistant { .. }))
                    .then_some(history)
            });
            let history = timeout(Duration::from_mins(2), history)
                .await
                .unwrap_or_else(|_| panic!("{agent} is stuck"));
            unknown += jobs::check(&history, &accepted, &mailed.lock());
            messages += accepted.len();
        }
        let sent = mailed.lock().len();
        println!(
            "{messages} messages, {sent} emails, {unknown} outcomes unknown, in {:.0?}",
            start.elapsed()
        );
    };
    tokio::select! {
        ended = timeout(Duration::from_mins(25), run) => ended.expect("the run did not end"),
        _ = async { tokio::join!(play_model(outside), play_mail(outside, &mailed)) } => unreachable!(),
    }
}

/// Asks and steers. Returns each agent that it used, with the messages that the agent accepted.
async fn user(client: &Client, number: u32, over: &Cell<bool>) -> Vec<(String, Vec<String>)> {
    let mut conversations = Vec::new();
    while !over.get() {
        let first = (conversations.len() as u32 * USERS + number) * JOBS_PER_AGENT;
        let (agent, accepted) = (
            format!("agent-{first}"),
            Vec::from_iter((first..first + JOBS_PER_AGENT).map(jobs::name)),
        );
        for job in &accepted {
            let steered =
                rand::random_ratio(1, 3) && insist(client, || AGENT.steer.key(&agent), job).await;
            if !steered {
                insist(client, || AGENT.ask.key(&agent), job).await;
            }
            pause(0..400).await;
        }
        conversations.push((agent, accepted));
    }
    conversations
}

/// Sends `job` until it is answered, always under the same key.
async fn insist<O: DeserializeOwned>(
    client: &Client,
    target: impl Fn() -> Target<Ask, O>,
    job: &str,
) -> O {
    eventually(async || client.call(target().idempotency_key(job), &Ask::new(job)).await.ok()).await
}

async fn play_model(outside: &Outside) {
    loop {
        let request = outside.model.next().await;
        let from_users = request.messages().iter().filter(|message| message["role"] == "user");
        let said = Vec::from_iter(from_users.filter_map(|message| message["content"].as_str()));
        let earlier = request
            .messages()
            .iter()
            .filter_map(|message| message["tool_calls"].as_array())
            .flatten();
        let calls = jobs::calls(
            &said,
            &Vec::from_iter(earlier.filter_map(|call| call["function"]["arguments"].as_str())),
        );
        tokio::spawn(async move {
            pause(0..40).await;
            match &Vec::from_iter(calls.into_iter().map(|(name, arguments)| ("", name, arguments)))
                [..]
            {
                [] => request.say("Done."),
                calls => request.call(calls),
            }
        });
    }
}

async fn play_mail(outside: &Outside, mailed: &Mutex<Vec<String>>) {
    loop {
        let request = outside.mail.next().await;
        mailed.lock().push(request.body["to"].as_str().unwrap().to_owned());
        tokio::spawn(async move {
            pause(0..60).await;
            request.respond(());
        });
    }
}
