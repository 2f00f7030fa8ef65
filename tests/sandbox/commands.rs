//! Local commands: what they can reach, and that they end.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Agent, Sleep, codes, run, write};
use crate::support::{
    Backend, assert_contains, eventually,
    process::{clean, outlast},
};

on_both_engines!(a_command_sees_only_its_own_workspace, the_network_must_be_granted);
on_both_engines!(output_is_bounded_and_keeps_both_ends);
on!(without_bubblewrap_each_command_needs_approval: sqlite = Sqlite, replaying = Replaying);
on_both_engines!(losing_bubblewrap_in_mid_turn_brings_approvals);
on_both_engines!(unconfined_commands_leave_no_process);
on_both_engines!(a_program_gets_no_way_around_the_approval);
on_both_engines!(confined_commands_leave_no_process);

async fn a_command_sees_only_its_own_workspace(backend: Backend) {
    let mut agent = Agent::start_with(backend, |serve| {
        serve.env("OPENAI_API_KEY", "marker-key");
    })
    .await;
    assert_contains(agent.world.process.output(), "Sandbox   local; commands have no network");
    fs::write(agent.world.directory.path().join(".env"), "KEY=marker-key").unwrap();
    agent.world.post("/Agent/other/ask", json!({ "message": "Write" })).await;
    let (tool, input) = write("theirs", "private");
    agent.world.model.next().await.call(&[("w", tool, input)]);
    agent.world.model.next().await.say("Written.");

    let mut private = super::entries(&agent.data());
    private.extend([agent.workspace().join("theirs"), agent.world.directory.path().join(".env")]);
    assert!(private.len() > 2);
    for path in private {
        assert!(path.exists());
        agent.sh(&format!("test ! -e '{}'", path.display())).await;
    }
    assert_eq!(agent.sh("ls -A . /tmp").await, ".:\n\n/tmp:\n");
    assert_eq!(
        agent.sh("env | cut -d= -f1 | grep -Ev '^(_|OLDPWD|PWD|SHLVL)$' | sort | xargs").await,
        "HOME LANG PATH TERM\n"
    );
    assert_eq!(agent.sh("echo $HOME $TERM; cat").await, "/workspace dumb\n");
    agent.sh("! grep -qs 'marker[-]key' /proc/[0-9]*/environ").await;
    agent.sh("test ! -w /usr/bin && test ! -w /etc && test -w /tmp").await;
    agent.sh("grep -q '^proc /proc proc ro,' /proc/mounts").await;
    agent.sh("grep -Eq '^CapEff:.0+$' /proc/self/status && grep -Eq '^SigIgn:.*0$' /proc/self/status").await;
}

async fn the_network_must_be_granted(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    let ports = [&agent.world.api, &agent.world.ingress, &agent.world.outside.url];
    let connect =
        ports.map(|url| run(&format!("bash -c ': </dev/tcp/{}'", url[7..].replace(':', "/"))));
    for result in agent.call_all(&connect).await {
        assert_contains(&result["stderr"], "Connection refused");
    }
    agent.answer().await;

    fs::write(agent.world.directory.path().join("outlast.toml"), "[sandbox]\nnetwork = true")
        .unwrap();
    agent.world.crash_and_restart().await;
    for result in agent.call_all(&connect).await {
        assert_eq!(result["exitCode"], 0, "{result}");
    }
}

async fn output_is_bounded_and_keeps_both_ends(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    let preview = agent.call(run("echo first; yes | head -c 20000000; echo last")).await;
    assert_contains(&preview, "first");
    assert_contains(&preview, "last");
    let reference = preview["ref"].clone();
    let middle = json!({ "ref": reference, "offset": 749_800 });
    assert_contains(agent.call(("readToolResult", middle)).await, "[19000211 bytes were left out]");
    let mut capture = outlast::sandbox::Capture::default();
    capture.push("€".repeat(400_000).as_bytes());
    assert!(!capture.to_string().contains('\u{fffd}'));
    assert_eq!(agent.sh(r"printf 'a\377b'").await, "a\u{fffd}b");

    let too_long = ("executeCommand", json!({ "command": "true", "timeoutSeconds": 3601 }));
    assert_eq!(
        codes(&agent.call_all(&[too_long, run("a\0b"), run("")]).await),
        ["invalid_input"; 3]
    );
}

async fn decide(agent: &Agent, decision: &str) -> Value {
    let waiting = async || agent.world.agent("approvals", json!({})).await.get(0).cloned();
    let approval = eventually(waiting).await;
    let resolution = json!({ "approvalId": approval["approvalId"], "decision": decision });
    assert_eq!(agent.world.agent("resolveApproval", resolution).await, true);
    approval
}

async fn without_bubblewrap(backend: Backend) -> Agent {
    Agent::start_with(backend, |serve| {
        serve.env("SANDBOX_BUBBLEWRAP", "./no-such-bwrap").env("OPENAI_API_KEY", "marker-key");
    })
    .await
}

