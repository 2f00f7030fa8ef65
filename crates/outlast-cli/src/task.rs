//! `outlast task`

use std::{path::Path, time::SystemTime};

use outlast::{
    Client, KeyedHandler, Result,
    session::{idempotency_key, is_unreachable, patiently},
};
use outlast_service::tasks::{
    control::{LIST, START, STATUS, STOP, TaskStatus},
    prospect::{Candidates, LEADS, Lead, ListLeads},
    runs::{Begin, CANCEL, RESULT, RESUME, RUN, Run, RunStatus, Which},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    arguments::{OneRun, TaskAction},
    exit::Exit,
    show::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARNING},
    terminal,
};

const MAX_CELL_CHARS: usize = 100;

pub(crate) async fn run(
    client: &Client,
    action: Option<TaskAction>,
    as_json: bool,
) -> Result<Exit> {
    let it = Tasks { client, as_json };
    match action.unwrap_or(TaskAction::List) {
        TaskAction::List => it.list().await?,
        TaskAction::Start { name } => it.status(START, &name).await?,
        TaskAction::Stop { name } => it.status(STOP, &name).await?,
        TaskAction::Status { name } => it.status(STATUS, &name).await?,
        TaskAction::Run { name, topic, wait } => {
            let topic = (!topic.is_empty()).then(|| topic.join(" "));
            return it.begin(RUN, &name, Begin { topic }, wait).await;
        }
        TaskAction::Resume { which: OneRun { name, run }, wait } => {
            return it.begin(RESUME, &name, Which { run }, wait).await;
        }
        TaskAction::Result(OneRun { name, run }) => {
            // Anything but a restart in mid-wait is reported at once.
            let latest =
                client.call(STATUS.key(&name), &()).await?.runs.first().map(|it| it.number);
            return it.result(&name, run.or(latest)).await;
        }
        TaskAction::Cancel(OneRun { name, run }) => it.cancel(&name, run).await?,
        TaskAction::Leads { name } => it.leads(&name).await?,
        TaskAction::Candidates { file } => it.candidates(&file)?,
    }
    Ok(Exit::Done)
}

struct Tasks<'a> {
    client: &'a Client,
    as_json: bool,
}

