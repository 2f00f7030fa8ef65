//! Loading an export file. An agent that is here already is never overwritten, so a second run
//! does only what the first has left undone.

use std::{
    io::{Read, Seek},
    mem,
};

use outlast::{
    Client, Error, Result,
    session::{Part, call_once, idempotency_key},
};

use super::{
    Report,
    checking::{self, Family, Fingerprint, Member},
    format::{Line, Reader},
    reading::{self, call},
};
use crate::{
    agent::{
        moving::{BEGIN_IMPORT, Cargo, DESCRIBE, Described, FINISH_IMPORT, Head, IMPORT},
        schedules::RESUME_SCHEDULES,
    },
    triggers::SUBSCRIBE,
};

const PART_BYTES: usize = 1 << 20;

/// An export file that has been found whole.
#[must_use]
pub struct Import<R> {
    input: R,
    families: Vec<Family>,
    resumes_schedules: bool,
    takes_back: bool,
}

/// What is to be done with one agent of the file.
enum Plan {
    Load,
    /// There is one here that has moved away. The file's must have all of its log.
    Replace(Fingerprint),
    Unchanged,
    Skip,
}

/// The file, read an agent at a time.
struct Agents<R> {
    reader: Reader<R>,
    next: Option<Head>,
}

impl<R: Read + Seek> Import<R> {
    /// Reads the whole file. An error names the line and the cause.
    pub fn check(mut input: R) -> Result<Self> {
        let twice = |error| Error::from(error).context("it must be a file that can be read twice");
        input.rewind().map_err(twice)?;
        let families = checking::families(&mut input)?;
        Ok(Self { input, families, resumes_schedules: false, takes_back: false })
    }

    /// Sets the schedules going, even those of a copy. The original must be gone for good.
    pub fn resuming_schedules(self, resumes_schedules: bool) -> Self {
        Self { resumes_schedules, ..self }
    }

    /// Lets the file's agents take the place of those that have moved away from this service.
    pub fn taking_back(self, takes_back: bool) -> Self {
        Self { takes_back, ..self }
    }

    /// Loads each family that is not in conflict with what is here.
    pub async fn load(mut self, client: &Client) -> Result<Report> {
        let (mut report, mut plans) = (Report::default(), Vec::new());
        for family in &self.families {
            match self.plan(client, family).await {
                Ok(planned) => plans.push(planned),
                Err(error) => plans.push(skip(&mut report, family, error)?),
            }
        }
        if plans.iter().flatten().any(|plan| matches!(plan, Plan::Replace(_))) {
            self.keep_what_the_file_lacks(&mut plans, &mut report)?;
        }

        let mut agents = Agents::new(&mut self.input)?;
        for plan in plans.into_iter().flatten() {
            let mut head = agents.head()?;
            head.schedules.iter_mut().for_each(|it| it.paused &= !self.resumes_schedules);
            let blame = |error: Error| error.context(format_args!("agent {:?}", head.id));
            match plan {
                Plan::Skip => continue,
                Plan::Unchanged => report.unchanged.push(head.id.clone()),
                Plan::Load | Plan::Replace(_) => {
                    let may_replace = matches!(plan, Plan::Replace(_));
                    load_agent(client, &mut agents, &head, may_replace).await.map_err(blame)?;
                    report.agents.push(head.id.clone());
                    report.sandboxes += usize::from(head.has_sandbox);
                    report.paused_schedules += head.schedules.iter().filter(|it| it.paused).count();
                }
            }
            // A copy may have come first, and the move after it.
            let are_handed_over = head.schedules.iter().all(|it| !it.paused);
            if matches!(plan, Plan::Unchanged) && !head.schedules.is_empty() && are_handed_over {
                call(client, RESUME_SCHEDULES, &head.id, &()).await.map_err(blame)?;
            }
            for (source, subscription) in head.subscriptions.iter().filter(|_| !head.retired) {
                call(client, SUBSCRIBE, source, subscription).await.map_err(blame)?;
            }
        }
        Ok(report)
    }