async fn without_bubblewrap_each_command_needs_approval(backend: Backend) {
    let mut agent = without_bubblewrap(backend).await;
    assert_contains(
        agent.world.process.output(),
        "needs your approval, because bubblewrap is not installed",
    );
    assert_contains(agent.world.process.output(), "apt install bubblewrap");
    assert_eq!(agent.call(write("f", "")).await, "Wrote 0 bytes to f.");

    let script = "echo ran$OPENAI_API_KEY >>f; cat f";
    let ids = agent.begin(&[run(script)]).await;
    agent.world.sees("approval_request").await;
    agent.world.crash_and_restart().await;
    let approval = decide(&agent, "approved").await;
    assert_eq!(approval["calls"][0]["input"]["command"], script);
    assert_contains(&approval["question"], "unconfined");
    assert_eq!(agent.results(&ids).await[0]["stdout"], "ran\n");

    let ids = agent.begin(&[run(script)]).await;
    decide(&agent, "rejected").await;
    assert_eq!(codes(&agent.results(&ids).await), ["denied"]);
    assert_eq!(fs::read_to_string(agent.workspace().join("f")).unwrap(), "ran\n");
}

async fn a_program_gets_no_way_around_the_approval(backend: Backend) {
    let mut agent = without_bubblewrap(backend).await;
    let source = "async (tools) => (await tools.executeCommand({ command: 'echo nested' })).stdout";
    let ids = agent.begin(&[("executeProgram", json!({ "source": source }))]).await;
    assert_eq!(decide(&agent, "approved").await["calls"][0]["input"]["command"], "echo nested");
    assert_eq!(agent.results(&ids).await, ["nested\n"]);
}

async fn losing_bubblewrap_in_mid_turn_brings_approvals(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    agent.sh("true").await;
    let broken = agent.world.directory.path().join("bwrap");
    fs::write(&broken, "#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1")
        .unwrap();
    fs::set_permissions(&broken, fs::Permissions::from_mode(0o755)).unwrap();
    agent.world.serve.env("SANDBOX_BUBBLEWRAP", broken);
    agent.world.crash_and_restart().await;
    assert_contains(
        agent.world.process.output(),
        "does not work here (exit code 1: No permissions to create a namespace)",
    );

    agent.asked = Some(agent.world.model.next().await);
    let ids = agent.begin(&[run("touch ran")]).await;
    decide(&agent, "rejected").await;
    assert_eq!(codes(&agent.results(&ids).await), ["denied"]);
    assert!(!agent.workspace().join("ran").exists());
}

async fn confined_commands_leave_no_process(backend: Backend) {
    // Not even one that leaves its process group and ignores requests to stop.
    leaves_no_process(Agent::start(backend).await, "trap '' TERM HUP; setsid", async |_| {}).await;
}

async fn unconfined_commands_leave_no_process(backend: Backend) {
    let approve = async |agent: &Agent| drop(decide(agent, "approved").await);
    leaves_no_process(without_bubblewrap(backend).await, "trap '' TERM HUP;", approve).await;
}

async fn leaves_no_process(mut agent: Agent, detach: &str, allow: impl AsyncFn(&Agent)) {
    let sleep = Sleep::new();
    let in_background = format!("{detach} {} & echo ok", sleep.0);
    let endless = format!("{in_background}; wait");

    let ids = agent.begin(&[run(&in_background)]).await;
    allow(&agent).await;
    assert_eq!(
        agent.results(&ids).await,
        [json!({ "exitCode": 0, "stdout": "ok\n", "stderr": "" })]
    );
    sleep.is_gone().await;

    agent.begin(&[run(&endless)]).await;
    allow(&agent).await;
    sleep.starts().await;
    agent.interrupt().await;
    sleep.is_gone().await;

    let ids = agent.begin(&[run(&format!("echo ran >>runs; {endless}"))]).await;
    allow(&agent).await;
    sleep.starts().await;
    agent.world.process.kill();
    sleep.is_gone().await;
    agent.world.serve.env("SANDBOX_COMMAND_TIMEOUT_SECONDS", "2");
    agent.world.crash_and_restart().await;
    assert_eq!(codes(&agent.results(&ids).await), ["outcome_unknown"]);
    assert_eq!(fs::read_to_string(agent.workspace().join("runs")).unwrap(), "ran\n");

    let ids = agent.begin(&[run(&endless)]).await;
    allow(&agent).await;
    let stopped = json!({ "exitCode": 124, "stdout": "ok\n", "stderr": "\n[Stopped after 2s.]" });
    assert_eq!(agent.results(&ids).await, [stopped]);
    sleep.is_gone().await;
}

#[test]
fn a_wrong_setting_stops_the_start_and_is_named() {
    let modal =
        [("SANDBOX_PROVIDER", "modal"), ("MODAL_TOKEN_ID", "id"), ("MODAL_TOKEN_SECRET", "secret")];
    let cases: [(&[(&str, &str)], &str); 6] = [
        (&[("SANDBOX_PROVIDER", "docker")], "it is `local` or `modal`"),
        (&modal[..2], "needs MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"),
        (
            &[&modal[..], &[("SANDBOX_MODAL_PYTHON", "./no-python")]].concat(),
            "no-python did not start",
        ),
        (
            &[("MODAL_SANDBOX_TIMEOUT_MS", "86400001")],
            "MODAL_SANDBOX_TIMEOUT_MS cannot be 86400001",
        ),
        (&[("SANDBOX_READABLE", "absent")], "SANDBOX_READABLE: absent"),
        (&[("TAVILY_BASE_URL", "tavily")], "TAVILY_BASE_URL: not a URL"),
    ];
    let directory = TempDir::new().unwrap();
    for (variables, cause) in cases {
        let mut serve = clean(outlast(), directory.path());
        let output = serve.arg("serve").envs(variables.iter().copied()).output().unwrap();
        assert!(!output.status.success());
        assert_contains(String::from_utf8_lossy(&output.stderr), cause);
    }
}
