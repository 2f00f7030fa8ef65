//! Where the turn stands, as read from the log.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{
    Approval, Decision, Ending, Output, TurnId,
    approval::is_client_request,
    budget::Spent,
    log::{Judgement, Record, Replied},
    model::{Finish, Reply, Usage},
    session::{CallReport, CallStatus},
    tool::{Resumed, ToolResult},
};

const MAX_FOUND: usize = 40;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub id: TurnId,
    /// It has begun, and has not ended.
    pub is_open: bool,
    /// It was carried on from its log, and has done nothing since.
    pub just_continued: bool,
    /// The number of the last message logged or refused, in this turn or an earlier one.
    pub last_message: u64,
    pub(super) has_message: bool,
    /// It may have put attachments or large results in the side store.
    pub(super) has_blobs: bool,
    pub(super) began: Option<SystemTime>,
    pub(super) phase: Phase,
    pub(super) steps: u32,
    pub(super) steers: u32,
    /// By this agent and all under it.
    pub(super) spent: Spent,
    /// The tools by which the turn has changed hands.
    pub(super) handoffs: Vec<String>,

    /// The deferred tools on offer, in the order in which they were found.
    pub(super) found: Vec<String>,

    /// The model that gave the last reply.
    pub(super) model: String,
    /// Its reasoning, if it was the turn's last word.
    pub(super) reasoning: Option<String>,
    /// The usage of the last reply, if it ran into the output limit.
    pub(super) cut_off: Option<Usage>,
    /// How many replies in a row have been turned down, and what was wrong with the last.
    pub(super) strikes: Option<(u32, String)>,
    pub(super) overflow: Overflow,
    /// The model has not replied since.
    pub(super) has_just_compacted: bool,
    /// Since the last compaction.
    pub(super) summary_failed: bool,

    /// What has come since the model was last shown the conversation.
    pub(super) unseen_message: bool,
    pub(super) unseen_steer: bool,
    pub(super) unseen_result: bool,

    /// The latest time that the log has noted by itself.
    pub(super) at: Option<u64>,
    pub(super) proposal: Option<(Reply, SystemTime)>,
    pub(super) decisions: Arc<Vec<(Approval, Decision)>>,
    /// What is held for each task, by its call's id.
    pub(super) held: BTreeMap<String, Spent>,
    pub(super) batch: Option<Batch>,
    /// The calls that are running in the background, by id.
    pub(super) operations: BTreeMap<String, Call>,
    pub(super) finished_operations: BTreeSet<String>,
    /// How far each open call has got, by id.
    pub(super) marks: BTreeMap<String, Resumed>,
    /// Those that are open, by id, each with the call that waits for it.
    pub(super) approvals: BTreeMap<String, (Approval, Option<String>)>,
    pub(super) approvals_opened: u64,
    /// The tools that it has called, each with how many times.
    pub(super) called: Vec<(String, usize)>,
    calls_made: usize,
    calls_succeeded: usize,
    calls_unknown: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) enum Phase {
    #[default]
    Working,
    /// There is nothing to ask the model until an operation ends or a message comes.
    Waiting,
    Ending(Ending),
}

/// Whether the model has refused the conversation as too long, since its last reply.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Overflow {
    #[default]
    None,
    Reported,
    Shortened,
}

/// A call's result, and when it landed.
type Landed = (ToolResult, Option<u64>);

#[derive(Serialize, Deserialize)]
pub(super) struct Batch {
    calls: Vec<(Call, Option<Landed>)>,
    /// How many have no result yet.
    pub open: usize,
    /// One of them gave a final value that was turned down.
    is_corrected: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub step: u32,
    /// Its position in the reply and then, if it is nested, in each caller.
    pub path: Vec<usize>,
    /// How many times the turn had changed hands when it was made.
    pub handoffs: usize,
    pub at: SystemTime,
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub label: Option<String>,
}

impl Call {
    pub fn is_nested(&self) -> bool {
        self.path.len() > 1
    }

    /// The id of the call that made it.
    pub fn caller(&self) -> Option<&str> {
        self.id.rsplit_once(':').map(|(caller, _)| caller)
    }

    /// The id of the model's own call, under which it runs.
    pub fn root(&self) -> &str {
        root(&self.id)
    }

    pub fn report(&self, result: &ToolResult, at: Option<u64>) -> CallReport {
        let finished_at = at.filter(|_| !matches!(result, ToolResult::Pending));
        CallReport {
            finished_at,
            ..CallReport::finished(&self.id, &self.name, self.label.clone(), result)
        }
    }

