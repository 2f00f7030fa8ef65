//! Where the turn stands, as read from the log.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use crate::{
    Ending, TurnId,
    log::{Record, Replied, Verdict},
    model::{Finish, Usage},
    session::{CallReport, CallStatus},
    tool::ToolResult,
};

#[derive(Default)]
pub(crate) struct Progress {
    pub id: TurnId,
    /// It has begun, and has not ended.
    pub is_open: bool,
    /// It was carried on from its log, and has done nothing since.
    pub just_continued: bool,
    /// The number of the last message logged, in this turn or an earlier one.
    pub last_message: u64,
    pub(super) began: Option<SystemTime>,
    /// The model that gave the last reply.
    pub(super) model: String,
    /// The usage of the last reply, if it ran into the output limit.
    pub(super) cut_off: Option<Usage>,
    /// The conversation has been shortened, and the model has not replied since.
    pub(super) overflowed: bool,
    pub(super) phase: Phase,
    pub(super) steps: u32,
    pub(super) steers: u32,
    pub(super) usage: Usage,
    /// How many unusable replies have come in a row, and what was wrong with the last.
    pub(super) unusable: Option<(u32, String)>,
    /// What has come since the model was last shown the conversation.
    pub(super) unseen_message: bool,
    pub(super) unseen_result: bool,
    pub(super) batch: Option<Batch>,
    /// The calls that are running in the background, by id.
    pub(super) operations: BTreeMap<String, Call>,
    pub(super) finished_operations: BTreeSet<String>,
    calls_made: usize,
    calls_succeeded: usize,
    calls_unknown: usize,
}

#[derive(Default)]
pub(super) enum Phase {
    #[default]
    Working,
    /// There is nothing to ask the model until an operation ends or a message comes.
    Waiting,
    Ending(Ending),
}

pub(super) struct Batch {
    calls: Vec<(Call, Option<CallReport>)>,
    /// How many have no result yet.
    pub open: usize,
}

#[derive(Clone)]
pub(super) struct Call {
    pub step: u32,
    pub position: usize,
    pub at: SystemTime,
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub label: Option<String>,
}

impl Progress {
    pub(super) fn apply(&mut self, record: &Record) {
        if !matches!(record, Record::Thinking | Record::SummingUp { .. }) {
            self.just_continued = matches!(record, Record::Continued { .. });
        }
        match record {
            Record::Began { turn: id, at } => {
                *self = Self {
                    id: id.clone(),
                    began: Some(*at),
                    is_open: true,
                    last_message: self.last_message,
                    ..Self::default()
                }
            }
            Record::Message(input) => {
                (self.last_message, self.unseen_message, self.phase) =
                    (input.number, true, Phase::Working)
            }
            Record::Steered { .. } => self.steers += 1,
            Record::Thinking => (self.unseen_message, self.unseen_result) = (false, false),
            Record::Replied(replied) => self.apply_reply(replied),
            Record::Returned { position, result } => self.apply_result(*position, result),
            Record::BatchFinished { .. } => self.batch = None,
            Record::OperationFinished { call, result, .. } => {
                self.operations.remove(&call.id);
                self.finished_operations.insert(call.id.clone());
                (self.unseen_result, self.phase) = (true, Phase::Working);
                self.count(result);
            }
            Record::Overflowed => self.overflowed = true,
            Record::Ended { .. } => self.is_open = false,
            Record::Dispatched { .. }
            | Record::Rejected
            | Record::SummingUp { .. }
            | Record::Continued { .. } => {}
        }
    }

    fn apply_reply(&mut self, Replied { step, at, reply, verdict }: &Replied) {
        self.steps = *step;
        self.usage += reply.usage;
        (self.model, self.overflowed) = (reply.model.clone(), false);
        self.cut_off = (reply.finish == Finish::Length).then_some(reply.usage);
        let unusable = self.unusable.take().map_or(0, |(count, _)| count);
        match verdict {
            Verdict::Calls { labels } => {
                let calls =
                    reply.calls.iter().cloned().zip(labels.iter().cloned()).enumerate().map(
                        |(position, (call, label))| {
                            (
                                Call {
                                    step: *step,
                                    position,
                                    at: *at,
                                    id: call.id,
                                    name: call.name,
                                    arguments: call.arguments,
                                    label,
                                },
                                None,
                            )
                        },
                    );
                self.batch = Some(Batch { calls: calls.collect(), open: reply.calls.len() });
                self.calls_made += reply.calls.len();
            }
            Verdict::Answer => {
                self.phase = Phase::Ending(Ending::Completed { response: reply.text.clone() })
            }
            Verdict::Early => self.phase = Phase::Waiting,
            Verdict::Unusable { why } => self.unusable = Some((unusable + 1, why.clone())),
            Verdict::Summary | Verdict::Outdated => {}
        }
    }

    fn apply_result(&mut self, position: usize, result: &ToolResult) {
        self.count(result);
        let Some(batch) = &mut self.batch else { return };
        let Some((call, report @ None)) = batch.calls.get_mut(position) else { return };
        *report = Some(CallReport::finished(&call.id, &call.name, call.label.clone(), result));
        batch.open -= 1;
        if let ToolResult::Pending = result {
            self.operations.insert(call.id.clone(), call.clone());
        }
    }

    fn count(&mut self, result: &ToolResult) {
        self.calls_succeeded += usize::from(CallStatus::of(result) == CallStatus::Succeeded);
        self.calls_unknown += usize::from(result.is_outcome_unknown());
    }

    pub(super) fn open_calls(&self) -> impl Iterator<Item = Call> {
        let calls = self.batch.iter().flat_map(|batch| &batch.calls);
        calls.filter(|(_, report)| report.is_none()).map(|(call, _)| call.clone())
    }

    pub(super) fn has_called_tools(&self) -> bool {
        self.calls_made > 0
    }

    /// What to say when the model cannot sum up.
    pub(super) fn plain_summary(&self) -> String {
        let Self { calls_made, calls_succeeded, calls_unknown, .. } = self;
        format!(
            "The turn ended early, and the model gave no summary. Tool calls made: {calls_made}; succeeded: \
             {calls_succeeded}; outcome unknown: {calls_unknown}."
        )
    }
}

impl Batch {
    pub fn reports(&self) -> Vec<CallReport> {
        self.calls.iter().filter_map(|(_, report)| report.clone()).collect()
    }
}