    async fn plan(&self, client: &Client, family: &Family) -> Result<Vec<Plan>> {
        let mut plans = Vec::new();
        for Member { id, whole } in family {
            let Some(Described { head, has_moved }) = call(client, DESCRIBE, id, &()).await? else {
                plans.push(Plan::Load);
                continue;
            };
            let mut here = Fingerprint::of(&head)?;
            reading::contents(client, id, |line| here.add(&line)).await?;
            let conflict = |why| Err(Error::new(409, why));
            plans.push(match has_moved {
                false if here == *whole => Plan::Unchanged,
                false => return conflict("it is here already, and is not as in the file"),
                true if self.takes_back => Plan::Replace(here),
                true => {
                    return conflict(
                        "it has moved away from here; to bring it back, add --take-back",
                    );
                }
            });
        }
        Ok(plans)
    }

    /// An older file, or another agent's with the same id, must not replace what was left here.
    fn keep_what_the_file_lacks(
        &mut self,
        plans: &mut [Vec<Plan>],
        report: &mut Report,
    ) -> Result<()> {
        let mut agents = Agents::new(&mut self.input)?;
        for (family, plans) in self.families.iter().zip(plans) {
            let mut has_all = true;
            for plan in &*plans {
                agents.head()?;
                let (Plan::Replace(here), mut start) = (plan, Fingerprint::default()) else {
                    continue;
                };
                while start.records < here.records
                    && let Some((line, _)) = agents.line()?
                {
                    start.add(&line)?;
                }
                has_all &= start.log == here.log;
            }
            if !has_all {
                let why = "the file lacks some of the history that is here";
                *plans = skip(report, family, Error::new(409, why))?;
            }
        }
        Ok(())
    }
}

fn skip(report: &mut Report, family: &Family, why: Error) -> Result<Vec<Plan>> {
    report.skip(family.last().map_or("", |top| &top.id), why)?;
    Ok(family.iter().map(|_| Plan::Skip).collect())
}

async fn load_agent(
    client: &Client,
    agents: &mut Agents<impl Read + Seek>,
    head: &Head,
    may_replace: bool,
) -> Result<()> {
    let arrival = call(client, BEGIN_IMPORT, &head.id, &may_replace).await?;
    let (mut part, mut cargo, mut bytes) = (Part { arrival, number: 0 }, Cargo::default(), 0);
    loop {
        let next = agents.line()?;
        if bytes > 0 && next.as_ref().is_none_or(|(_, size)| bytes + size > PART_BYTES) {
            call(client, IMPORT, &head.id, &(part.clone(), mem::take(&mut cargo))).await?;
            (part.number, bytes) = (part.number + 1, 0);
        }
        let Some((line, size)) = next else { break };
        bytes += size;
        match line {
            Line::Memory(memory) => cargo.memories.push(memory),
            Line::Record(record) => cargo.records.push(record),
            Line::Blob(blob) => cargo.blobs.push(blob),
            Line::OutlastExport { .. } | Line::Agent(_) | Line::End { .. } => {}
        }
    }
    call_once(client, FINISH_IMPORT, &head.id, &idempotency_key(), &(part, head.clone())).await
}

impl<R: Read + Seek> Agents<R> {
    fn new(mut input: R) -> Result<Self> {
        input.rewind()?;
        Ok(Self { reader: Reader::new(input), next: None })
    }

    /// Goes on to the next agent.
    fn head(&mut self) -> Result<Head> {
        while self.line()?.is_some() {}
        self.next.take().ok_or_else(|| self.reader.blame("the file has changed while it was read"))
    }

    /// The next line of this one, and its size.
    fn line(&mut self) -> Result<Option<(Line, usize)>> {
        if self.next.is_some() {
            return Ok(None);
        }
        Ok(match self.reader.next()? {
            Some((Line::Agent(head), _)) => {
                self.next = Some(*head);
                None
            }
            line => line.filter(|(line, _)| !matches!(line, Line::End { .. })),
        })
    }
}