    pub fn place(&self) -> String {
        self.path
            .iter()
            .fold(self.step.to_string(), |place, position| format!("{place}.{position}"))
    }
}

/// The same, for any call's id.
pub(super) fn root(id: &str) -> &str {
    id.split(':').next().unwrap_or(id)
}

impl Progress {
    pub(super) fn apply(&mut self, record: &Record) {
        if !matches!(
            record,
            Record::At(_) | Record::Thinking | Record::SummingUp { .. } | Record::Briefed { .. }
        ) {
            self.just_continued = matches!(record, Record::Continued { .. });
        }
        self.spent += record.spent().unwrap_or_default();
        match record {
            Record::Began { turn, at } => {
                let (id, began, last_message) = (turn.clone(), Some(*at), self.last_message);
                *self = Self { id, began, is_open: true, last_message, ..Self::default() };
            }
            Record::Message(input) => {
                (self.last_message, self.phase) = (input.number, Phase::Working);
                (self.has_message, self.unseen_message) = (true, true);
                self.has_blobs |= !input.files.is_empty();
                self.unseen_steer |= input.is_a_persons_steer();
            }
            Record::Refused { number, .. } => (self.last_message, self.has_blobs) = (*number, true),
            Record::Steered { .. } => self.steers += 1,
            Record::At(at) => self.at = Some(*at),
            Record::Proposed { reply, at } => self.proposal = Some((Reply::clone(reply), *at)),
            Record::Granted { call, slice } => drop(self.held.insert(call.clone(), *slice)),
            Record::Settled { call } => drop(self.held.remove(call)),
            Record::Thinking => {
                if self.unseen_message {
                    self.decisions = Arc::default();
                }
                (self.unseen_message, self.unseen_steer, self.unseen_result) =
                    (false, false, false);
            }
            Record::Replied(replied) => self.apply_reply(replied),
            Record::Corrected { why } => {
                self.strike(why);
                self.batch.iter_mut().for_each(|batch| batch.is_corrected = true);
            }
            Record::Overflowed => self.overflow = Overflow::Reported,
            Record::Compacted(_) => {
                (self.has_just_compacted, self.summary_failed) = (true, false);
                if self.overflow == Overflow::Reported {
                    self.overflow = Overflow::Shortened;
                }
            }
            Record::SummaryFailed { .. } => self.summary_failed = true,
            Record::Started { call, child } => {
                let mark = self.marks.entry(call.clone()).or_default();
                (mark.has_started, mark.child) = (true, child.clone());
            }
            Record::Returned { position, result } => self.apply_result(*position, result),
            Record::BatchFinished { .. } => {
                if self.batch.take().is_some_and(|batch| !batch.is_corrected) {
                    self.strikes = None;
                }
            }
            Record::OperationFinished { call, result, .. } => {
                self.operations.remove(&call.id);
                self.finished_operations.insert(call.id.clone());
                (self.unseen_result, self.phase) = (true, Phase::Working);
                self.count(&call.id, result);
            }
            Record::ApprovalOpened { approval, asker } => {
                self.approvals_opened += 1;
                self.approvals.insert(approval.id.clone(), (approval.clone(), asker.clone()));
                if let Some(call) = asker {
                    let mark = self.marks.entry(call.clone()).or_default();
                    (mark.was_gated, mark.is_with_client) = (true, approval.is_for_client());
                }
            }
            Record::ApprovalClosed { id, decision, .. } if is_client_request(id) => {
                let call = self.approvals.remove(id).and_then(|(_, asker)| asker);
                if let Some(mark) = call.and_then(|call| self.marks.get_mut(&call)) {
                    mark.clients_answer = Some(decision.clone());
                }
            }
            Record::ApprovalClosed { id, decision, withdrawn, .. } => {
                // What a program gains in the background says nothing of what the model does next.
                if let Some((approval, asker)) = self.approvals.remove(id)
                    && !withdrawn
                    && asker.is_none_or(|call| !self.operations.contains_key(root(&call)))
                {
                    Arc::make_mut(&mut self.decisions).push((approval, decision.clone()));
                }
            }
            Record::Found { tools } => {
                let new =
                    Vec::from_iter(tools.iter().filter(|tool| !self.found.contains(tool)).cloned());
                let excess = (self.found.len() + new.len()).saturating_sub(MAX_FOUND);
                self.found.extract_if(.., |old| !tools.contains(old)).take(excess).for_each(drop);
                self.found.extend(new);
            }
            Record::HandedOff { tool } => self.handoffs.push(tool.clone()),
            Record::Concluded(ending) => self.phase = Phase::Ending(ending.clone()),
            Record::Ended { .. } => self.is_open = false,
            Record::Imported(_)
            | Record::Event(_)
            | Record::Briefed { .. }
            | Record::Dispatched { .. }
            | Record::Rejected
            | Record::NestedStarted { .. }
            | Record::NestedFinished { .. }
            | Record::UnknownBelow { .. }
            | Record::Spent(_)
            | Record::SummingUp { .. }
            | Record::Continued { .. } => {}
        }
    }

