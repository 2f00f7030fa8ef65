//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use outlast::Result;
use outlast_service::Settings;

use crate::{erase, exit::Exit, export, fork, import, new};

/// AI agents that survive crashes, deploys and week-long waits.
#[derive(Parser)]
#[command(name = "outlast", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the agent service (the default)
    Serve,
    /// Talk to an agent, and watch it work
    Chat(Agent),
    /// Send one message, and print the answer
    #[command(after_help = Exit::HELP)]
    Ask(Ask),
    /// List the agents, and what each is doing
    Agents(Format),
    /// Print an agent's conversation
    History {
        #[command(flatten)]
        agent: Agent,
        /// The number of the first entry
        #[arg(long, value_name = "N", default_value_t = 1)]
        from: u64,
        #[command(flatten)]
        format: Format,
    },
    /// List what waits for a person
    Approvals {
        /// Only this agent's, and its sub-agents'
        #[arg(long, value_name = "ID")]
        agent: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Say yes to an approval
    Approve(Decide),
    /// Say no to an approval
    Reject(Decide),
    /// Make a new agent from an earlier point of another
    Fork(fork::Arguments),
    /// Write agents to a file that `import` loads, or as a transcript
    Export(export::Arguments),
    /// Load the agents in an export file
    Import(import::Arguments),
    /// Stop an agent, and remove it and its sub-agents for good
    Erase(erase::Arguments),
    /// Start, stop and look at the tasks that outlast.toml sets up
    Task {
        #[command(subcommand)]
        action: Option<TaskAction>,
        /// Print JSON
        #[arg(long, global = true)]
        json: bool,
    },
    /// Check the settings, the models, the MCP servers, the tasks and the sandbox, and say what to fix
    Doctor,
    /// List the invocations that have not finished, or act on one
    Invocations {
        #[command(subcommand)]
        action: Option<Action>,
    },
    /// Copy the embedded engine's data, even while it runs
    Backup {
        /// A new directory, which `serve --data` can then use
        to: PathBuf,
    },
    /// Write a small Rust project: an agent, a tool and a test
    New(new::Arguments),
}

#[derive(Args)]
pub(crate) struct Agent {
    /// Whose conversation it is
    #[arg(long = "agent", value_name = "ID", default_value = "demo")]
    pub id: String,
}

#[derive(Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Ask {
    #[command(flatten)]
    pub agent: Agent,
    /// An image or a PDF to send along; may be repeated
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// At an approval, wait for someone to decide it
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub format: Format,
    /// What to say [default: stdin, which a last `-` also adds]
    pub message: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Decide {
    /// As `outlast approvals` shows it
    pub id: String,
    /// Its owner, or an agent above that [default: look it up]
    #[arg(long, value_name = "ID")]
    pub agent: Option<String>,
    /// What to tell the model, or to keep with the task
    #[arg(long)]
    pub reason: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub(crate) enum TaskAction {
    /// List them (the default)
    List,
    /// Check one, and begin its schedule
    Start { name: String },
    /// End its schedule; runs that have begun go on
    Stop { name: String },
    /// Show its schedule, its latest runs and what waits for approval
    Status { name: String },
    /// Run it once, now
    #[command(after_help = TaskAction::EXIT_CODES)]
    Run {
        name: String,
        /// For research or a pipeline [default: the one that is set up]
        topic: Vec<String>,
        /// Wait for its end, and print its result
        #[arg(long)]
        wait: bool,
    },
    /// Wait for the end of a run, and print its result
    #[command(after_help = TaskAction::EXIT_CODES)]
    Result(OneRun),
    /// Carry on a run that failed or was cancelled
    Resume {
        #[command(flatten)]
        which: OneRun,
        /// Wait for its end, and print its result
        #[arg(long)]
        wait: bool,
    },
    /// Stop one run, or all that are under way
    #[command(mut_arg("run", |run| run.help("Its number [default: all]")))]
    Cancel(OneRun),
    /// List a prospect task's leads
    Leads { name: String },
    /// Show the leads that a CSV file gives, with no server
    Candidates { file: PathBuf },
}

impl TaskAction {
    const EXIT_CODES: &str = "Exit codes: 0 completed or published, 1 error, 2 wrong usage, \
        3 rejected or expired, 4 cancelled, 5 failed.";
}

#[derive(Args)]
pub(crate) struct OneRun {
    pub name: String,
    /// Its number [default: the latest]
    pub run: Option<u64>,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// List them, oldest first (the default)
    List {
        /// How many at most
        #[arg(long, default_value_t = Action::LIMIT)]
        limit: u32,
    },
    /// Ask one to stop and clean up
    Cancel { id: String },
    /// End one at once, with no cleaning up
    Kill { id: String },
    /// Run a parked one again
    Resume { id: String },
}

impl Action {
    pub const LIMIT: u32 = 1_000;
}

/// These say where the service is, both to `serve` and to the commands that talk to it.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub(crate) struct Flags {
    /// The settings file [default: outlast.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// provider:model, or demo
    #[arg(long, global = true)]
    pub model: Option<String>,
    /// The data directory [default: .outlast]
    #[arg(long, global = true, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where /api is served [default: 127.0.0.1:3000]
    #[arg(long, global = true, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where the embedded engine answers Restate's routes [default: 127.0.0.1:8080]
    #[arg(long, global = true, value_name = "ADDR", conflicts_with = "restate")]
    ingress: Option<SocketAddr>,
    /// Use the Restate with this ingress, not the embedded engine
    #[arg(long, global = true, value_name = "URL")]
    restate: Option<String>,
    /// Restate's admin API, with which `serve` registers itself
    #[arg(long, global = true, value_name = "URL")]
    restate_admin: Option<String>,
    /// Where to listen for Restate [default: 127.0.0.1:9080]
    #[arg(long, global = true, value_name = "ADDR")]
    endpoint: Option<SocketAddr>,
    /// The URL at which Restate reaches the endpoint, if it is another
    #[arg(long, global = true, value_name = "URL")]
    advertise: Option<String>,
}

impl Flags {
    pub fn settings(self) -> Result<Settings> {
        let Self {
            config,
            model,
            data,
            listen,
            ingress,
            restate,
            restate_admin,
            endpoint,
            advertise,
        } = self;
        let flags = Settings {
            model,
            data,
            listen,
            ingress,
            restate,
            restate_admin,
            endpoint,
            advertise,
            ..Settings::default()
        };
        flags.complete(config.as_deref())
    }
}
