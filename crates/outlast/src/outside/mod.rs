//! Outside agents: Hermes, or any other command, as one durable step.
//!
//! ```
//! use outlast::{Context, Result, outside::{Hermes, OutsideAgent}};
//!
//! async fn research(ctx: Context, hermes: OutsideAgent, topic: String) -> Result<String> {
//!     let notes = hermes.run(&ctx, "gather", format!("Gather notes on {topic}.")).await?;
//!     Ok(hermes.run(&ctx, "write", format!("Write this up: {}", notes.text)).await?.text)
//! }
//!
//! let hermes = OutsideAgent::hermes(Hermes { toolsets: vec!["web".into()], ..Hermes::default() })?;
//! # Ok::<(), outlast::Error>(())
//! ```
//!
//! A run's answer is recorded, and nothing inside it is. So a run that a crash cuts off cannot be
//! resumed, and by default is not repeated: its outcome is unknown. Split long work into stages.
//!
//! The program is not confined. It can do whatever this process's user can.

mod command;
mod hermes;
mod outcome;
mod process;
mod settings;

use std::{future::pending, path::PathBuf, sync::Arc, time::Duration};

use outlast_engine::{Context, Error, Result};

use self::{command::Command, process::Surroundings};
pub use self::{
    hermes::Hermes,
    outcome::{Answer, Failure, FailureKind},
    settings::{AgentType, Settings},
};
use crate::{Agent, CallContext, Ending, Tool, ToolError, delegation::Task, tool::take_claim};

/// The longest prompt that a program can be given. Linux allows an argument 128 KiB.
pub const MAX_PROMPT_BYTES: usize = 130_000;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(30);
/// Restate is told to let a step run for 12 hours.
const MAX_TIMEOUT: Duration = Duration::from_hours(10);
/// A claim outlasts its step, in case a replica that was given up for dead is still at it.
const KEEP_CLAIMS: Duration = Duration::from_hours(1);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// Something that takes a prompt and answers it: Hermes, a command, or an [`Agent`]. Cloning is cheap.
#[derive(Clone)]
#[must_use]
pub struct OutsideAgent {
    worker: Worker,
    surroundings: Surroundings,
    attempts: u32,
}

#[derive(Clone)]
enum Worker {
    Program(Program),
    Own(Agent),
}

#[derive(Clone)]
enum Program {
    Hermes(Arc<Hermes>),
    Command(Arc<Command>),
}

impl OutsideAgent {
    /// Nous Research's Hermes, by its command line.
    pub fn hermes(hermes: Hermes) -> Result<Self> {
        hermes.check()?;
        Ok(Self::of(Worker::Program(Program::Hermes(hermes.into()))))
    }

    /// A program and its arguments. What it prints is its answer, if it exits with 0.
    ///
    /// The prompt takes the place of an argument `{prompt}`, or the value of `--flag={prompt}`.
    /// With neither, it is added as the last argument. No shell reads it.
    pub fn command(words: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let command = Command::new(words.into_iter().map(Into::into).collect())?;
        Ok(Self::of(Worker::Program(Program::Command(command.into()))))
    }

    /// An agent of ours. Each of its steps is recorded, so it carries on after a crash.
    pub fn outlast(agent: Agent) -> Self {
        Self::of(Worker::Own(agent))
    }

    fn of(worker: Worker) -> Self {
        let surroundings =
            Surroundings { directory: None, variables: Vec::new(), timeout: DEFAULT_TIMEOUT };
        Self { worker, surroundings, attempts: 1 }
    }

