//! Outside agents. The processes are real, and `bin/hermes` stands in for Hermes.

use std::{fs, time::Duration};

use outlast::{
    Agent, App, Context, Handler, Tool,
    outside::{Answer, Failure, FailureKind, Hermes, MAX_PROMPT_BYTES, OutsideAgent, Settings},
    testing::{Script, World},
};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Backend, app::Served, assert_contains, eventually};

pub const BIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/outside_agents/bin");
pub const RUN: Handler<String, Ran> = Handler::new("Outside", "run");

pub type Ran = Result<Answer, Failure>;

on_every_backend!(a_crash_uses_up_an_attempt, a_timeout_ends_the_whole_group);
on_both_engines!(cancelling_ends_the_whole_group);

pub fn app(agent: &OutsideAgent) -> App<OutsideAgent> {
    App::new(agent.clone()).bind(RUN, async |ctx: Context, agent: OutsideAgent, prompt| {
        Ok(agent.run(&ctx, "work", prompt).await)
    })
}

async fn run(agent: &OutsideAgent, prompt: &str) -> Ran {
    Served::start(Backend::Sqlite, app(agent)).await.call(RUN, &prompt.into()).await.unwrap()
}

async fn fails(agent: &OutsideAgent, prompt: &str, kind: FailureKind, words: &str) -> Failure {
    let failure = run(agent, prompt).await.unwrap_err();
    assert_eq!(failure.kind, kind, "{failure}");
    assert_contains(&failure, words);
    failure
}

/// The prompt is the script's `$1`.
fn shell(script: &str) -> OutsideAgent {
    OutsideAgent::command(["sh", "-c", script, "sh"]).unwrap()
}

fn from_settings(table: serde_json::Value) -> outlast::Result<OutsideAgent> {
    serde_json::from_value::<Settings>(table)?.build(|_| Agent::builder(Script::new()).build())
}

/// A directory in which each attempt notes the id of a process that it starts in a new session.
struct Sleepers(TempDir);

impl Sleepers {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn agent(&self) -> OutsideAgent {
        shell("[ -e finish ] && echo done && exit; setsid sleep 600 & echo $! >>pids; wait")
            .directory(self.0.path())
    }

    fn ids(&self) -> Vec<serde_json::Value> {
        let ids = fs::read_to_string(self.0.path().join("pids")).unwrap_or_default();
        ids.lines().map(|id| id.parse().unwrap()).collect()
    }

    async fn reach(&self, count: usize) {
        eventually(async || (self.ids().len() == count).then_some(())).await;
    }

    async fn all_end(&self) {
        for id in self.ids() {
            let stat = || fs::read_to_string(format!("/proc/{id}/stat"));
            eventually(async || (!stat().is_ok_and(|it| !it.contains(") Z"))).then_some(())).await;
        }
    }
}

