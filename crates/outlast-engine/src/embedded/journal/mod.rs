//! An attempt's side of its journal: replaying what is there, and passing what is new to the writer.

mod rows;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    mem,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::{Sleep, sleep},
};

pub(super) use self::rows::{Completion, Source, Start};
use super::{
    commands::describe, ids::Id, invocations::Record, store::Store, transaction::Transaction,
};
use crate::{
    Error, Status,
    journal::{Command, Ending, Handle, Journal, Next, Outcome, Ticket},
};

/// How long an attempt with nothing to do stays in memory. One with a longer journal stays
/// longer, since it costs more to replay.
const IDLE: Duration = Duration::from_millis(250);
const IDLE_PER_ENTRY: Duration = Duration::from_millis(1);

/// Signals are not commands, so waiting for a new one does not renumber those.
const FIRST_SIGNAL_HANDLE: Handle = 1 << 31;

/// The `n`th command has the handle `2n` for its result, and this one for its callee's id.
pub(super) fn accepted_handle(result: Handle) -> Handle {
    result + 1
}

pub(super) struct SqliteJournal {
    store: Store,
    id: Id,
    /// The recorded commands that the handler has yet to issue again.
    to_replay: VecDeque<String>,

    /// Completions in journal order: the recorded ones, then those that come meanwhile.
    backlog: VecDeque<Completion>,
    incoming: UnboundedReceiver<Completion>,
    /// Completions that were reached before they were awaited.
    early: BTreeMap<Handle, Outcome>,
    signals: HashMap<String, Handle>,
    commands: u32,
    awakeables: u32,
    steps_to_run: VecDeque<Handle>,
    steps_running: usize,
    unwritten: Vec<Entry>,
    /// The length of the journal, as far as this attempt knows it.
    entries: usize,
    idle: Idle,
}

enum Entry {
    Command { handle: Handle, description: String, command: Command },
    StepResult(Handle, Outcome),
}

enum Idle {
    Busy,
    Waiting(Pin<Box<Sleep>>),
    AskedToLeave,
}

impl SqliteJournal {
    pub fn new(store: Store, start: Start) -> (Self, UnboundedSender<Completion>) {
        let (deliver, incoming) = mpsc::unbounded_channel();
        let journal = Self {
            store,
            id: start.id,
            entries: 1 + start.commands.len() + start.completions.len(),

            to_replay: start.commands,
            backlog: start.completions,
            incoming,
            early: BTreeMap::new(),
            signals: HashMap::new(),
            commands: 0,
            awakeables: 0,
            steps_to_run: VecDeque::new(),
            steps_running: 0,
            unwritten: Vec::new(),
            idle: Idle::Busy,
        };
        (journal, deliver)
    }

    fn handle_of(&mut self, source: Source) -> Handle {
        let next = FIRST_SIGNAL_HANDLE + self.signals.len() as Handle;
        match source {
            Source::Command(handle) => handle,
            Source::Signal(name) => *self.signals.entry(name).or_insert(next),
        }
    }

    fn append(&mut self, command: Command) -> Result<Handle, Ending> {
        let description = describe(&command);
        let handle = 2 * (self.commands + 1);
        match self.to_replay.front() {
            Some(recorded) if *recorded != description => {
                return Err(self.mismatch(&format!("issued `{description}`")));
            }
            Some(_) => drop(self.to_replay.pop_front()),
            None => {
                self.entries += 1;
                self.unwritten.push(Entry::Command { handle, description, command });
            }
        }
        self.commands += 1;
        Ok(handle)
    }

    fn mismatch(&self, instead: &str) -> Ending {
        let (position, recorded) =
            (self.commands + 1, self.to_replay.front().map_or("", String::as_str));
        Ending::Finished(Err(Error::journal_mismatch(format!(
            "the code does not match the journal at position {position}: the journal has `{recorded}`, \
             but the handler {instead}"
        ))))
    }

    /// The next completion in journal order that is awaited.
    fn take_completion(
        &mut self,
        cx: &mut Context<'_>,
        awaited: &BTreeSet<Handle>,
    ) -> Result<Option<Next>, Ending> {
        let early = match self.early.len() < awaited.len() {
            true => self.early.keys().find(|handle| awaited.contains(handle)),
            false => awaited.iter().find(|handle| self.early.contains_key(handle)),
        };
        if let Some((handle, outcome)) =
            early.copied().and_then(|handle| self.early.remove_entry(&handle))
        {
            return Ok(Some(Next::Completed(handle, outcome)));
        }
        loop {
            let completion = match self.backlog.pop_front() {
                Some(recorded) => recorded,
                None if !self.to_replay.is_empty() => {
                    return Err(self.mismatch("waits for something else"));
                }
                None => match self.incoming.poll_recv(cx) {
                    Poll::Ready(Some(new)) => {
                        (self.entries, self.idle) = (self.entries + 1, Idle::Busy);
                        new
                    }
                    Poll::Ready(None) => return Err(Ending::Detached),
                    Poll::Pending => return Ok(None),
                },
            };
            let handle = self.handle_of(completion.source);
            if awaited.contains(&handle) {
                return Ok(Some(Next::Completed(handle, completion.outcome)));
            }
            self.early.entry(handle).or_insert(completion.outcome);
        }
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>) {
        if let Idle::Busy = self.idle {
            self.idle = Idle::Waiting(Box::pin(sleep(IDLE + IDLE_PER_ENTRY * self.entries as u32)));
        }
        if let Idle::Waiting(timer) = &mut self.idle
            && timer.poll_unpin(cx).is_ready()
        {
            self.idle = Idle::AskedToLeave;
            let seen = self.entries;
            self.write(move |transaction, me| transaction.suspend(me, seen));
        }
    }

