//! What is wrong in `[tasks]` is said before the service starts.

use super::*;
use crate::support::process::clean;

fn doctor(table: &str) -> (bool, String) {
    let directory = tempfile::TempDir::new().unwrap();
    set_up(directory.path(), table);
    fs::write(directory.path().join("leads.csv"), "email\nann@example.com\nnobody").unwrap();
    let output = clean(outlast(), directory.path()).arg("doctor").output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), said)
}

#[test]
fn each_mistake_is_named() {
    let [research, watcher] = ["type = 'research'", "type = 'watcher'\nresults.file = 'notes.md'"];
    let twin = format!(
        "repository = 'git@Example.invalid:a/b.git'\n[tasks.u]\n{watcher}\nrepository = 'https://example.invalid/a/b/'"
    );
    for (kind, rest, why) in [
        ("type = 'wacher'", "", "did you mean `watcher`?"),
        ("type = 'pipeline'", "", "t: a pipeline task needs `results`"),
        (
            research,
            "shedule = '1h'",
            "line 3, `tasks.t.shedule`: unknown field; did you mean `schedule`?",
        ),
        (research, "branch = 'main'", "`branch` is not for a research task"),
        (research, "schedule = 'daily'", "write it like `every 2h`"),
        (research, "schedule = 'every 0m'", "from 1s to 365d"),
        (research, "schedule = '61 * * * *'", "`schedule`: `cron` cannot be"),
        (research, "schedule = '@daily'\ntime_zone = 'Mars'", "like Europe/Berlin"),
        (research, "approve_within = 'soon'", "`approve_within` cannot be"),
        (research, "stages = []", "from 1 to 20 `stages`"),
        (research, "results = 'out.md'", "such as { file ="),
        (research, "results = { file = 'a', webhook = 'http://localhost' }", "exactly one of"),
        (research, "results.webhook = 'hooks/sk-marker'", "`results`: not a URL"),
        (research, "results.webhook_env = 'sk-marker'", "is not set"),
        (research, "results.telegram = true", "set OUTLAST_TELEGRAM_TOKEN"),
        (research, "worker.toolsets = ['web']", "`worker`: `toolsets` is not for"),
        (research, "worker = 'hermse'", "did you mean `hermes`?"),
        (watcher, "", "needs `repository`"),
        (watcher, "repository = 'gone'", "cannot read the repository"),
        (watcher, "repository = 'https://sk-marker@example.invalid/a'", "cannot hold credentials"),
        (watcher, "repository = '.'\nbranch = 'a:b'", "not the name of a branch"),
        (watcher, "repository = '.'\nmax_commits = 0", "from 1 to 200"),
        (
            watcher,
            "repository = '.'\nworker = { type = 'hermes', toolsets = ['terminal'] }",
            "`terminal`",
        ),
        (watcher, &twin, "u: the task t watches that branch already"),
    ] {
        let (succeeded, said) = doctor(&format!("{kind}\n{rest}"));
        assert!(!succeeded && !said.contains("sk-marker"), "{rest}: {said}");
        assert_contains(said, why);
    }
}

#[test]
fn the_doctor_reads_the_candidates() {
    let table =
        "type = 'prospect'\ncandidates = 'leads.csv'\nprofile = 'Ports.'\nresults.file = 'out'";
    let (succeeded, said) = doctor(table);
    assert!(succeeded, "{said}");
    assert_contains(said, "candidates: 1; rows left out: 1");
}