    fn apply_reply(&mut self, replied: &Replied) {
        let Replied { step, at, reply, judgement, .. } = replied;
        self.reasoning = matches!(judgement, Judgement::Answer(_) | Judgement::Summary)
            .then(|| replied.reasoning())
            .flatten();
        (self.steps, self.model, self.proposal) = (*step, reply.model.clone(), None);
        (self.overflow, self.has_just_compacted) = (Overflow::None, false);
        self.cut_off = (reply.finish == Finish::Length).then_some(reply.usage);
        match judgement {
            Judgement::Calls { labels } => {
                let calls = reply.calls.iter().cloned().zip(labels.iter().cloned()).enumerate();
                let calls = calls.map(|(position, (call, label))| Call {
                    step: *step,
                    path: vec![position],
                    handoffs: self.handoffs.len(),
                    at: *at,
                    id: call.id,
                    name: call.name,
                    arguments: call.arguments,
                    label,
                });
                let calls = Vec::from_iter(calls.map(|call| (call, None)));
                self.calls_made += calls.len();
                for (call, _) in &calls {
                    match self.called.iter_mut().find(|(name, _)| *name == call.name) {
                        Some((_, times)) => *times += 1,
                        None => self.called.push((call.name.clone(), 1)),
                    }
                }
                self.batch = Some(Batch { open: calls.len(), calls, is_corrected: false });
            }
            Judgement::Answer(ending) => self.phase = Phase::Ending(ending.clone()),
            Judgement::Early => (self.phase, self.strikes) = (Phase::Waiting, None),
            Judgement::Unusable { why } => self.strike(why),
            Judgement::Summary
            | Judgement::NoSummary
            | Judgement::Outdated
            | Judgement::OverBudget
            | Judgement::CutShort => {}
        }
    }

    fn strike(&mut self, why: &str) {
        let before = self.strikes.take().map_or(0, |(count, _)| count);
        self.strikes = Some((before + 1, why.to_owned()));
    }

    fn apply_result(&mut self, position: usize, result: &ToolResult) {
        let Some(batch) = &mut self.batch else { return };
        let Some((call, slot @ None)) = batch.calls.get_mut(position) else { return };
        *slot = Some((result.clone(), self.at));
        batch.open -= 1;
        match (call.id.clone(), result) {
            (id, ToolResult::Pending) => drop(self.operations.insert(id, call.clone())),
            (id, _) => self.count(&id, result),
        }
    }

    fn count(&mut self, id: &str, result: &ToolResult) {
        self.marks.remove(id);
        // Those of its nested calls too, or one that was gated would hold off every roll-over.
        self.marks.extract_if(format!("{id}:")..format!("{id};"), |_, _| true).for_each(drop);
        self.has_blobs |= result.output().is_some_and(Output::is_preview);
        self.calls_succeeded += usize::from(CallStatus::of(result) == CallStatus::Succeeded);
        self.calls_unknown += usize::from(result.is_outcome_unknown());
    }

    pub(super) fn open_calls(&self) -> impl Iterator<Item = Call> {
        let calls = self.batch.iter().flat_map(|batch| &batch.calls);
        calls.filter(|(_, result)| result.is_none()).map(|(call, _)| call.clone())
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
        self.calls
            .iter()
            .filter_map(|(call, end)| end.as_ref().map(|(result, at)| call.report(result, *at)))
            .collect()
    }

    pub fn outputs(&self) -> impl Iterator<Item = (&Call, &Output)> {
        self.calls.iter().filter_map(|(call, end)| Some((call, end.as_ref()?.0.output()?)))
    }
}
