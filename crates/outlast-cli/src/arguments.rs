//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use outlast::Result;
use outlast_service::Settings;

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
    /// Send a message to the running service, and print the answer
    Ask {
        /// Whose conversation it joins
        #[arg(long, value_name = "ID", default_value = "demo")]
        agent: String,
        /// What to say
        #[arg(required = true)]
        message: Vec<String>,
    },
    /// Check the settings, the models, the MCP servers and the sandbox, and say what to fix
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
    model: Option<String>,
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
