//! What each release has stored must open in every later one.
//!
//! Each folder of `tests/fixtures` was written by [`write_the_fixtures_of_this_version`]. Once its
//! version is released, a folder is never changed.

use super::*;
use crate::support::{in_time, process::outlast as binary};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const PROGRAM: &str = "async (tools) => {
  const before = await tools.listSchedules({});
  const decision = await tools.humanApproval({ question: 'Go on with the program?' });
  return ['the program ended', before, decision];
}";

fn versions() -> Vec<PathBuf> {
    let all = Vec::from_iter(fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!all.is_empty());
    all
}

#[tokio::test]
#[ignore = "it writes into the repository: see docs/formats.md"]
async fn write_the_fixtures_of_this_version() {
    let folder = Path::new(FIXTURES).join(env!("CARGO_PKG_VERSION"));
    let mut world = World::start(Backend::Sqlite).await;
    Agent::new(&world, "rich").furnish("MARK").await;
    let exported = export(&world, "export.jsonl", &[]).await;

    let approval = ("wait", "humanApproval", json!({ "question": "Pay?" }));
    let task =
        ("wait", "createSubAgent", json!({ "name": "child", "initialMessage": "Ask first" }));
    let nap = ("wait", "sleep", json!({ "durationSeconds": 5 }));
    for (id, call) in [
        ("approval", approval.clone()),
        ("program", program("wait", PROGRAM)),
        ("parent", task),
        ("sleep", nap),
    ] {
        let agent = Agent::new(&world, id);
        agent.begin(&format!("Start {id}")).await.call(&[call]);
        let waiter = match id {
            "program" => {
                agent.approval().await;
                continue;
            }
            "parent" => {
                world.model.next().await.call(std::slice::from_ref(&approval));
                Agent::new(&world, agent.approval().await["agentId"].as_str().unwrap())
            }
            _ => agent,
        };
        world.model.next().await.say("Waiting.");
        waiter.sees("progress waiting").await;
    }
    world.process.kill();
    outlast(&world, &["backup", "--data", "data", "copy"]).await;
    fs::create_dir_all(&folder).unwrap();
    fs::copy(path(&world, "copy/outlast.db"), folder.join("outlast.db")).unwrap();
    fs::copy(exported, folder.join("export.jsonl")).unwrap();
}

async fn assert_rich_is_whole(world: &World) {
    let rich = Agent::new(world, "rich");
    assert_eq!(rich.read("metadata").await["name"], "Name MARK");
    rich.sees("completed: Answer MARK").await;
    assert_eq!(rich.call("readMemories", json!({ "ids": ["mem0"] })).await[0]["content"], "MARK");
    assert_eq!(each(&rich.read("children").await, "name"), json!(["kept MARK"]));
    let request = rich.begin("Still there?").await;
    assert_contains(&request.body, "Rules MARK");
    assert_contains(&request.body, &picture("MARK"));
    let read = read_result("read", request.result("long"));
    let request = rich.run(request, &[read]).await;
    assert_contains(request.result("read"), "xMARKy");
    rich.finish(request, "Still here.").await;
}

#[tokio::test]
async fn the_waiting_turns_of_each_versions_database_finish() {
    for folder in versions() {
        in_time(finish_waiting_turns(&folder)).await;
    }
}

async fn finish_waiting_turns(folder: &Path) {
    let world = World::start_with(Backend::Sqlite, &binary(), |serve| {
        let data = serve.get_current_dir().unwrap().join("data");
        fs::create_dir(&data).unwrap();
        fs::copy(folder.join("outlast.db"), data.join("outlast.db")).unwrap();
    })
    .await;
    let finishing = async {
        for id in ["approval", "program", "parent"] {
            let agent = Agent::new(&world, id);
            assert_eq!(agent.decide(&agent.approval().await, "approved").await, true);
        }
        for (id, heard) in [
            ("approval", "Ann says so"),
            ("program", "the program ended"),
            ("parent", "Ann says so"),
            ("sleep", "wait"),
        ] {
            assert_contains(&Agent::new(&world, id).sees("completed: Heard").await["text"], heard);
        }
        // Its schedule falls due one day, and then has a turn too.
        let rich = Agent::new(&world, "rich");
        eventually(async || {
            let next = rich.read("schedules").await[0]["nextRunAt"].as_i64();
            let is_due = next.is_some_and(|it| it < jiff::Timestamp::now().as_millisecond());
            (!is_due && rich.read("status").await["turnId"].is_null()).then_some(())
        })
        .await;
    };
    let echoing = async {
        loop {
            let request = world.model.next().await;
            let heard = format!("Heard {}", request.last());
            request.say(&heard);
        }
    };
    tokio::select! { () = finishing => {}, () = echoing => {} }
    assert_rich_is_whole(&world).await;
}

on_both_engines!(each_versions_export_loads);

async fn each_versions_export_loads(backend: Backend) {
    for folder in versions() {
        let world = World::start(backend).await;
        outlast(&world, &["import", folder.join("export.jsonl").to_str().unwrap()]).await;
        assert_eq!(Agent::new(&world, "rich").read("schedules").await[0]["message"], "Due MARK");
        assert_rich_is_whole(&world).await;
    }
}
