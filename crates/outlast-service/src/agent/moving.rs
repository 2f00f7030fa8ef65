//! The handlers with which [`archive`](crate::archive) reads an agent out, and writes one in.

use std::collections::BTreeMap;

use outlast::{
    App, Context, Error, InvocationId, KeyedHandler, Result,
    session::{Blob, Hold, LogRecord, Part, Topic, publish},
};
use serde::{Deserialize, Serialize};

use super::{
    AGENT, Shared, changing,
    children::{self, Child},
    files::sandbox_files,
    identity::{Identity, Metadata, check_id},
    memory::{self, Dated},
    profile::Config,
    reading,
    schedules::{self, Schedule},
};
use crate::{
    index,
    triggers::{self, Subscription},
};

/// Nothing if there is no such agent. It fails with status 409 if the agent is busy.
pub(crate) const DESCRIBE: KeyedHandler<(), Option<Described>> = reading("describe");
/// Some of the memories that have this number, or a higher one.
pub(crate) const COPY_MEMORIES: KeyedHandler<u64, Vec<Dated>> = reading("copyMemories");
/// Takes the number of the last message, to be sure that there has been no other.
pub(crate) const MOVE_AWAY: KeyedHandler<u64, ()> = unkept("moveAway");
pub(crate) const MOVE_BACK: KeyedHandler<(), ()> = unkept("moveBack");
/// Takes whether an agent that has moved away may be replaced.
pub(crate) const BEGIN_IMPORT: KeyedHandler<bool, InvocationId> = unkept("beginImport");
pub(crate) const IMPORT: KeyedHandler<(Part, Cargo), ()> = unkept("import");
pub(crate) const FINISH_IMPORT: KeyedHandler<(Part, Head), ()> =
    changing("finishImport").forget_journal();

/// Each of these is safe to repeat.
const fn unkept<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    changing(name).keep_for(std::time::Duration::ZERO)
}

/// All of an agent but its log, its memories and its blobs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Head {
    pub id: String,
    name: String,
    pub parent: Option<String>,
    depth: u32,
    pub retired: bool,
    pub last_message: u64,
    next_memory: u64,
    pub profile: Config,
    pub has_sandbox: bool,
    pub sandbox_of: Option<String>,
    children: Vec<Child>,
    former_children: Vec<String>,
    pub schedules: Vec<Schedule>,
    pub subscriptions: BTreeMap<String, Subscription>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Described {
    pub head: Head,
    pub has_moved: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Cargo {
    pub memories: Vec<Dated>,
    pub records: Vec<LogRecord>,
    pub blobs: Vec<Blob>,
}

impl Head {
    pub fn check(&self) -> Result<()> {
        check_id(&self.id)?;
        self.profile.clone().tidy().map(drop)
    }

    pub fn below(&self) -> impl Iterator<Item = &String> {
        self.children.iter().map(|child| &child.agent_id).chain(&self.former_children)
    }
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(DESCRIBE, describe)
        .bind(COPY_MEMORIES, async |ctx, _, from| memory::copy_out(&ctx, from).await)
        .bind(MOVE_AWAY, async |ctx, shared: Shared, last_message| {
            let ctx = &ctx.shielded();
            shared.session.control(ctx, async |it| it.move_away(last_message)).await?;
            schedules::replace_all(ctx, schedules::list(ctx).await?, false).await
        })
        .bind(MOVE_BACK, async |ctx, shared: Shared, ()| {
            let ctx = &ctx.shielded();
            let returning = shared.session.control(ctx, async |it| {
                it.move_back();
                Ok(())
            });
            returning.await?;
            schedules::replace_all(ctx, schedules::list(ctx).await?, true).await
        })
        .bind(BEGIN_IMPORT, async |ctx, shared: Shared, may_replace| {
            check_id(ctx.key())?;
            let beginning = shared.session.control(&ctx, async |it| match may_replace {
                true => it.begin_return().await,
                false => it.begin_arrival().await,
            });
            beginning.await
        })
        .bind(IMPORT, import)
        .bind(FINISH_IMPORT, finish_import)
}

async fn describe(ctx: Context, shared: Shared, (): ()) -> Result<Option<Described>> {
    let ctx = &ctx;
    if !AGENT.exists(ctx).await? {
        return Ok(None);
    }
    let last_message = AGENT.at_rest(ctx).await?;
    let files = shared.workshop.sandboxes.files(ctx, ctx.key());
    let (identity, status, profile, next_memory, has_sandbox) = futures::try_join!(
        Identity::load(ctx),
        AGENT.read_status(ctx),
        Config::load(ctx),
        memory::next_number(ctx),
        sandbox_files(ctx, async move { files.exist().await }),
    )?;
    let (children, former_children, schedules, subscriptions) = futures::try_join!(
        children::load(ctx),
        children::former(ctx),
        schedules::list(ctx),
        triggers::subscriptions(ctx),
    )?;
    let Identity { metadata, depth, sandbox_of, .. } = identity;
    let head = Head {
        id: ctx.key().into(),
        name: metadata.name,
        parent: metadata.parent_agent_id,
        depth,
        retired: status.is_retired,
        last_message,
        next_memory,
        profile,
        has_sandbox,
        sandbox_of,
        children,
        former_children,
        schedules,
        subscriptions,
    };
    Ok(Some(Described { head, has_moved: status.hold == Some(Hold::Moved) }))
}

async fn import(ctx: Context, shared: Shared, (part, cargo): (Part, Cargo)) -> Result<()> {
    let (ctx, Cargo { memories, records, blobs }) = (&ctx.shielded(), cargo);
    let importing = shared.session.control(ctx, async |it| {
        if it.expects(&part)? {
            memory::copy_in(ctx, memories, 0).await?;
            it.take_in(records, blobs).await?;
        }
        Ok(())
    });
    importing.await
}

async fn finish_import(ctx: Context, shared: Shared, (part, head): (Part, Head)) -> Result<()> {
    let ctx = &ctx.shielded();
    let (profile, metadata) =
        (head.profile.tidy()?, Metadata { name: head.name, parent_agent_id: head.parent });
    let finishing = shared.session.control(ctx, async |it| {
        if !it.expects(&part)? {
            return Err(Error::bad_request("that is not the last part"));
        }
        if head.has_sandbox {
            let files = shared.workshop.sandboxes.files(ctx, ctx.key());
            sandbox_files(ctx, async move { files.adopt().await }).await?;
        }
        memory::copy_in(ctx, Vec::new(), head.next_memory).await?;
        profile.save(ctx);
        children::save(ctx, &head.children, &head.former_children);
        let (depth, sandbox_of) = (head.depth, head.sandbox_of);
        Identity { metadata: metadata.clone(), depth, sandbox_of, tasks: Vec::new() }.save(ctx);
        schedules::replace_all(ctx, head.schedules, true).await?;
        if head.retired {
            it.retire();
        }
        it.arrive(head.last_message);
        Ok(())
    });
    finishing.await?;
    publish(ctx, Topic::Profile).await?;
    publish(ctx, Topic::History).await?;
    index::note_now(ctx, index::Change::Created(metadata)).await
}
