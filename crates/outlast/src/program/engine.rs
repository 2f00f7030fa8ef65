//! QuickJS, on a thread of its own, with nothing in reach but the tools.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use outlast_engine::Stop;
use rquickjs::{CatchResultExt, CaughtError, Context, Ctx, Function, Runtime, context::intrinsic};
use tokio::sync::oneshot;

use super::{Advance, MAX_CALLS, Settled};

const PRELUDE: &str = include_str!("prelude.js");
const HEAP_BYTES: usize = 32 << 20;
const STACK_BYTES: usize = 512 << 10;
/// QuickJS checks in once in 10,000 calls or jumps. The count is the same in every run.
const MAX_CHECKS: u32 = 10_000;

/// No clock, and nothing that shows when garbage is collected.
type Intrinsics = (
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

type Job = (Arc<[Settled]>, oneshot::Sender<Advance>);

/// Dropping it stops the program.
pub(super) struct Engine {
    jobs: mpsc::Sender<Job>,
    stop: Stop,
}

impl Engine {
    pub fn start(source: Arc<str>) -> Result<Self, String> {
        let ((jobs, queue), stop) = (mpsc::channel(), Stop::default());
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("program".into()).stack_size(16 * STACK_BYTES);
        thread
            .spawn(move || serve(&source, &queue, stopped))
            .map_err(|error| format!("It could not be started: {error}"))?;
        Ok(Self { jobs, stop })
    }

    /// The first call starts the program.
    pub async fn advance(
        &self,
        results: Arc<[Settled]>,
        patience: Duration,
    ) -> Result<Advance, String> {
        let (reply, replied) = oneshot::channel();
        let _ = self.jobs.send((results, reply));
        // The deadline is on the real clock, also in a test that has paused tokio's.
        let (done, is_done) = mpsc::channel::<()>();
        let deadline = tokio::task::spawn_blocking(move || is_done.recv_timeout(patience));
        let advance = match futures::future::select(replied, deadline).await {
            futures::future::Either::Left((advance, _)) => {
                advance.map_err(|_| "The engine failed.".into())
            }
            futures::future::Either::Right(_) => {
                Err(format!("It computed for more than {patience:?} on end."))
            }
        };
        drop(done);
        advance
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop.request();
    }
}

fn serve(source: &str, queue: &mpsc::Receiver<Job>, stop: Stop) -> rquickjs::Result<()> {
    let (runtime, checks) = (Runtime::new()?, Rc::new(Cell::new(0)));
    runtime.set_memory_limit(HEAP_BYTES);
    runtime.set_max_stack_size(STACK_BYTES);
    let counted = checks.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || {
        counted.set(counted.get() + 1);
        counted.get() > MAX_CHECKS || stop.is_requested()
    })));

    Context::custom::<Intrinsics>(&runtime)?.with(|js| {
        let advance = Rc::new(RefCell::new(Advance::default()));
        let (start, settle) = connect(&js, &advance)?;
        let mut source = Some(source.trim().trim_end_matches(';'));
        for (results, reply) in queue {
            let mut ran = source.take().map_or(Ok(()), |source| run(&js, start.call((source,))));
            for Settled { call, json } in results.iter() {
                if ran.is_ok() && advance.borrow().end.is_none() {
                    let (text, code) = json
                        .as_ref()
                        .map_or_else(|it| (&it.message, Some(&it.code)), |json| (json, None));
                    ran = run(&js, settle.call((*call, text.as_str(), code.map(String::as_str))));
                }
            }
            if checks.get() > MAX_CHECKS {
                ran = Err("It used up its allowance of work. Is there an endless loop?".into());
            }
            let _ = reply.send(match ran {
                Ok(()) => advance.take(),
                Err(why) => Advance { calls: Vec::new(), end: Some(Err(why)) },
            });
        }
        Ok(())
    })
}

/// Gives the prelude its two ways out, and returns its two ways in.
fn connect<'js>(
    js: &Ctx<'js>,
    advance: &Rc<RefCell<Advance>>,
) -> rquickjs::Result<(Function<'js>, Function<'js>)> {
    let (on_call, on_end) = (advance.clone(), advance.clone());
    let call = Function::new(js.clone(), move |name: String, arguments: String| {
        let Advance { calls, end } = &mut *on_call.borrow_mut();
        // One more than the limit is enough to break it, and these are outside the heap's limit.
        let bytes: usize = calls.iter().map(|(name, arguments)| name.len() + arguments.len()).sum();
        if bytes + name.len() + arguments.len() > HEAP_BYTES / 8 {
            calls.clear();
            end.get_or_insert(Err("Its calls came to more than 4 MiB at once.".into()));
        } else if end.is_none() && calls.len() <= MAX_CALLS {
            calls.push((name, arguments));
        }
    })?;
    let end = Function::new(js.clone(), move |succeeded: bool, mut text: String| {
        text.truncate(text.floor_char_boundary(8 * super::MAX_CHARS));
        on_end.borrow_mut().end.get_or_insert(if succeeded { Ok(text) } else { Err(text) });
    })?;
    let ways_in: rquickjs::Object = js.eval::<Function, _>(PRELUDE)?.call((call, end))?;
    Ok((ways_in.get("start")?, ways_in.get("settle")?))
}

/// Runs all that a call into the program has set going.
fn run(js: &Ctx<'_>, called: rquickjs::Result<()>) -> Result<(), String> {
    let describe =
        |error: CaughtError| format!("It was stopped: {:.500}", error.to_string().trim());
    called.catch(js).map_err(describe)?;
    js.drain_jobs().map_err(|error| format!("It was stopped: {error}"))
}