#[tokio::test]
async fn a_prompt_stays_text() {
    let echo = shell(r#"printf '%s' "$1""#);
    let odd = "$(touch x) `id`; 'é\" {prompt}\n🙂 *";
    assert_eq!(run(&echo, odd).await.unwrap().text, odd);
    assert_eq!(run(&echo, "--help\0").await.unwrap().text, " --help\u{fffd}");
    let flagged = OutsideAgent::command(["printf", "%s|%s", "--ask={prompt}", "last"]).unwrap();
    assert_eq!(run(&flagged, "-x").await.unwrap().text, "--ask=-x|last");

    let longest = "x".repeat(MAX_PROMPT_BYTES);
    assert_eq!(run(&echo, &longest).await.unwrap().text, longest);
    fails(&echo, &(longest + "x"), FailureKind::NotStarted, "130001 bytes").await;
    fails(&echo, " ", FailureKind::NotStarted, "empty").await;
}

#[tokio::test]
async fn a_command_has_an_empty_directory_no_input_and_only_the_listed_variables() {
    let look = shell(r#"cat; ls -A; pwd; echo "${OUTLAST_TEST_TOOLS-unset}""#);
    let text = run(&look, "Look.").await.unwrap().text;
    let (directory, variable) = text.split_once('\n').unwrap();
    assert_eq!(variable, "unset");
    assert!(!fs::exists(directory).unwrap());

    let given = look.pass_variable("OUTLAST_TEST_TOOLS");
    assert!(run(&given, "Look.").await.unwrap().text.ends_with("\n[redacted]"));
    let leak = shell("echo bad key $OUTLAST_TEST_TOOLS >&2; exit 1");
    let leak = leak.pass_variable("OUTLAST_TEST_TOOLS");
    fails(&leak, "Go.", FailureKind::Failed, "bad key [redacted]").await;
}

#[tokio::test]
async fn what_goes_wrong_is_named() {
    use FailureKind::{Failed, NotStarted};
    fails(&shell("echo Quota used.; exit 3"), "Go.", Failed, "status 3: Quota used.").await;
    fails(&shell("echo oops >&2"), "Go.", Failed, "printed no answer: oops").await;
    let missing = OutsideAgent::command(["no-such-agent"]).unwrap().attempts(1000);
    fails(&missing, "Go.", NotStarted, "no program `no-such-agent`").await;
    fails(&shell("echo").directory("/no/such"), "Go.", NotStarted, "no directory /no/such").await;
    fails(&shell("echo").pass_variable("NO_SUCH"), "Go.", NotStarted, "NO_SUCH is not set").await;

    let flood = run(&shell("head -c 30000000 /dev/zero | tr '\\0' x"), "Go.").await.unwrap().text;
    assert!(flood.len() < 1_000_000);
    assert_contains(flood, "bytes were left out");
}

#[tokio::test]
async fn hermes_is_believed_only_if_its_usage_file_agrees() {
    let settings = json!({
        "type": "hermes", "command": [format!("{BIN}/hermes")], "home": "/hermes-home",
        "toolsets": ["web", "todo"], "model": "small", "provider": "custom",
    });
    let hermes = from_settings(settings).unwrap();
    let answer = run(&hermes, "--flags").await.unwrap();
    assert_eq!(answer.text, " --toolsets=web,todo --model=small --provider=custom /hermes-home");
    assert_eq!(answer.session.as_deref(), Some("s1"));
    assert_eq!((answer.usage.input, answer.usage.output, answer.usage.cost), (9, 3, None));

    fails(&hermes, "unfinished", FailureKind::Failed, "did not finish").await;
    fails(&hermes, "unreported", FailureKind::Failed, "no usage file").await;
    let failure = fails(&hermes.attempts(2), "unauthorized", FailureKind::Failed, "HTTP 401").await;
    assert_eq!(failure.usage.output, 6);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (table, words) in [
        (json!({ "type": "hermes", "toolsets": [" "] }), "`toolsets` cannot be empty"),
        (json!({ "type": "hermes", "provider": "custom" }), "needs a `model`"),
        (json!({ "type": "command" }), "the name of a program"),
        (json!({ "command": ["sh", "-c", "echo {prompt}"] }), "a whole argument"),
        (json!({ "command": ["a"], "env": ["KEY=hunter2"] }), "without their values"),
        (
            json!({ "toolsets": ["web"] }),
            "`toolsets` is not for an agent whose `type` is \"outlast\"",
        ),
        (json!({ "timeout_seconds": 36_001 }), "from 1 to 36000"),
        (json!({ "attempts": 0 }), "at least 1"),
    ] {
        assert_contains(from_settings(table).err().unwrap(), words);
    }
    let writing = json!({ "type": "hermes", "toolsets": ["web", "terminal"] });
    let writing: Settings = serde_json::from_value(writing).unwrap();
    assert_eq!(writing.writing_toolset(), Some("terminal"));
}

async fn a_crash_uses_up_an_attempt(backend: Backend) {
    let sleepers = Sleepers::new();
    let once = sleepers.agent();
    let mut served = Served::start(backend, app(&once)).await;
    let sent = served.send(RUN, &"Go.".into()).await.unwrap();
    sleepers.reach(1).await;
    served.restart(app(&once)).await;
    let failure = served.attach::<Ran>(&sent).await.unwrap().unwrap_err();
    assert_eq!((failure.kind, sleepers.ids().len()), (FailureKind::OutcomeUnknown, 1));

    let twice = once.attempts(2);
    served.restart(app(&twice)).await;
    let sent = served.send(RUN, &"Go.".into()).await.unwrap();
    sleepers.reach(2).await;
    fs::write(sleepers.0.path().join("finish"), "").unwrap();
    served.restart(app(&twice)).await;
    assert_eq!(served.attach::<Ran>(&sent).await.unwrap().unwrap().text, "done");
    sleepers.all_end().await;
}

async fn a_timeout_ends_the_whole_group(backend: Backend) {
    let sleepers = Sleepers::new();
    let agent = sleepers.agent().timeout(Duration::from_millis(300));
    let served = Served::start(backend, app(&agent)).await;
    // On a busy machine, the time may be up before there is a child to leave behind.
    while sleepers.ids().is_empty() {
        let failure = served.call(RUN, &"Go.".into()).await.unwrap().unwrap_err();
        assert_eq!(failure.kind, FailureKind::TimedOut);
    }
    sleepers.all_end().await;
}

async fn cancelling_ends_the_whole_group(backend: Backend) {
    let sleepers = Sleepers::new();
    let served = Served::start(backend, app(&sleepers.agent().attempts(5))).await;
    let sent = served.send(RUN, &"Go.".into()).await.unwrap();
    sleepers.reach(1).await;
    served.cancel(&sent).await.unwrap();
    let failure = served.attach::<Ran>(&sent).await.unwrap().unwrap_err();
    assert_eq!((failure.kind, sleepers.ids().len()), (FailureKind::Cancelled, 1));
    sleepers.all_end().await;
}

#[tokio::test(start_paused = true)]
async fn an_outlast_agent_answers_or_runs_out_of_time() {
    let slow = Duration::from_mins(2);
    let script = Script::new().says("Quick.").says("Slow.").taking(slow).says("So far, nothing.");
    let agent = OutsideAgent::outlast(Agent::builder(script).build().unwrap());
    let agent = agent.timeout(Duration::from_mins(1));
    let mut world = World::of(move || app(&agent)).await;
    let answer = world.call(RUN, &"One.".into()).await.unwrap().unwrap();
    assert_eq!(answer.text, "Quick.");
    let failure = world.call(RUN, &"Two.".into()).await.unwrap().unwrap_err();
    assert_eq!(failure.kind, FailureKind::TimedOut);
}

#[tokio::test]
async fn as_a_tool_its_errors_reach_the_model_as_errors() {
    const ASK: Handler<(), outlast::Outcome> = Handler::new("Lead", "ask");
    let hermes = Hermes { command: vec![format!("{BIN}/hermes")], ..Hermes::default() };
    let tool = Tool::outside("hermes", "Does a task.", OutsideAgent::hermes(hermes).unwrap());
    let tasks = ["Count.", "unauthorized"].map(|task| ("hermes", json!({ "task": task })));
    let own = OutsideAgent::outlast(Agent::builder(Script::new().says("Ours.")).build().unwrap());
    let tools = [tool, Tool::outside("own", "Does a task.", own)];
    let tasks = tasks.into_iter().chain([("own", json!({ "task": "Help." }))]);
    let script = Script::new().calls_all(tasks).says("Done.");
    let lead = Agent::builder(script.clone()).tools(tools).build().unwrap();
    let app = App::new(lead)
        .bind(ASK, async |ctx: Context, lead: Agent, ()| lead.run(&ctx, "Delegate.").await);
    let outcome = Served::start(Backend::Sqlite, app).await.call(ASK, &()).await.unwrap();

    let seen = script.last_request();
    assert_eq!(seen.results()[0], "[Count.]");
    assert_contains(seen.results()[1], "agent_failed");
    assert_eq!(seen.results()[2], "Ours.");
    assert_eq!((outcome.usage.cache_read, outcome.total_steps), (4, 3));
}