    /// Writes the new entries and then does `last`, unless the invocation was killed meanwhile.
    fn write(
        &mut self,
        last: impl Fn(&mut Transaction<'_>, &Record) -> rusqlite::Result<()> + Send + 'static,
    ) {
        let (number, entries) = (self.id.number, mem::take(&mut self.unwritten));
        self.store.write(move |transaction| {
            let Some(me) = transaction.record(number)?.filter(|me| me.status == Status::Running)
            else {
                return Ok(());
            };
            for entry in &entries {
                match entry {
                    Entry::Command { handle, description, command } => {
                        transaction.append_command(number, description)?;
                        transaction.apply(&me, *handle, command)?;
                    }
                    Entry::StepResult(handle, outcome) => {
                        let completion = Completion {
                            source: Source::Command(*handle),
                            outcome: outcome.clone(),
                        };
                        transaction.append_completion(number, completion)?;
                    }
                }
            }
            last(transaction, &me)
        });
    }
}

impl Journal for SqliteJournal {
    fn issue(&mut self, command: Command) -> Result<Ticket, Ending> {
        Ok(match command {
            Command::AwaitSignal { name } => Ticket::result(self.handle_of(Source::signal(&name))),
            Command::Awakeable => {
                self.awakeables += 1;
                let handle = self.handle_of(Source::awakeable(self.awakeables));
                Ticket {
                    awakeable_id: Some(self.id.awakeable(self.awakeables)),
                    ..Ticket::result(handle)
                }
            }
            Command::Step { .. } => {
                let handle = self.append(command)?;
                self.steps_to_run.push_back(handle);
                Ticket::result(handle)
            }
            Command::Call(_) => {
                let handle = self.append(command)?;
                Ticket { accepted: Some(accepted_handle(handle)), ..Ticket::result(handle) }
            }
            Command::Send { .. } => Ticket {
                accepted: Some(accepted_handle(self.append(command)?)),
                ..Ticket::default()
            },
            _ if command.has_result() => Ticket::result(self.append(command)?),
            _ => self.append(command).map(|_| Ticket::default())?,
        })
    }

    fn record(&mut self, step: Handle, outcome: Outcome) {
        self.steps_running -= 1;
        self.unwritten.push(Entry::StepResult(step, outcome));
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        awaited: &BTreeSet<Handle>,
    ) -> Poll<Result<Next, Ending>> {
        // Starting a step changes nothing, so its entry can wait and share a commit with its result.
        if self
            .unwritten
            .iter()
            .rev()
            .any(|entry| !matches!(entry, Entry::Command { command: Command::Step { .. }, .. }))
        {
            self.write(|_, _| Ok(()));
        }
        if let Some(completed) = self.take_completion(cx, awaited)? {
            return Poll::Ready(Ok(completed));
        }
        // A step that is still awaited when the journal has no more to give was never recorded.
        while let Some(step) = self.steps_to_run.pop_front() {
            if awaited.contains(&step) {
                self.steps_running += 1;
                return Poll::Ready(Ok(Next::RunStep(step)));
            }
        }
        if self.steps_running == 0 {
            self.poll_idle(cx);
        }
        Poll::Pending
    }

    fn close(mut self: Box<Self>, ending: Ending) {
        let ending = match ending {
            Ending::Finished(outcome) if !self.to_replay.is_empty() => match outcome {
                Err(error) if error.is_journal_mismatch() => Ending::Finished(Err(error)),
                Err(error) => self.mismatch(&format!("failed: {error}")),
                Ok(_) => self.mismatch("returned"),
            },
            ending => ending,
        };
        match ending {
            Ending::Finished(outcome) => {
                self.write(move |transaction, me| transaction.finish(me, outcome.clone()))
            }
            Ending::Parked(reason) => {
                self.write(move |transaction, me| transaction.park(me, &reason))
            }
            Ending::ShuttingDown => self.write(|_, _| Ok(())),
            Ending::Detached => {}
        }
    }
}
