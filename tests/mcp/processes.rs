//! The lives of stdio servers.

use std::{fs, time::Duration};

use futures::future::join_all;
use outlast::mcp::Server;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Rig, is_running, odd_server};
use crate::support::{assert_contains, eventually, in_time};

fn odd(habits: &[&str]) -> Server {
    Server::stdio("odd", "node").args([odd_server()]).args(habits.iter().copied())
}

async fn pids_in_a_turn(rig: &Rig) -> Vec<Value> {
    serde_json::from_str(&rig.turn(&[("mcp__odd__pids", json!({}))]).await[0]).unwrap()
}

pub async fn all_end(pids: &[Value]) {
    for pid in pids {
        eventually(async || (!is_running(pid).await).then_some(())).await;
    }
}

#[tokio::test]
async fn turns_share_one_process_and_closing_ends_it_with_its_children() {
    in_time(async {
        let rig = Rig::new([odd(&["child"])]).await;
        let at_once = join_all((0..5).map(|_| rig.call("odd", "pids", json!({})))).await;
        let pids = pids_in_a_turn(&rig).await;
        assert_eq!(pids_in_a_turn(&rig).await, pids);
        assert_eq!(at_once, vec![Ok(json!(json!(pids).to_string())); 5]);

        assert!(is_running(&pids[0]).await && is_running(&pids[1]).await);
        rig.mcp.close().await;
        assert!(!is_running(&pids[0]).await && !is_running(&pids[1]).await);
    })
    .await;
}

#[tokio::test]
async fn a_process_for_each_turn_ends_with_its_turn() {
    in_time(async {
        let rig = Rig::new([odd(&[]).per_turn()]).await;
        let (first, second) = (pids_in_a_turn(&rig).await, pids_in_a_turn(&rig).await);
        assert_ne!(first, second);
        all_end(&[first, second].concat()).await;
    })
    .await;
}

#[tokio::test]
async fn noise_a_brittle_start_and_a_death_midway_are_survived() {
    in_time(async {
        let folder = TempDir::new().unwrap();
        let rig = Rig::new([odd(&["brittle"]).cwd(folder.path().display().to_string())]).await;
        let calls = ["mcp__odd__shout", "mcp__odd__pids", "mcp__odd__die", "mcp__odd__pids"];
        let results = rig.turn(&calls.map(|name| (name, json!({})))).await;

        assert_eq!(results[0], "\"heard\"");
        assert_contains(&results[2], "outcome_unknown");
        assert_eq!(fs::read_to_string(folder.path().join("effects")).unwrap(), "died\n");
        assert!(results[3].starts_with('[') && results[3] != results[1], "{results:?}");
        rig.mcp.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_program_that_cannot_start_says_why_without_its_secrets() {
    in_time(async {
        let complain = ["-c", "echo \"bad key $API_KEY\" >&2"];
        let quits = Server::stdio("quits", "sh").args(complain).env("API_KEY", "sk-123456");
        let rig = Rig::new([quits, Server::stdio("missing", "no-such-program")]).await;

        let failure = rig.failure("quits", "any").await;
        assert_contains(failure, "its process ended as it started: \"bad key [redacted]\"");
        assert_contains(rig.failure("missing", "any").await, "its command cannot be started");
    })
    .await;
}

#[tokio::test]
async fn closing_ends_a_process_that_never_answered() {
    in_time(async {
        let folder = TempDir::new().unwrap();
        let mute = Server::stdio("mute", "sh").args(["-c", "sleep 120 & echo $! > pid; wait"]);
        let mute = mute.cwd(folder.path().display().to_string());
        let rig = Rig::new([mute.listing_timeout(Duration::from_millis(50))]).await;
        rig.turn(&[]).await;
        assert_contains(rig.note(), "mute: unavailable, because it did not answer within 50ms");

        let read = async || fs::read_to_string(folder.path().join("pid")).ok()?.parse().ok();
        let pid = eventually(read).await;
        assert!(is_running(&pid).await);
        rig.mcp.close().await;
        all_end(&[pid]).await;
    })
    .await;
}

#[tokio::test]
async fn a_slow_start_goes_on_after_its_turn_and_serves_a_later_one() {
    in_time(async {
        let folder = TempDir::new().unwrap();
        let launch = "echo start >> starts; until [ -f go ]; do sleep 0.02; done; exec node \"$0\"";
        let slow = Server::stdio("odd", "sh").args(["-c", launch, &odd_server()]);
        let slow = slow.cwd(folder.path().display().to_string());
        let rig = Rig::new([slow.listing_timeout(Duration::from_millis(200))]).await;
        rig.turn(&[]).await;
        assert_contains(rig.note(), "odd: unavailable");

        fs::write(folder.path().join("go"), "").unwrap();
        while rig.offered().is_empty() {
            rig.turn(&[]).await;
        }
        assert_eq!(fs::read_to_string(folder.path().join("starts")).unwrap(), "start\n");
        rig.mcp.close().await;
    })
    .await;
}