    /// How long each attempt gets: by default 30 minutes, and at most 10 hours.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.surroundings.timeout = timeout.min(MAX_TIMEOUT);
        self
    }

    /// The most times that one run starts the agent, counting those that a crash cuts off. The
    /// default is 1. Raise it only if doing the work twice does no harm.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Where a program runs. By default each attempt has an empty directory, which is then deleted.
    pub fn directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.surroundings.directory = Some(directory.into());
        self
    }

    /// Gives a program one of this process's variables, such as a key. It must be set. If the
    /// program prints the value, that is left out of what is recorded.
    pub fn pass_variable(mut self, name: impl Into<String>) -> Self {
        self.surroundings.variables.push(name.into());
        self
    }

    /// Has the agent answer `prompt`, in a step called `name`.
    ///
    /// A timeout, a cancellation and the death of this process each end the program's whole
    /// process group.
    pub async fn run(
        &self,
        ctx: &Context,
        name: &str,
        prompt: impl Into<String>,
    ) -> Result<Answer, Failure> {
        let prompt: Arc<str> = prompt.into().into();
        let (mut spent, mut pause, mut attempt) = (Default::default(), FIRST_PAUSE, 1);
        loop {
            let tried = match &self.worker {
                Worker::Program(program) => self.run_program(ctx, name, program, &prompt).await,
                Worker::Own(agent) => self.run_own(ctx, agent, &prompt).await,
            };
            spent += tried.as_ref().map_or_else(|failure| failure.usage, |answer| answer.usage);
            match tried {
                Ok(answer) => return Ok(Answer { usage: spent, ..answer }),
                Err(failure) if attempt < self.attempts && failure.kind.may_pass() => {}
                Err(failure) => return Err(failure.after(spent)),
            }
            ctx.sleep(pause).await.map_err(|error| Failure::of(&error).after(spent))?;
            (pause, attempt) = (LONGEST_PAUSE.min(pause * 4), attempt + 1);
        }
    }

    async fn run_program(
        &self,
        ctx: &Context,
        name: &str,
        program: &Program,
        prompt: &Arc<str>,
    ) -> Result<Answer, Failure> {
        let owner = format!("{}:outside-{:x}", ctx.invocation_id(), ctx.random::<u64>());
        let claim = (ctx.side_store(&owner), "claim".to_owned());
        let (program, surroundings) = (program.clone(), self.surroundings.clone());
        let prompt = prompt.clone();
        let once = async move {
            take_claim(&claim).await.map_err(|_| Failure::cut_off())?;
            let (prompt, launch) = (as_argument(&prompt)?, surroundings.prepare()?);
            match program {
                Program::Hermes(hermes) => hermes.run(&prompt, launch).await,
                Program::Command(command) => command.run(&prompt, launch).await,
            }
        };
        let recorded = ctx.step(name, async { Ok(once.await) }).await;
        ctx.clear_side_store_after(KEEP_CLAIMS, owner);
        recorded.map_err(|error| Failure::of(&error))?
    }

    async fn run_own(&self, ctx: &Context, agent: &Agent, prompt: &str) -> Result<Answer, Failure> {
        let timeout = self.surroundings.timeout;
        let out_of_time = async {
            match ctx.sleep(timeout).await {
                Ok(()) => "it has run out of time".to_owned(),
                // The run sees a cancellation for itself.
                Err(_) => pending().await,
            }
        };
        let run = agent.run(ctx, prompt).interrupted_by(out_of_time);
        let outcome = run.await.map_err(|error| Failure::of(&error))?;
        let usage = outcome.usage;
        let text = match outcome.ending {
            Ending::Interrupted { .. } => Err(Failure::timed_out(agent.model_name(), timeout)),
            _ => outcome.into_text().map_err(|error| Failure::of(&error)),
        };
        Ok(Answer { text: text.map_err(|it| it.after(usage))?, session: None, usage })
    }
}

fn as_argument(prompt: &str) -> Result<String, Failure> {
    // A NUL would end the argument.
    let argument = prompt.replace('\0', "\u{fffd}");
    let why = match argument.len() {
        _ if argument.trim().is_empty() => "the prompt is empty".to_owned(),
        ..=MAX_PROMPT_BYTES => return Ok(argument),
        bytes => format!("the prompt has {bytes} bytes, and a program takes {MAX_PROMPT_BYTES}"),
    };
    Err(Failure::new(FailureKind::NotStarted, why))
}

impl Tool {
    /// An [outside agent](crate::outside) as a tool. It takes `{task}`, and its answer is the
    /// result. What it reports of its usage comes out of the turn's budget.
    pub fn outside(
        name: impl Into<String>,
        description: impl Into<String>,
        agent: OutsideAgent,
    ) -> Self {
        let name = name.into();
        if let Worker::Own(own) = agent.worker {
            // As a sub-agent, it shares the turn's budget and its approvals show at the top.
            return Self::agent(name, description, own).timeout(agent.surroundings.timeout);
        }
        let step: Arc<str> = format!("tool {name}").into();
        Self::durable(name, description, move |cx: CallContext, Task { task }| {
            let (agent, step) = (agent.clone(), step.clone());
            async move {
                let ran = agent.run(&cx, &step, task).await;
                cx.charge(ran.as_ref().map_or_else(|failure| failure.usage, |answer| answer.usage));
                match ran {
                    Ok(answer) => Ok(answer.text),
                    // It may have done part of the work, and the model must not assume otherwise.
                    Err(Failure {
                        kind: FailureKind::TimedOut | FailureKind::OutcomeUnknown,
                        message,
                        ..
                    }) => Err(ToolError::outcome_unknown(message)),
                    Err(failure) => Err(Error::from(failure).into()),
                }
            }
        })
    }
}
