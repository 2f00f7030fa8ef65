//! People who make agents, put them to work, meddle, and erase them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{model::JOBS, pause, viewers::view};
use crate::support::http;

/// Besides one who keeps the same agent throughout.
const USERS: u32 = 3;
const JOBS_PER_AGENT: u32 = 6;
const STUCK_AFTER: Duration = Duration::from_mins(3);

const MUST_HAPPEN: [&str; 17] = [
    "completed",
    "interrupted",
    "steer",
    "approval",
    "delivery",
    "memory",
    "fork",
    "erase",
    "createSchedule",
    "createSubAgent",
    "executeCommand",
    "executeProgram",
    "getWeather",
    "humanApproval",
    "manageMemory",
    "sleep",
    "writeFile",
];

pub struct Users {
    ingress: String,
    api: String,
    http: reqwest::Client,
    tally: RefCell<BTreeMap<String, u32>>,
}

impl Users {
    pub fn new(ingress: &str, api: &str) -> Self {
        Self { ingress: ingress.into(), api: api.into(), http: http(), tally: RefCell::default() }
    }

    /// They leave no agent behind.
    pub async fn work_until(&self, end: Instant) {
        let regular = async {
            self.watched("regular", async {
                while Instant::now() < end {
                    self.have_a_job_done("regular", ["chat", "long result", "command"]).await;
                    pause(2_000..6_000).await;
                }
            })
            .await;
            self.count_history("regular").await;
            self.erase("regular").await;
        };
        let passing = (0..USERS).map(async |user| {
            for number in (0..).take_while(|_| Instant::now() < end) {
                self.use_and_erase(&format!("agent-{user}-{number}")).await;
            }
        });
        tokio::join!(regular, futures::future::join_all(passing));
    }

    async fn use_and_erase(&self, agent: &str) {
        self.watched(agent, async {
            for _ in 0..JOBS_PER_AGENT {
                self.have_a_job_done(agent, JOBS).await;
            }
        })
        .await;
        self.count_history(agent).await;
        let fork = format!("{agent}-fork");
        self.change(&fork, "fork", json!({ "from": agent, "message": any_of(JOBS) })).await;
        self.count("fork");
        // Both are erased in the middle of a turn, as often as not.
        self.change(agent, "ask", json!({ "message": any_of(JOBS) })).await;
        pause(0..1_500).await;
        tokio::join!(self.erase(agent), self.erase(&fork));
    }

    async fn watched(&self, agent: &str, work: impl Future<Output = ()>) {
        tokio::select! {
            () = work => {}
            never = view(&self.api, agent) => never,
            never = view(&self.api, agent) => never,
        }
    }

    async fn have_a_job_done<const N: usize>(&self, agent: &str, jobs: [&'static str; N]) {
        let asked = self.change(agent, "ask", json!({ "message": any_of(jobs) })).await;
        let turn = asked["turnId"].as_str().or(asked["activeTurnId"].as_str()).unwrap();
        pause(0..600).await;
        match rand::random_range(0..8) {
            0 => self.change(agent, "steer", json!({ "message": any_of(jobs) })).await,
            1 => self.change(agent, "interrupt", json!({ "reason": "Enough" })).await,
            _ => Value::Null,
        };
        let see_it_through = async {
            while self.read(agent, "status").await["turnId"] == turn {
                pause(600..1_200).await;
                self.decide_approvals(agent).await;
            }
        };
        let ended = timeout(STUCK_AFTER, see_it_through).await;
        ended.unwrap_or_else(|_| panic!("turn {turn} of {agent} is stuck"));
    }

    async fn decide_approvals(&self, agent: &str) {
        for approval in self.read(agent, "approvals").await.as_array().unwrap() {
            let decision = any_of(["approved", "rejected"]);
            let body = json!({ "approvalId": approval["approvalId"], "decision": decision });
            self.change(agent, "resolveApproval", body).await;
        }
    }

    async fn erase(&self, agent: &str) {
        self.read(agent, "erase").await;
        self.count("erase");
    }

    /// Counts how turns ended, the kinds of event, and the calls that succeeded.
    async fn count_history(&self, agent: &str) {
        let (path, mut next) = (format!("AgentSession/{agent}/history"), json!(1));
        loop {
            let page = self.post(&path, None, json!({ "fromSequence": next, "limit": 100 })).await;
            let entries = page["entries"].as_array().unwrap();
            if entries.is_empty() {
                return;
            }
            for entry in entries.iter().map(|numbered| &numbered["entry"]) {
                let calls = entry["calls"].as_array().into_iter().flatten();
                let tools = calls.filter(|it| it["status"] == "succeeded").map(|it| &it["name"]);
                let kinds = tools.chain([&entry["status"], &entry["type"]]);
                kinds.filter_map(Value::as_str).for_each(|kind| self.count(kind));
            }
            next = page["nextSequence"].clone();
        }
    }

    fn count(&self, what: &str) {
        *self.tally.borrow_mut().entry(what.into()).or_default() += 1;
    }

    pub fn tally(&self) -> String {
        format!("{:?}", self.tally.borrow())
    }

    pub fn assert_all_was_tried(&self) {
        for what in MUST_HAPPEN {
            assert!(self.tally.borrow().contains_key(what), "the load had no {what}");
        }
    }

    /// For a handler that is safe to repeat.
    async fn read(&self, agent: &str, handler: &str) -> Value {
        self.post(&format!("Agent/{agent}/{handler}"), None, json!({})).await
    }

    async fn change(&self, agent: &str, handler: &str, body: Value) -> Value {
        self.post(&format!("Agent/{agent}/{handler}"), Some(rand::random()), body).await
    }

    /// Insists while the service is down. Any answer but a success fails the test.
    async fn post(&self, path: &str, key: Option<u64>, body: Value) -> Value {
        let attempt = async || {
            let request = self.http.post(format!("{}/{path}", self.ingress)).json(&body);
            let request =
                key.into_iter().fold(request, |it, key| it.header("idempotency-key", key));
            let response = request.send().await.ok()?;
            let (status, text) = (response.status(), response.text().await.ok()?);
            assert_eq!(status, 200, "{path} {body}: {text}");
            Some(serde_json::from_str(&text).unwrap_or_default())
        };
        let insist = async {
            loop {
                match attempt().await {
                    Some(answer) => return answer,
                    None => pause(100..300).await,
                }
            }
        };
        timeout(STUCK_AFTER, insist).await.unwrap_or_else(|_| panic!("{path} is stuck"))
    }
}

fn any_of<const N: usize>(choices: [&'static str; N]) -> &'static str {
    choices.choose(&mut rand::rng()).unwrap()
}
