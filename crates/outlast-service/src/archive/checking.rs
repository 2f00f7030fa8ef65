//! Reading a whole export file, before any of it is loaded.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    mem,
};

use outlast::Result;

use super::format::{Chain, Line, Reader};
use crate::agent::moving::Head;

/// What the file has of one agent.
pub(super) struct Member {
    pub id: String,
    pub whole: Fingerprint,
}

/// Each member comes after its own sub-agents.
pub(super) type Family = Vec<Member>;

/// Tells whether two agents are the same, but for which of their schedules are paused, and for their
/// subscriptions, which are made last.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    all: Chain,
    pub log: Chain,
    pub records: u64,
}

impl Fingerprint {
    pub fn of(head: &Head) -> Result<Self> {
        let (mut head, mut it) = (head.clone(), Self::default());
        head.schedules.iter_mut().for_each(|schedule| schedule.paused = false);
        head.subscriptions.clear();
        it.all.add(&head).map(|()| it)
    }

    pub fn add(&mut self, line: &Line) -> Result<()> {
        match line {
            Line::Record(_) => {
                self.records += 1;
                self.log.add(line)
            }
            _ => self.all.add(line),
        }
    }
}

/// A file may not lay claim to an agent, or to the files of one, that is not in the same family.
#[derive(Default)]
struct Kinship {
    /// The parent of each sub-agent whose parent is yet to come.
    orphans: BTreeMap<String, String>,
    /// Those whose sandboxes are shared, and who are yet to come.
    hosts: BTreeSet<String>,
    seen: BTreeSet<String>,
}

impl Kinship {
    fn add(&mut self, head: &Head) -> Result<(), String> {
        if !self.seen.insert(head.id.clone()) {
            return Err(format!("the agent {:?} is in the file twice", head.id));
        } else if head.subscriptions.values().any(|it| it.agent_id != head.id) {
            return Err("the agent has another's subscription".into());
        }
        for child in head.below() {
            if self.orphans.remove(child).as_ref() != Some(&head.id) {
                return Err(format!("its sub-agent {child:?} does not come before it"));
            }
        }
        self.hosts.remove(&head.id);
        self.hosts.extend(head.sandbox_of.clone());
        self.orphans.extend(head.parent.clone().map(|parent| (head.id.clone(), parent)));
        if head.parent.is_none() { self.check_whole() } else { Ok(()) }
    }

    fn check_whole(&self) -> Result<(), String> {
        match self.orphans.values().chain(&self.hosts).next() {
            Some(id) => Err(format!("the agent {id:?} is missing from its family")),
            None => Ok(()),
        }
    }
}

pub(super) fn families(input: impl Read) -> Result<Vec<Family>> {
    let (mut reader, mut kinship) = (Reader::new(input), Kinship::default());
    let (mut families, mut family, mut is_whole) = (Vec::new(), Family::new(), false);
    reader.next()?;
    while let Some((line, _)) = reader.next()? {
        if matches!(line, Line::Agent(_) | Line::End { .. }) && mem::take(&mut is_whole) {
            families.push(mem::take(&mut family));
        }
        let unfit = |error: outlast::Error| reader.blame(error.message());
        match (&line, family.last_mut()) {
            (Line::Agent(head), _) => {
                kinship.add(head).map_err(|why| reader.blame(&why))?;
                head.check().map_err(unfit)?;
                is_whole = head.parent.is_none();
                family.push(Member { id: head.id.clone(), whole: Fingerprint::of(head)? });
            }
            (Line::End { agents }, _) if *agents == kinship.seen.len() => {
                kinship.check_whole().map_err(|why| reader.blame(&why))?;
            }
            (Line::Memory(memory), Some(member)) => {
                memory.clone().tidy().map_err(unfit)?;
                member.whole.add(&line)?;
            }
            (Line::Record(_) | Line::Blob(_), Some(member)) => member.whole.add(&line)?,
            _ => return Err(reader.blame("it does not belong here")),
        }
    }
    Ok(families)
}
