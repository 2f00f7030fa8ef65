//! Research in stages. Each sees the topic and what the stages before it gave.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use outlast::{Error, Result, session::text};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    AT_ONCE,
    destination::Message,
    runs::{Done, Job},
    settings::MAX_TEXT_BYTES,
    start_of,
    worker::{alone, shortened},
};

const MAX_STAGES: usize = 20;
const MAX_LINES: usize = 20;
const MAX_HEADING_BYTES: usize = 200;
const MAX_PART_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Stage {
    name: String,
    prompt: String,
    /// It runs once for each line that the stage before it gave.
    #[serde(default)]
    each_line: bool,
    /// A person must approve what it gave before the work goes on.
    #[serde(default)]
    approve: bool,
}

impl Stage {
    pub fn check_all(stages: Option<Vec<Self>>) -> Result<Vec<Self>> {
        let stages = stages.unwrap_or_else(Self::usual);
        for Self { name, prompt, .. } in &stages {
            text("name", name, 64).and(text("prompt", prompt, MAX_TEXT_BYTES))?;
        }
        let wrong = if !(1..=MAX_STAGES).contains(&stages.len()) {
            format!("there must be from 1 to {MAX_STAGES} `stages`")
        } else if BTreeSet::from_iter(stages.iter().map(|it| &it.name)).len() < stages.len() {
            "two `stages` have one name".into()
        } else if stages[0].each_line {
            "the first stage cannot have `each_line`, since no stage comes before it".into()
        } else {
            return Ok(stages);
        };
        Err(Error::bad_request(wrong))
    }

    fn usual() -> Vec<Self> {
        let stage = |name: &str, each_line, prompt: &str| Self {
            name: name.into(),
            prompt: prompt.into(),
            each_line,
            approve: false,
        };
        let plan = "List the three to six questions that a report on this topic must answer. \
            Write one on each line, and nothing else.";
        let investigate = "Answer the question under \"Your part\" as fully as you can. Name your \
            sources, and say what you could not confirm.";
        let report = "Write the report from these findings, in Markdown, with the conclusion first. \
            Keep the sources, and say where the findings disagree or are missing.";
        vec![
            stage("plan", false, plan),
            stage("investigate", true, investigate),
            stage("report", false, report),
        ]
    }
}

pub(super) async fn run(job: &Job, stages: &[Stage], topic: &str) -> Result<Done> {
    let mut so_far: Vec<(String, String)> = Vec::new();
    for (place, Stage { name, prompt, each_line, approve }) in (1..).zip(stages) {
        job.reach(format!("stage {place} of {}: {name}", stages.len()));
        let request = format!("You are doing one stage of research.\nTopic: {topic}\n\n{prompt}");
        let work = async {
            match each_line {
                true => for_each_line(job, name, &request, &so_far).await,
                false => job.worker.ask(&job.ctx, name, &request, &so_far).await,
            }
        };
        let answer = alone(job.keep(&format!("stage/{name}"), work).await)?;
        let answer = answer.map_err(|error| error.context(format_args!("stage {name}")))?;
        if *approve {
            let question = format!("Go on from the stage {name} of the research on: {topic}");
            if let Some(refused) = job.gate(name, question, topic, &answer).await?.refusal(&answer)
            {
                return Ok(refused);
            }
        }
        so_far.push((name.clone(), answer));
    }
    let (_, report) = so_far.pop().unwrap_or_default();
    job.reach("delivering the report");
    let message = Message::new(&job.recipe.task, "report", &job.key, &report);
    job.deliver(message.with(json!({ "topic": topic }))).await?;
    Ok(Done::completed("The report is ready.", Some(report)))
}

/// A line that fails is noted, unless they all do.
async fn for_each_line(
    job: &Job,
    stage: &str,
    request: &str,
    so_far: &[(String, String)],
) -> Result<String> {
    let before = so_far.last().map_or("", |(_, answer)| answer);
    let lines = Vec::from_iter(before.lines().map(str::trim).filter(|line| !line.is_empty()));
    let part = async |place: usize| {
        let name = format!("{stage} {}", place + 1);
        let material = [so_far, &[("Your part".into(), lines[place].into())]].concat();
        let work = job.worker.ask(&job.ctx, &name, request, &material);
        alone(job.keep(&format!("part/{name}"), work).await)
    };
    let parts = stream::iter(0..lines.len().min(MAX_LINES)).map(part);
    let answers: Vec<_> = parts.buffered(AT_ONCE).try_collect().await?;
    if let Some(Err(error)) = answers.first().filter(|_| answers.iter().all(Result::is_err)) {
        return Err(error.clone());
    }
    let sections = lines.iter().zip(answers).map(|(line, answer)| {
        let answer = answer.unwrap_or_else(|error| format!("This part failed: {error}"));
        format!("### {}\n{}", start_of(line, MAX_HEADING_BYTES), shortened(&answer, MAX_PART_BYTES))
    });
    let left_out = (lines.len() > MAX_LINES)
        .then(|| format!("Only the first {MAX_LINES} of {} lines were worked on.", lines.len()));
    Ok(Vec::from_iter(sections.chain(left_out)).join("\n\n"))
}
