//! The file tools, on a local sandbox.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;
use tempfile::TempDir;

use super::{Agent, codes, edit, list, read, workspaces, write};
use crate::support::{Backend, assert_contains};

on_every_backend!(files_and_commands_share_a_workspace_that_lasts);
on_both_engines!(paths_stay_inside_the_workspace);
on_both_engines!(edits_in_one_reply_land_or_say_why_not);
on_both_engines!(odd_files_get_clear_errors);
on_both_engines!(a_replica_without_the_volume_fails_the_call);

async fn files_and_commands_share_a_workspace_that_lasts(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    agent.answer().await;
    assert!(!agent.data().join("sandboxes").exists(), "nothing is made until it is needed");

    assert_eq!(agent.call(write("src/hi.sh", "echo héllo")).await, "Wrote 11 bytes to src/hi.sh.");
    agent.sh("chmod +x src/hi.sh; echo made >made.txt").await;
    assert_eq!(
        agent.call(edit("src/hi.sh", "héllo", "bye")).await,
        "Made 1 replacement in src/hi.sh."
    );
    agent.answer().await;

    agent.world.crash_and_restart().await;
    let in_src = json!({ "command": "pwd; ./hi.sh; echo oops >&2; exit 3", "cwd": "src" });
    let results =
        agent.call_all(&[list(""), read("/workspace/made.txt"), ("executeCommand", in_src)]).await;
    let ran = json!({ "exitCode": 3, "stdout": "/workspace/src\nbye\n", "stderr": "oops\n" });
    assert_eq!(results, [json!(["made.txt", "src/"]), json!("made\n"), ran]);
    agent.answer().await;
}

async fn paths_stay_inside_the_workspace(backend: Backend) {
    let (mut agent, outside) = (Agent::start(backend).await, TempDir::new().unwrap());
    let secret = outside.path().join("secret");
    fs::write(&secret, "private").unwrap();
    agent
        .sh("mkdir in; ln -s in near; ln -s in/new soon; ln -s $PWD/in whole; ln -s ../.. in/up")
        .await;
    for (name, target) in
        [("out.txt", "absent"), ("folder", ""), ("nowhere", "absent"), ("peek", "secret")]
    {
        symlink(outside.path().join(target), agent.workspace().join(name)).unwrap();
    }

    let secret = secret.to_str().unwrap();
    for path in [
        secret,
        "../x",
        "in/../../x",
        "/workspace/../x",
        "in/up/x",
        "out.txt",
        "folder/secret",
        "nowhere/x",
        "peek",
    ] {
        let start_there = ("executeCommand", json!({ "command": "true", "cwd": path }));
        let calls =
            [list(path), read(path), write(path, "x"), edit(path, "private", "x"), start_there];
        assert_eq!(codes(&agent.call_all(&calls).await), ["outside_workspace"; 5], "{path}");
    }
    assert_eq!(fs::read_to_string(secret).unwrap(), "private");
    assert_eq!(
        (outside.path().read_dir().unwrap().count(), workspaces(&agent.data()).len()),
        (1, 1)
    );

    agent.call_all(&[write("soon", "one"), write("near/other", "two")]).await;
    assert_eq!(
        agent.call_all(&[read("whole/new"), read("near/../in/other")]).await,
        ["one", "two"]
    );
    assert_eq!(agent.sh("readlink soon").await, "in/new\n");
}

async fn edits_in_one_reply_land_or_say_why_not(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    let lines = |word: &str| String::from_iter((0..12).map(|number| format!("{word} {number};")));
    agent.call(write("f", &lines("old"))).await;
    agent.sh("ln -s f alias").await;
    let edits =
        (0..12).map(|n| edit(["f", "alias"][n % 2], &format!("old {n};"), &format!("new {n};")));
    assert_eq!(codes(&agent.call_all(&Vec::from_iter(edits)).await), ["ok"; 12]);
    assert_eq!(agent.call(read("f")).await, lines("new"));

    let rivals = agent.call_all(&[edit("f", "new 0;", "left"), edit("f", "new 0;", "right")]).await;
    let winner = match codes(&rivals)[..] {
        ["ok", "no_match"] => "left",
        ["no_match", "ok"] => "right",
        _ => panic!("{rivals:?}"),
    };
    assert_eq!(agent.call(read("f")).await, lines("new").replace("new 0;", winner));

    let refused =
        agent.call_all(&[edit("f", "new", "x"), edit("f", "", "x"), edit("g", "a", "b")]).await;
    assert_eq!(codes(&refused), ["ambiguous_match", "invalid_input", "not_found"]);
    let everywhere = json!({ "path": "f", "oldText": "new", "newText": "$0", "replaceAll": true });
    assert_eq!(agent.call(("editFile", everywhere)).await, "Made 11 replacements in f.");
}

async fn odd_files_get_clear_errors(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    agent.sh(r"mkfifo pipe; printf 'a\377' >binary; mkdir d; ln -s loop loop; yes é | head -c 9000000 >big").await;
    let cases = [
        (read("pipe"), "not_a_file"),
        (write("pipe", "x"), "not_a_file"),
        (list("pipe"), "not_a_directory"),
        (read("d"), "not_a_file"),
        (write(".", "x"), "not_a_file"),
        (write("binary/x", "x"), "not_a_directory"),
        (read("binary"), "not_text"),
        (edit("binary", "a", "b"), "not_text"),
        (edit("big", "é", "e"), "too_large"),
        (read("absent"), "not_found"),
        (read("loop"), "file_error"),
        (read(&"n".repeat(300)), "file_error"),
        (read("a\0b"), "invalid_input"),
    ];
    let (calls, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(codes(&agent.call_all(&calls).await), expected);
    assert_contains(agent.call(read("big")).await, "The rest was left out");
}

async fn a_replica_without_the_volume_fails_the_call(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    agent.call(write("f", "kept")).await;
    let (mounted, unmounted) = (agent.data().join("sandboxes"), agent.data().join("elsewhere"));
    fs::rename(&mounted, &unmounted).unwrap();

    for _ in ["in this turn", "and in the next"] {
        let results = agent.call_all(&[read("f"), write("f", "new"), super::run("true")]).await;
        assert_eq!(codes(&results), ["sandbox_unavailable"; 3]);
        assert_contains(&results[0], "a volume that this machine does not have");
        agent.answer().await;
    }
    assert!(!mounted.exists());
    fs::rename(unmounted, mounted).unwrap();
    assert_eq!(agent.call(read("f")).await, "kept");
}