impl Tasks<'_> {
    fn print(&self, value: &impl Serialize, lines: &[Line]) -> Result<()> {
        if self.as_json { terminal::print_json(value) } else { terminal::print(lines) }.map(drop)
    }

    async fn list(&self) -> Result<()> {
        let tasks = self.client.call(LIST, &()).await?;
        if tasks.is_empty() && !self.as_json {
            terminal::complain("There are no tasks. Set one up in outlast.toml, as [tasks.NAME].");
        }
        let rows = tasks.iter().map(|task| {
            let latest = task.runs.first();
            vec![
                cell(&task.name),
                cell(&task.kind.map(|kind| kind.to_string()).unwrap_or_default()),
                task.schedule.as_deref().map_or(Line::new(DIM, "stopped"), cell),
                cell(&task.next_run_at.map(from_now).unwrap_or_default()),
                latest
                    .map(|run| {
                        status(run).and(PLAIN, &format!(", begun {}", from_now(run.started_at)))
                    })
                    .unwrap_or_default(),
            ]
        });
        self.print(&tasks, &table(&["NAME", "TYPE", "SCHEDULE", "NEXT", "LATEST RUN"], rows))
    }

    async fn status(&self, handler: KeyedHandler<(), TaskStatus>, name: &str) -> Result<()> {
        let task = self.client.call(handler.key(name), &()).await?;
        let timing = match task.schedule.as_ref().zip(task.next_run_at) {
            Some((schedule, next)) => {
                format!(" runs on the schedule `{schedule}`, next {}.", from_now(next))
            }
            None => " is stopped.".into(),
        };
        let runs = task.runs.iter().map(|run| {
            let (number, topic) = (run.number.to_string(), run.topic.as_deref().unwrap_or(""));
            vec![
                cell(&number),
                cell(&from_now(run.started_at)),
                status(run),
                cell(topic),
                cell(&run.detail),
            ]
        });
        let approvals = task.approvals.iter().map(|it| &it.item.approval);
        let approvals = approvals.map(|it| vec![cell(&it.id), cell(&it.question)]);
        let mut parts = vec![
            vec![Line::new(BOLD, name).and(PLAIN, &timing)],
            table(&["RUN", "BEGUN", "STATUS", "TOPIC", "DETAIL"], runs),
            table(&["APPROVAL", "QUESTION"], approvals),
        ];
        parts.retain(|part| !part.is_empty());
        self.print(&task, &parts.join(&Line::default()))
    }

    async fn begin<I: Serialize + 'static>(
        &self,
        handler: KeyedHandler<Option<I>, Run>,
        name: &str,
        input: I,
        wait: bool,
    ) -> Result<Exit> {
        let target = handler.key(name).idempotency_key(idempotency_key());
        let run = self.client.call(target, &Some(input)).await?;
        if wait {
            return self.result(name, Some(run.number)).await;
        }
        let next = format!(
            "Run {0} is under way. `outlast task result {name} {0}` waits for it.",
            run.number
        );
        self.print(&run, &[Line::new(PLAIN, &next)]).map(|()| Exit::Done)
    }

    /// Only the run's text goes to stdout.
    async fn result(&self, name: &str, run: Option<u64>) -> Result<Exit> {
        let which = Some(Which { run });
        let run = loop {
            match self.client.call(RESULT.key(name), &which).await {
                // A wait of days may see many restarts.
                Err(error) if is_unreachable(&error) => {
                    patiently(|| self.client.call(STATUS.key(name), &())).await?;
                }
                ended => break ended?,
            }
        };
        if self.as_json {
            terminal::print_json(&run)?;
        } else {
            run.text.as_deref().map(terminal::say).transpose()?;
            let summary = format!("Run {}: {}. {}", run.number, word(run.status), run.detail);
            terminal::complain(summary.trim_end());
        }
        Ok(match run.status {
            RunStatus::Failed => Exit::Failed,
            RunStatus::Rejected | RunStatus::Expired => Exit::Stopped,
            RunStatus::Cancelled => Exit::Interrupted,
            RunStatus::Running | RunStatus::Completed | RunStatus::Published => Exit::Done,
        })
    }

    async fn cancel(&self, name: &str, run: Option<u64>) -> Result<()> {
        let runs = self.client.call(CANCEL.key(name), &Some(Which { run })).await?;
        if runs.is_empty() && !self.as_json {
            terminal::complain("There is nothing under way to cancel.");
        }
        let lines = runs.iter().map(|run| cell(&format!("Run {run} has been asked to stop.")));
        self.print(&runs, &Vec::from_iter(lines))
    }

    async fn leads(&self, name: &str) -> Result<()> {
        self.client.call(STATUS.key(name), &()).await?;
        let mut leads: Vec<Lead> = Vec::new();
        loop {
            let after = leads.last().map(|lead| lead.identity.clone()).unwrap_or_default();
            match self.client.call(LEADS.key(name), &Some(ListLeads { after })).await? {
                page if page.is_empty() => break,
                page => leads.extend(page),
            }
        }
        if leads.is_empty() && !self.as_json {
            terminal::complain("There are no leads yet.");
        }
        let rows = leads.iter().map(|lead| {
            let score = lead.score.map(|score| score.to_string()).unwrap_or_default();
            [&lead.identity, &word(lead.status), &score, &lead.detail].map(|it| cell(it)).into()
        });
        self.print(&leads, &table(&["LEAD", "STATUS", "SCORE", "DETAIL"], rows))
    }

    fn candidates(&self, file: &Path) -> Result<()> {
        let found = Candidates::read(file)?;
        if !self.as_json {
            found.bad_rows.iter().for_each(|why| terminal::complain(&format!("Left out: {why}")));
        }
        let rows = found.candidates.iter();
        let rows = rows
            .map(|it| vec![cell(&it.identity), Line::new(PLAIN, &json!(it.fields).to_string())]);
        self.print(&found, &table(&["LEAD", "FIELDS"], rows))
    }
}

/// Nothing, if there are no rows.
fn table(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<Line>>) -> Vec<Line> {
    let heading = (rows.len() > 0).then(|| headings.iter().map(|it| Line::new(BOLD, it)).collect());
    show::table(heading.into_iter().chain(rows).collect())
}

/// The start of the first line.
fn cell(text: &str) -> Line {
    let line = text.lines().next().unwrap_or("");
    match line.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => Line::new(PLAIN, &line[..end]).and(DIM, "…"),
        None => Line::new(PLAIN, line),
    }
}

fn status(run: &Run) -> Line {
    let style = match run.status {
        RunStatus::Running => ACCENT,
        RunStatus::Completed | RunStatus::Published => GOOD,
        RunStatus::Rejected | RunStatus::Expired | RunStatus::Cancelled => WARNING,
        RunStatus::Failed => BAD,
    };
    Line::new(style, &word(run.status))
}

fn word(status: impl Serialize) -> String {
    json!(status).as_str().unwrap_or("").replace('_', " ")
}

/// Such as `in 6h`, or `3d ago`.
fn from_now(millis: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let seconds = now.abs_diff(millis) / 1000;
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm'), (1, 's')];
    let Some((length, unit)) = units.into_iter().find(|(length, _)| seconds >= 2 * length) else {
        return "now".into();
    };
    let count = (seconds + length / 2) / length;
    if millis > now { format!("in {count}{unit}") } else { format!("{count}{unit} ago") }
}
