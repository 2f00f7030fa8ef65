//! Settings, from the environment or from `.env`.

use std::{fmt::Display, net::SocketAddr, path::PathBuf, str::FromStr};

use clap::{Parser, ValueEnum};
use outlast::{Error, Result, http::base_url, variable};

use crate::player::Choice;

pub struct Settings {
    /// For new chats.
    pub choice: Choice,
    pub address: SocketAddr,
    pub data: PathBuf,
    pub trace: PathBuf,
    pub durability: Durability,
    pub restate_endpoint: SocketAddr,
    pub restate_ingress: String,
    pub restate_admin: Option<String>,
}

#[derive(Clone, ValueEnum)]
pub enum Durability {
    /// This process, and a SQLite file
    Local,
    /// A Restate server
    Restate,
}

/// A chat in which you play tic-tac-toe against an agent. Its README lists the variables.
#[derive(Parser)]
struct Flags {
    /// Where turns are journaled [default: AGENT_SERVICE_DURABILITY, or local]
    #[arg(long)]
    durability: Option<Durability>,
}

impl Settings {
    pub fn load() -> Result<Self> {
        let flags = Flags::parse();
        load_dotenv().map_err(|error| error.context(".env"))?;
        let data: PathBuf = parsed("AGENT_SERVICE_DATA_DIR", ".agent-service")?;
        let durability = || read("AGENT_SERVICE_DURABILITY", "local", Durability::from_name);
        Ok(Self {
            choice: Choice {
                model: parsed("OPENROUTER_MODEL", "anthropic/claude-sonnet-4.6")?,
                model_variant: Some(parsed("OPENROUTER_MODEL_VARIANT", "high")?),
            },
            address: parsed("AGENT_SERVICE_ADDR", "127.0.0.1:3000")?,
            trace: variable("AGENT_SERVICE_TRACE").map_or(data.join("trace.jsonl"), PathBuf::from),
            data,
            durability: flags.durability.map_or_else(durability, Ok)?,
            restate_endpoint: parsed("AGENT_SERVICE_RESTATE_ADDR", "127.0.0.1:9080")?,
            restate_ingress: read("RESTATE_INGRESS_URL", "http://127.0.0.1:8080", base_url)?.into(),
            restate_admin: variable("RESTATE_ADMIN_URL"),
        })
    }
}

impl Durability {
    fn from_name(name: &str) -> Result<Self, &'static str> {
        ValueEnum::from_str(name, true).map_err(|_| "write `local` or `restate`")
    }
}

fn parsed<T: FromStr<Err: Display>>(name: &str, default: &str) -> Result<T> {
    read(name, default, str::parse)
}

fn read<T, E: Display>(name: &str, default: &str, parse: fn(&str) -> Result<T, E>) -> Result<T> {
    let value = parse(variable(name).as_deref().unwrap_or(default));
    value.map_err(|why| Error::bad_request(format!("{name}: {why} (the default is {default})")))
}

fn load_dotenv() -> Result<()> {
    match dotenvy::from_path(".env") {
        // Its own message quotes the line, which may hold the key.
        Err(dotenvy::Error::LineParse(..)) => {
            Err(Error::bad_request("write each line as NAME=\"value\""))
        }
        Err(error) if !error.not_found() => Err(error.into()),
        _ => Ok(()),
    }
}
