//! Writing an export file.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use outlast::{Client, Error, Result, session::patiently};
use tempfile::NamedTempFile;

use super::{
    Report,
    format::{Line, Writer},
    reading::{self, call},
};
use crate::{
    agent::moving::{DESCRIBE, Described, MOVE_AWAY, MOVE_BACK},
    index::{LIST, ListAgents, MAX_LIMIT},
};

/// Which agents to export, and how.
#[must_use]
pub struct Export {
    only: Option<Vec<String>>,
    is_move: bool,
}

/// One export, under way.
struct Exporting<'a> {
    client: &'a Client,
    is_move: bool,
    writer: Writer<BufWriter<&'a File>>,
    /// Those that this export has marked as moved.
    moved: Vec<String>,
    report: Report,
}

impl Export {
    /// Every agent.
    pub fn all() -> Self {
        Self { only: None, is_move: false }
    }

    /// These agents, with their sub-agents.
    pub fn of(agents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only: Some(agents.into_iter().map(Into::into).collect()), is_move: false }
    }

    /// Hands the agents over. Here they then take no messages and their schedules stop, and so
    /// those can go on where the file is imported.
    pub fn moving(self) -> Self {
        Self { is_move: true, ..self }
    }

    /// Writes the file at `path`, which must be new. It appears once it is whole, and only its owner
    /// can read it.
    pub async fn write(self, client: &Client, path: &Path) -> Result<Report> {
        let blame = |error: io::Error| Error::from(error).context(path.display());
        if path.exists() {
            return Err(blame(io::Error::other(
                "there is a file there already; choose a new name",
            )));
        }
        let directory = std::path::absolute(path).map_err(blame)?.with_file_name("");
        let spool = NamedTempFile::new_in(&directory).map_err(blame)?;
        let keep = |spool: NamedTempFile| {
            spool.as_file().sync_all()?;
            spool.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
        };
        self.spool(client, spool, |spool| keep(spool).map_err(blame)).await
    }

    /// The same to a stream, which gets nothing until all has been read.
    pub async fn write_to(self, client: &Client, mut out: impl Write) -> Result<Report> {
        let copy = |mut spool: NamedTempFile| {
            spool.rewind()?;
            io::copy(&mut spool, &mut out)?;
            Ok(out.flush()?)
        };
        self.spool(client, NamedTempFile::new()?, copy).await
    }

    async fn spool(
        self,
        client: &Client,
        spool: NamedTempFile,
        deliver: impl FnOnce(NamedTempFile) -> Result<()>,
    ) -> Result<Report> {
        let mut ids = match self.only {
            Some(ids) => ids,
            None => top_level_agents(client).await?,
        };
        ids.sort();
        ids.dedup();
        let file = spool.reopen()?;
        let (writer, is_move) = (Writer::new(BufWriter::new(&file))?, self.is_move);
        let mut it =
            Exporting { client, is_move, writer, moved: Vec::new(), report: Report::default() };
        match it.write_all(&ids).await.and_then(|()| deliver(spool)) {
            Ok(()) => Ok(it.report),
            Err(error) => it.move_back(0).await.and(Err(error)),
        }
    }
}

async fn top_level_agents(client: &Client) -> Result<Vec<String>> {
    let (mut ids, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let query = Some(ListAgents { after, limit: MAX_LIMIT, status: None });
        let page = patiently(|| client.call(LIST, &query)).await?;
        let tops = page.agents.into_iter().filter(|it| it.metadata.parent_agent_id.is_none());
        ids.extend(tops.map(|it| it.agent_id));
        next = page.next;
    }
    Ok(ids)
}

impl Exporting<'_> {
    async fn write_all(&mut self, ids: &[String]) -> Result<()> {
        for id in ids {
            let (start, chain, moved) =
                (self.writer.out.stream_position()?, self.writer.chain, self.moved.len());
            if let Err(error) = self.write_family(id).await {
                self.report.skip(id, error)?;
                self.move_back(moved).await?;
                self.writer.out.seek(SeekFrom::Start(start))?;
                self.writer.out.get_ref().set_len(start)?;
                self.writer.chain = chain;
            }
        }
        self.writer.write(&Line::End { agents: self.report.agents.len() })?;
        Ok(self.writer.out.flush()?)
    }

    async fn write_family(&mut self, id: &str) -> Result<()> {
        let client = self.client;
        let mut family = reading::family(client, id).await?;
        if self.is_move {
            // From the top, so that none is given another task.
            for Described { head, .. } in family.iter().rev().filter(|it| !it.has_moved) {
                self.moved.push(head.id.clone());
                call(client, MOVE_AWAY, &head.id, &head.last_message).await?;
            }
            family = reading::family(client, id).await?;
        }
        for Described { head, .. } in &family {
            let mut written = head.clone();
            written.schedules.iter_mut().for_each(|schedule| schedule.paused |= !self.is_move);
            self.writer.write(&Line::Agent(written.into()))?;
            reading::contents(client, &head.id, |line| self.writer.write(&line)).await?;
        }
        // Whatever is done to a sub-agent is done by a turn of the agent at the top.
        if call(client, DESCRIBE, id, &()).await?.as_ref() != family.last() {
            return Err(Error::new(409, "the agent is busy: it changed while it was read"));
        }
        self.report.sandboxes += family.iter().filter(|it| it.head.has_sandbox).count();
        self.report.agents.extend(family.into_iter().map(|it| it.head.id));
        Ok(())
    }

    /// All but the first `kept` of those that this export has marked as moved.
    async fn move_back(&mut self, kept: usize) -> Result<()> {
        for id in self.moved.split_off(kept) {
            call(self.client, MOVE_BACK, &id, &()).await?;
        }
        Ok(())
    }
}
