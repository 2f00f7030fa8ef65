//! A plan fans out to two to four workers, each an invocation of its own. An `after_run` hook sends
//! back any finding that cites a document which its worker has not read.
//!
//! ```sh
//! cargo run --example lesson -- 08
//! curl localhost:8080/ResearchReport/generate --json '"Should we open a second bakery?"'
//! ```

use outlast::{
    Agent, App, Candidate, Context, Engine, Handler, Output, Result, ToolContext, ToolError,
    TurnContext, Verdict, join, model::FromEnv,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const GENERATE: Handler<String, String> = Handler::new("ResearchReport", "generate");
const RESEARCH: Handler<String, Finding> = Handler::new("ResearchWorker", "research");

const DOCUMENTS: [(&str, &str); 3] = [
    ("sales", "Sales grew 18% last year. We sell out by noon on most days."),
    ("rents", "A shop by the station costs 2,400 a month, and one in the old town 3,900."),
    ("staff", "Two of our five bakers would like to run a shop."),
];

fn document(name: &str) -> Option<&'static str> {
    DOCUMENTS.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    name: String,
}

async fn read(_: ToolContext, Read { name }: Read) -> Result<&'static str, ToolError> {
    document(&name).ok_or_else(|| ToolError::new("not_found", "There is no such document."))
}

#[derive(Deserialize, JsonSchema)]
struct Plan {
    #[schemars(length(min = 2, max = 4))]
    questions: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Finding {
    answer: String,
    /// The names of the documents that it rests on.
    citations: Vec<String>,
}

async fn check_citations(cx: TurnContext, candidate: Candidate) -> Result<Verdict<Output>> {
    let Some(finding) = candidate.value::<Finding>()? else { return Ok(Verdict::Allow) };
    let read = cx.results_of("read");
    let was_read = |name: &str| document(name).is_some_and(|text| read.contains(&text));
    Ok(match finding.citations.iter().find(|name| !was_read(name)) {
        Some(name) => Verdict::reject(format!("You cite `{name}`, and have not read it.")),
        None => Verdict::Allow,
    })
}

#[derive(Clone)]
struct Team {
    planner: Agent,
    worker: Agent,
    writer: Agent,
}

async fn generate(ctx: Context, team: Team, topic: String) -> Result<String> {
    let plan: Plan = team.planner.run(&ctx, &topic).value().await?;
    let findings = join(plan.questions.iter().map(|question| ctx.call(RESEARCH, question))).await;
    let findings: Vec<Finding> = findings.into_iter().collect::<Result<_>>()?;
    let brief = format!("{topic}\n\nFindings: {}", serde_json::to_string(&findings)?);
    team.writer.run(&ctx, brief).text().await
}

async fn research(ctx: Context, team: Team, question: String) -> Result<Finding> {
    team.worker.run(&ctx, question).value().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = |instructions| Agent::builder(FromEnv).instructions(instructions);
    let names = DOCUMENTS.map(|(name, _)| name).join(", ");
    let team = Team {
        planner: agent("Split the topic into questions that can be researched apart.").build()?,
        worker: agent("Answer from the documents.")
            .tool("read", format!("Reads one of these documents: {names}."), read)
            .after_run(check_citations)
            .build()?,
        writer: agent("Write a short report from the findings. Keep their citations.").build()?,
    };
    let app = App::new(team).bind(GENERATE, generate).bind(RESEARCH, research);
    app.serve(Engine::from_env()?).await
}
