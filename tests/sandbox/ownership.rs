//! Whose sandbox a run gets and how long it lasts, in handlers of a user's own.

use std::{fs, path::Path};

use outlast::{
    Agent, App, Context, Handler, KeyedHandler, Result, Tool,
    model::{Reply, ToolCall},
    sandbox::{Local, Sandboxes},
    testing::Script,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::workspaces;
use crate::support::{Backend, app::Served, assert_contains};

pub(super) const RUN: KeyedHandler<String, String> = Handler::exclusive("Coder", "run");
pub(super) const DESTROY: KeyedHandler<(), ()> = Handler::exclusive("Coder", "destroy");
const OTHER_SERVICE: KeyedHandler<String, String> = Handler::exclusive("Tester", "run");
const KEYLESS: Handler<String, String> = Handler::new("Once", "run");

on_both_engines!(no_two_ids_share_a_directory);
on!(a_sandbox_lasts_until_it_is_destroyed_or_its_run_ends: sqlite = Sqlite, replaying = Replaying);
on_both_engines!(a_sub_agent_shares_files_only_by_name);
on_both_engines!(the_data_directory_stays_hidden_inside_a_readable_one);
on_both_engines!(an_unused_sandbox_adds_nothing_to_the_journal);

/// Gives its message to `tool` as `argument`, and answers with what comes back.
fn relay(tool: &'static str, argument: &'static str) -> Script {
    Script::new().otherwise(move |seen| {
        let arguments = json!({ argument: seen.last() }).to_string();
        Ok(match seen.results()[..] {
            [] => Reply::calls(vec![ToolCall { id: "call".into(), name: tool.into(), arguments }]),
            [result, ..] => Reply::text(match serde_json::from_str::<Value>(result) {
                Ok(ran) if ran["exitCode"] == 0 => {
                    format!("> {}", ran["stdout"].as_str().unwrap().trim())
                }
                _ => result.to_owned(),
            }),
        })
    })
}

fn shell(sandboxes: &Sandboxes) -> Agent {
    Agent::builder(relay("executeCommand", "command")).sandbox(sandboxes.clone()).build().unwrap()
}

async fn run(ctx: Context, agent: Agent, script: String) -> Result<String> {
    agent.run(&ctx, script).text().await
}

pub(super) fn app(sandboxes: Sandboxes) -> App<Agent> {
    let app =
        App::new(shell(&sandboxes)).bind(RUN, run).bind(OTHER_SERVICE, run).bind(KEYLESS, run);
    app.bind(DESTROY, move |ctx: Context, _, ()| {
        let sandboxes = sandboxes.clone();
        async move { sandboxes.destroy(&ctx).await }
    })
}

fn local(data: impl AsRef<Path>) -> Sandboxes {
    Sandboxes::new(Local::new(data))
}

/// Prints how many runs the sandbox has had.
fn count() -> String {
    "echo >>runs; wc -l <runs".into()
}

async fn no_two_ids_share_a_directory(backend: Backend) {
    let data = TempDir::new().unwrap();
    let served = Served::start(backend, app(local(&data))).await;
    let (long, longer) = ("é".repeat(200), "é".repeat(201));
    let ids = [
        "a", "A", "a/b", "a_b", "a%2Fb", "../../up", "/", "-rf", "a b\n", "$(x)", "\u{e9}",
        "e\u{301}", &long, &longer,
    ];
    for id in ids {
        assert_eq!(served.call(RUN.key(id), &count()).await.unwrap(), "> 1", "{id}");
    }
    assert_eq!(served.call(OTHER_SERVICE.key("a"), &count()).await.unwrap(), "> 1");
    assert_eq!(served.call(RUN.key(&long), &count()).await.unwrap(), "> 2");
    assert_eq!(workspaces(data.path()).len(), ids.len() + 1);
}

async fn a_sandbox_lasts_until_it_is_destroyed_or_its_run_ends(backend: Backend) {
    let data = TempDir::new().unwrap();
    let served = Served::start(backend, app(local(&data))).await;
    for _ in 0..2 {
        assert_eq!(served.call(KEYLESS, &count()).await.unwrap(), "> 1");
        assert!(workspaces(data.path()).is_empty());
    }

    let kept = data.path().join("kept");
    fs::write(&kept, "").unwrap();
    let link = format!(
        "ln -s '{}' link; mkdir -p locked/in; chmod 500 locked; {}",
        data.path().display(),
        count()
    );
    assert_eq!(served.call(RUN.key("a"), &link).await.unwrap(), "> 1");
    assert_eq!(served.call(RUN.key("a"), &count()).await.unwrap(), "> 2");
    assert_eq!(served.call(RUN.key("b"), &count()).await.unwrap(), "> 1");
    for id in ["a", "a", "never used"] {
        served.call(DESTROY.key(id), &()).await.unwrap();
    }
    assert_eq!((workspaces(data.path()).len(), kept.exists()), (1, true));
    assert_eq!(served.call(RUN.key("a"), &count()).await.unwrap(), "> 1");
    assert_eq!(served.call(RUN.key("b"), &count()).await.unwrap(), "> 2");
}

async fn a_sub_agent_shares_files_only_by_name(backend: Backend) {
    let data = TempDir::new().unwrap();
    for (sandboxes, second) in
        [(local(&data), "> 1"), (local(&data).named_by(|_| "team".into()), "> 2")]
    {
        let helper = Tool::agent("delegate", "Runs a script.", shell(&sandboxes));
        let lead = Agent::builder(relay("delegate", "task")).tools([helper]).build().unwrap();
        let served = Served::start(backend, App::new(lead).bind(RUN, run)).await;
        assert_eq!(served.call(RUN.key("a"), &count()).await.unwrap(), "> 1");
        assert_eq!(served.call(RUN.key("a"), &count()).await.unwrap(), second);
    }
    assert_eq!(workspaces(data.path()).len(), 1);
}

async fn the_data_directory_stays_hidden_inside_a_readable_one(backend: Backend) {
    let shown = TempDir::new().unwrap();
    let data = shown.path().join("data");
    fs::create_dir(&data).unwrap();
    fs::write(data.join("outlast.db"), "private").unwrap();
    fs::write(shown.path().join("tool"), "public").unwrap();
    let served =
        Served::start(backend, app(Sandboxes::new(Local::new(&data).readable(&shown)))).await;
    let run = async |script: &str| {
        served
            .call(RUN.key("a"), &format!("cd '{}' && {script}", shown.path().display()))
            .await
            .unwrap()
    };
    assert_eq!(run("find . -mindepth 1 | sort; cat tool").await, "> ./data\n./tool\npublic");
    assert_contains(run("touch tool").await, "Read-only file system");
}

async fn an_unused_sandbox_adds_nothing_to_the_journal(backend: Backend) {
    const MEASURE: KeyedHandler<bool, usize> = Handler::exclusive("Journal", "measure");
    let data = TempDir::new().unwrap();
    let app = App::new(local(&data)).bind(MEASURE, async |ctx: Context, sandboxes, has_sandbox| {
        let agent = Agent::builder(Script::new().says("Hello."));
        let agent = if has_sandbox { agent.sandbox(sandboxes) } else { agent };
        agent.build()?.run(&ctx, "Hi").await?;
        Ok(ctx.journal_len())
    });
    let served = Served::start(backend, app).await;
    let without = served.call(MEASURE.key("a"), &false).await.unwrap();
    assert_eq!(served.call(MEASURE.key("a"), &true).await.unwrap(), without);
    assert_eq!(data.path().read_dir().unwrap().count(), 0);
}
