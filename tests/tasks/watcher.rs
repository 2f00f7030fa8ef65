//! The repository watcher, on real repositories.

use std::{collections::BTreeSet, env, os::unix::fs::PermissionsExt, path::PathBuf};

use super::*;
use crate::support::process::clean;

on_both_engines!(no_commit_is_skipped_and_no_recorded_review_repeats);
on_every_backend!(one_bad_commit_fails_alone_and_limits_are_stated);
on!(a_round_that_is_not_posted_is_not_reviewed_again: sqlite = Sqlite, restate = Restate);
on!(an_unreachable_repository_is_reported_at_start: sqlite = Sqlite, restate = Restate);

/// Stands in front of git, and holds one call until the service has died.
const HOLDING_GIT: &str = r#"#!/bin/sh
here=$(dirname "$0")
for word; do
    if [ -e "$here/hold$word" ]; then
        mv "$here/hold$word" "$here/held"
        while kill -0 $PPID 2>/dev/null; do sleep 0.02; done
    fi
done
PATH=${PATH#*:} exec git "$@"
"#;

struct Repository(PathBuf);

impl Repository {
    fn create(world: &World) -> Self {
        let repository = Self(world.directory.path().join("repo"));
        fs::create_dir(&repository.0).unwrap();
        repository.git(&["init", "--initial-branch=main"]);
        repository.commit("first");
        repository
    }

    fn git(&self, arguments: &[&str]) -> String {
        let mut git = clean("git", &self.0);
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(arguments);
        let output = git.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn commit(&self, name: &str) -> String {
        self.commit_with(name, format!("The file {name}.\n").as_bytes())
    }

    fn commit_with(&self, name: &str, content: &[u8]) -> String {
        fs::write(self.0.join(name), content).unwrap();
        self.git(&["add", name]);
        self.git(&["commit", "--message", &format!("Add {name}")]);
        self.git(&["rev-parse", "HEAD"])
    }
}

fn table(more: &str) -> String {
    format!("type = 'watcher'\nrepository = 'repo'\n{WEBHOOKS}\n{more}")
}

/// The name of the commit that the model is asked about.
fn asked_about(request: &Request) -> String {
    assert!(request.body["tools"].is_null(), "a reviewer has no tools");
    request.last().split("\n    Add ").nth(1).unwrap().lines().next().unwrap().into()
}

fn review(request: Request) -> String {
    let name = asked_about(&request);
    request.say(&format!("Review of {name}."));
    name
}

async fn review_all(world: &World, names: &[&str]) {
    let mut reviewed = BTreeSet::new();
    for _ in names {
        reviewed.insert(review(world.model.next().await));
    }
    assert_eq!(Vec::from_iter(reviewed), names);
}

async fn hold(world: &World, word: &str) {
    let bin = world.directory.path().join("bin");
    fs::write(bin.join(format!("hold{word}")), "").unwrap();
    task(world, &["run", "t"]).await;
    eventually(async || fs::remove_file(bin.join("held")).ok()).await;
}

async fn no_commit_is_skipped_and_no_recorded_review_repeats(backend: Backend) {
    let mut world = serving_with(backend, &table(""), |serve, directory| {
        let git = directory.join("bin/git");
        fs::create_dir(directory.join("bin")).unwrap();
        fs::write(&git, HOLDING_GIT).unwrap();
        fs::set_permissions(&git, fs::Permissions::from_mode(0o755)).unwrap();
        serve.env("PATH", format!("{}/bin:{}", directory.display(), env::var("PATH").unwrap()));
    })
    .await;
    let repository = Repository::create(&world);
    let first = repository.git(&["rev-parse", "HEAD"]);
    assert_eq!(task(&world, &["start", "t"]).await["schedule"], "every 6h");
    eventually(async || task(&world, &["status", "t"]).await["runs"].get(0).cloned()).await;
    assert_contains(&result(&world).await["detail"], &first[..12]);
    assert_eq!((world.model.count(), world.mail.count()), (0, 0));

    // While fetching.
    let commits = ["a", "b", "c", "d", "e"].map(|name| repository.commit(name));
    hold(&world, "fetch").await;
    world.crash_and_restart().await;

    // While reviewing. The fifth review begins only once the first has been recorded.
    let mut asked = Vec::new();
    for _ in 0..4 {
        asked.push(world.model.next().await);
    }
    asked.sort_by_key(asked_about);
    assert_eq!(review(asked.remove(0)), "a");
    asked.push(world.model.next().await);
    world.crash_and_restart().await;
    review_all(&world, &["b", "c", "d", "e"]).await;

    // While posting.
    let cut_off = world.mail.next().await;
    world.crash_and_restart().await;
    let notes = accept(world.mail.next().await);
    assert_eq!(notes, cut_off.body);
    assert_eq!((&notes["from"], &notes["commits"]), (&json!(first), &json!(commits)));
    assert_eq!(notes["key"], format!("t-{}..{}", &first[..12], &commits[4][..12]));
    assert_contains(
        text(&notes["text"]),
        &format!("## {} Add a\n\nReview of a.", &commits[0][..12]),
    );
    assert_eq!(result(&world).await["text"], notes["text"]);

    // While reading a commit, after a force-push.
    repository.git(&["reset", "--hard", "HEAD~2"]);
    let rewritten = repository.commit("f");
    hold(&world, "--patch").await;
    world.crash_and_restart().await;
    review_all(&world, &["f"]).await;

    // Just after posting, when the place may or may not have moved.
    let notes = accept(world.mail.next().await);
    world.crash_and_restart().await;
    tokio::select! {
        run = result(&world) => assert_eq!(run["status"], "completed"),
        () = async { loop { assert_eq!(accept(world.mail.next().await), notes) } } => {}
    }
    assert_eq!((&notes["forcePushed"], &notes["commits"]), (&json!(true), &json!([rewritten])));
    assert_contains(&notes["text"], &format!("A force-push removed {}", &commits[4][..12]));

    let posts = world.mail.count();
    assert_contains(&task(&world, &["run", "t", "--wait"]).await["detail"], "Nothing new");
    assert_eq!((world.model.count(), world.mail.count()), (5 + 4 + 1, posts));

    // With the copy gone too, nothing says where the two histories part.
    fs::remove_dir_all(world.directory.path().join("data/repositories")).unwrap();
    repository.git(&["commit", "--amend", "--message", "Add f again"]);
    task(&world, &["run", "t"]).await;
    assert_contains(&accept(world.mail.next().await)["text"], "watching restarts at");
    result(&world).await;
    let last = repository.commit("g");
    task(&world, &["run", "t"]).await;
    review_all(&world, &["g"]).await;
    assert_eq!(accept(world.mail.next().await)["commits"], json!([last]));
}

async fn one_bad_commit_fails_alone_and_limits_are_stated(backend: Backend) {
    let world = serving(backend, &table("max_commits = 3\nmax_diff_bytes = 2000")).await;
    let repository = Repository::create(&world);
    assert_contains(&task(&world, &["run", "t", "--wait"]).await["detail"], "Watching from");

    let bad = repository.commit("bad");
    let large = repository.commit_with("large", &b"not UTF-8: \xff\n".repeat(10_000));
    repository.git(&["checkout", "-b", "side"]);
    repository.commit("aside");
    repository.git(&["checkout", "main"]);
    repository.git(&["merge", "--no-ff", "--message", "Add merged", "side"]);
    let merged = repository.git(&["rev-parse", "HEAD"]);
    let later = repository.commit("later");

    task(&world, &["run", "t"]).await;
    let mut asked = Vec::new();
    for _ in 0..3 {
        asked.push(world.model.next().await);
    }
    asked.sort_by_key(asked_about);
    assert!(asked[1].last().len() < 3_000);
    ["Add aside", "+The file aside."].iter().for_each(|it| assert_contains(asked[2].last(), it));
    asked.remove(0).refuse(400, "Not that one.");
    asked.into_iter().for_each(|request| drop(review(request)));
    let notes = accept(world.mail.next().await);
    assert_eq!(notes["commits"], json!([large, merged]));
    for part in ["failed, and will be tried again", "cut at 2000 bytes", "left for the next run: 1"]
    {
        assert_contains(&notes["text"], part);
    }
    result(&world).await;

    // When the worker is down, nothing is posted and nothing is given up.
    task(&world, &["run", "t"]).await;
    for _ in 0..2 {
        world.model.next().await.refuse(401, "No key.");
    }
    assert_eq!(result(&world).await["status"], "failed");
    let notice = accept(world.collector.next().await);
    assert_eq!((&notice["event"], &notice["run"]), (&json!("failure"), &json!(3)));
    assert_contains(&notice["text"], "no commit could be reviewed");

    task(&world, &["run", "t"]).await;
    review_all(&world, &["bad", "later"]).await;
    assert_eq!(accept(world.mail.next().await)["commits"], json!([bad, later]));
}

async fn a_round_that_is_not_posted_is_not_reviewed_again(backend: Backend) {
    let world = serving(backend, &table("schedule = '0 0 1 1 *'")).await;
    let repository = Repository::create(&world);
    // It counts from the start, though the first cycle is far off.
    task(&world, &["start", "t"]).await;
    repository.commit("a");
    task(&world, &["run", "t"]).await;
    review_all(&world, &["a"]).await;
    let request = world.mail.next().await;
    let notes = request.body.clone();
    request.refuse(404, "No such hook.");
    assert_contains(&result(&world).await["detail"], "the webhook answered 404");

    let run = task(&world, &["run", "t"]).await;
    let _held = world.mail.next().await;
    assert!(world.command(&["invocations", "kill", text(&run["invocationId"])]).await.0);
    assert_eq!(result(&world).await["status"], "failed");

    repository.commit("b");
    task(&world, &["run", "t"]).await;
    assert_eq!(accept(world.mail.next().await), notes);
    assert_eq!(world.model.count(), 1);
}

async fn an_unreachable_repository_is_reported_at_start(backend: Backend) {
    let world = serving(backend, &table("branch = 'release'")).await;
    let said = refused(&world, &["task", "start", "t"]).await;
    assert_contains(&said, "cannot read the repository");
    assert_contains(&said, "does not appear to be a git repository");
    let repository = Repository::create(&world);
    assert_contains(refused(&world, &["task", "start", "t"]).await, "has no branch release");
    assert_eq!(task(&world, &["status", "t"]).await["schedule"], json!(null));

    repository.git(&["branch", "release"]);
    let started = task(&world, &["start", "t"]).await;
    assert_eq!(started["schedule"], "every 6h");
    assert_contains(world.command(&["task"]).await.1, "t     watcher  every 6h");
    assert_contains(world.command(&["task", "stop", "t"]).await.1, "t is stopped.");
    assert_contains(refused(&world, &["task", "start", "x"]).await, "no task \"x\"; there are: t");
    assert_contains(refused(&world, &["task", "run", "t", "Tides"]).await, "takes no topic");
}
