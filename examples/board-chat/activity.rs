//! One turn's part of the session's history, in the application's words. Both the live stream and
//! the stored rows are made from these, which is why a reload shows what the live view showed.

use std::collections::BTreeMap;

use outlast::{
    TurnId,
    model::Usage,
    session::{Answer, CallReport, Entry, Event, Numbered, Phase, TurnStatus},
};
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Activity {
    ModelRequestStarted {
        protocol_iteration: u32,
    },
    AssistantProseDelta {
        text: String,
    },
    ReasoningDelta {
        text: String,
    },
    /// Withdraws the deltas since the last `ModelRequestStarted`.
    ModelAttemptReset,
    CodeBlockStarted(Call),
    CodeBlockCompleted(Call),
    ToolCallStarted(Call),
    ToolCallCompleted(Call),
    Usage {
        protocol_iteration: u32,
        usage: Tokens,
        cumulative: Tokens,
    },
    FinalValue {
        value: String,
    },
    Error {
        message: String,
    },
}

/// A program, or a call of a tool, as far as it has got. It is also the payload of its row.
#[derive(Clone, Default, Serialize)]
pub struct Call {
    pub call_id: String,
    pub name: String,
    pub phase: &'static str,
    #[serde(flatten)]
    details: BTreeMap<&'static str, Value>,
    #[serde(skip)]
    started_at: u64,
}

#[derive(Serialize)]
pub struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_input_tokens: u64,
    cache_write_input_tokens: u64,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input,
            output_tokens: usage.output,
            cache_read_input_tokens: usage.cache_read,
            cache_write_input_tokens: usage.cache_write,
        }
    }
}

/// Give it the entries in order, from the turn's start.
#[derive(Default)]
pub struct Reader {
    turn: TurnId,
    iteration: u32,
    calls: BTreeMap<String, Call>,
    pub usage: Usage,
    /// What the model last said outside a program.
    pub prose: Option<String>,
    /// Set by the turn's last entry.
    pub end: Option<Answer>,
}

impl Reader {
    pub fn new(turn: &TurnId) -> Self {
        Self { turn: turn.clone(), ..Self::default() }
    }

    pub fn read(&mut self, Numbered { entry, at, .. }: Numbered) -> Vec<Activity> {
        if entry.turn_id() != Some(self.turn.as_str()) {
            return Vec::new();
        }
        self.end = Answer::of(&entry);
        let mut activities = Vec::new();
        match entry {
            Entry::Event(Event::Progress { phase: Phase::Thinking, .. }) => {
                self.iteration += 1;
                let protocol_iteration = self.iteration;
                activities.push(Activity::ModelRequestStarted { protocol_iteration });
            }
            Entry::Event(Event::Activity { message, .. } | Event::Partial { message, .. }) => {
                self.prose = Some(message);
            }
            Entry::Event(Event::Tools { reasoning, usage, calls, .. }) => {
                activities.extend(reasoning.map(|text| Activity::ReasoningDelta { text }));
                activities.extend(usage.map(|usage| self.count(usage)));
                let calls = calls.into_iter().filter(|call| call.name != "finish");
                activities.extend(calls.map(|call| self.follow(call, at)));
            }
            Entry::Assistant { status: TurnStatus::Completed, text, .. } => {
                activities.push(Activity::FinalValue { value: text });
            }
            Entry::Assistant { status: TurnStatus::Failed, text, .. } => {
                activities.push(Activity::Error { message: text });
            }
            _ => {}
        }
        activities
    }

    fn count(&mut self, usage: Usage) -> Activity {
        self.usage += usage;
        let (usage, cumulative) = (usage.into(), self.usage.into());
        Activity::Usage { protocol_iteration: self.iteration, usage, cumulative }
    }

    fn follow(&mut self, report: CallReport, at: u64) -> Activity {
        let is_code = report.name == "executeProgram";
        let call = self.calls.entry(report.id.clone()).or_default();
        if report.status.is_none() {
            let input = report.input.clone().unwrap_or_default();
            let details = match is_code {
                true => [("language", "javascript".into()), ("code", input["source"].clone())],
                false => [("args", input), ("parent_call_id", report.caller().into())],
            };
            let (call_id, name, details) = (report.id, report.name, details.into());
            *call = Call { call_id, name, phase: "started", details, started_at: at };
        } else {
            let took = report.finished_at.unwrap_or(at).saturating_sub(call.started_at);
            let output = report.output.map(|it| serde_json::from_str(&it).unwrap_or(it.into()));
            call.phase = "completed";
            call.details.extend([
                ("success", report.error.is_none().into()),
                ("output", output.unwrap_or(Value::Null)),
                ("error", report.error.map(|problem| problem.message).into()),
                ("duration_ms", took.into()),
            ]);
        }
        match (is_code, report.status) {
            (true, None) => Activity::CodeBlockStarted(call.clone()),
            (true, Some(_)) => Activity::CodeBlockCompleted(call.clone()),
            (false, None) => Activity::ToolCallStarted(call.clone()),
            (false, Some(_)) => Activity::ToolCallCompleted(call.clone()),
        }
    }
}
