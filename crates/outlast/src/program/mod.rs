//! Programs: the model writes JavaScript that calls tools, and only its result enters the context.
//!
//! A program is a durable tool. The engine runs inside steps, each of which hands it some results
//! and records the calls that it makes next. So a replay runs no JavaScript, and a waiting program
//! needs no process. When a step finds the engine gone, it starts another and hands it all the
//! earlier results, in their order.

mod engine;
mod machine;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::machine::Machine;
use crate::{
    AgentBuilder, CallContext, Output, Problem, Tool, ToolError,
    schema::Schema,
    tool::{Body, clip, parse},
};

const NAME: &str = "executeProgram";
const MAX_CALLS: usize = 128;
const MAX_CHARS: usize = 64_000;

const DESCRIPTION: &str = "Runs a JavaScript program that calls your other tools. Only what it returns \
    reaches you, so use it to loop, filter, or combine many calls. `source` is one async function, such as \
    `async (tools) => { const a = await tools.lookup({ id: 1 }); return a.total; }`. Each tool takes one \
    object. It resolves to its JSON value or its text, or rejects with an Error that has a `code`. Calls \
    overlap under Promise.all and Promise.race; whatever is not awaited is stopped when the program \
    returns. Integers beyond 2^53 are BigInts. There is no network, file, console, timer, Date or \
    Math.random. It may make 128 calls, and return 64,000 characters of plain JSON.";

impl AgentBuilder {
    /// Adds the tool `executeProgram`, with which the model runs JavaScript that calls its other
    /// tools. Those calls pass the same hooks, approvals and budget as its own.
    ///
    /// ```
    /// # let agent = outlast::Agent::builder("ollama:qwen3");
    /// let agent = agent.programs().build()?;
    /// # Ok::<(), outlast::Error>(())
    /// ```
    pub fn programs(mut self) -> Self {
        self.definition.program_tool = Some(Arc::new(tool()));
        self
    }

    /// Like [`programs`](Self::programs), but they are the model's only way to call tools, handoffs apart.
    pub fn code_mode(mut self) -> Self {
        self.definition.is_in_code_mode = true;
        self.programs()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Program {
    /// An async function of one argument, `tools`.
    #[schemars(length(min = 1, max = MAX_CHARS))]
    source: String,
}

/// A call's result, on its way into the program.
struct Settled {
    /// Calls are numbered from 0, in the order in which they are made.
    call: usize,
    json: Result<String, Problem>,
}

/// What a program does with the results that it has been handed.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Advance {
    /// The name and arguments of each new call.
    calls: Vec<(String, String)>,
    /// The JSON that it has returned, or why it has failed.
    end: Option<Result<String, String>>,
}

fn tool() -> Tool {
    let code = |cx, arguments: &str| {
        let program = parse::<Program>(arguments);
        async move { run(cx, program?.source).await }.boxed()
    };
    let mut tool =
        Tool::declare(NAME, DESCRIPTION, Schema::of::<Program>(), Body::Durable(Arc::new(code)));
    (tool.traits.yields, tool.traits.runs_code) = (true, true);
    tool.label("Running a program")
}

async fn run(cx: CallContext, source: String) -> Result<Output, ToolError> {
    let (mut machine, mut results) = (Machine::new(source), Vec::new());
    let mut running = FuturesUnordered::new();
    // The name of each call so far, and what has become of it.
    let mut made = Vec::<(String, &str)>::new();
    let end = loop {
        let Advance { calls, end } = machine.advance(&cx, std::mem::take(&mut results)).await?;
        if made.len() + calls.len() > MAX_CALLS {
            break Err(format!("It would have made more than {MAX_CALLS} calls."));
        }
        for (name, arguments) in calls {
            running.push(call(&cx, made.len(), &name, arguments));
            made.push((name, "stopped, and may have taken effect"));
        }
        match end {
            Some(end) => break end,
            None if running.is_empty() => {
                break Err("It waits for something that can never happen.".into());
            }
            None => results.extend(running.next().await),
        }
        while let Some(Some(settled)) = running.next().now_or_never() {
            results.push(settled);
        }
        // Being stopped is not something that a program can catch.
        if cx.running().stop.is_requested() {
            return Err(outlast_engine::Error::cancelled().into());
        }
        for Settled { call, json } in &results {
            made[*call].1 = match json {
                Ok(_) => "succeeded",
                Err(problem) if problem.is_outcome_unknown() => "outcome unknown",
                Err(problem) if problem.code == "denied" => "denied",
                Err(_) => "failed",
            };
        }
    };
    match end {
        Ok(json) if json.chars().count() <= MAX_CHARS => Output::from_json(json),
        Ok(_) => Err(failure(format!("It returned more than {MAX_CHARS} characters."), &made)),
        Err(why) => Err(failure(why, &made)),
    }
}

/// The call starts at once, so calls start in the order in which they are made.
fn call(
    cx: &CallContext,
    number: usize,
    name: &str,
    arguments: String,
) -> impl Future<Output = Settled> + use<> {
    let started = (name != NAME).then(|| cx.start_call(name, arguments));
    async move {
        let output = match started {
            Some(call) => call.await,
            None => Err(ToolError::new("unknown_tool", "A program cannot run another.")),
        };
        Settled {
            call: number,
            json: output.map(|it| it.to_json().into_owned()).map_err(|it| it.problem),
        }
    }
}

/// The model must know what has happened already, or it would simply run it all again.
fn failure(why: String, made: &[(String, &str)]) -> ToolError {
    let mut message = clip(why, 2_000);
    if !made.is_empty() {
        let calls = made
            .chunk_by(|a, b| a == b)
            .map(|same| format!("{} x {:.64} ({})", same.len(), same[0].0, same[0].1));
        message +=
            &format!("\nCalls that it had made, in order: {}.", Vec::from_iter(calls).join(", "));
    }
    ToolError::new("program_error", message)
}
