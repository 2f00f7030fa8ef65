//! A program as its handler sees it: something that takes results, one recorded step at a time.

use std::{sync::Arc, time::Duration};

use outlast_engine::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Advance, Settled, engine::Engine};

/// For what the count of work misses, such as one long call of a built-in.
const PATIENCE: Duration = Duration::from_secs(20);

/// Each engine has a thread and a heap. One that finds no place to idle is made again when it is needed.
static AT_WORK: Semaphore = Semaphore::const_new(32);
static IDLE: Semaphore = Semaphore::const_new(32);

pub(super) struct Machine {
    source: Arc<str>,
    /// Each step so far: what the program was handed, and the calls that it then made.
    past: Vec<Arc<Past>>,
    /// Absent until a step runs in this process.
    engine: Arc<Mutex<Option<(Engine, SemaphorePermit<'static>)>>>,
}

struct Past {
    results: Arc<[Settled]>,
    calls: Vec<(String, String)>,
}

impl Machine {
    pub fn new(source: String) -> Self {
        Self { source: source.into(), past: Vec::new(), engine: Arc::default() }
    }

    pub async fn advance(&mut self, ctx: &Context, results: Vec<Settled>) -> Result<Advance> {
        let results = Arc::<[Settled]>::from(results);
        let (source, past, slot, handed) =
            (self.source.clone(), self.past.clone(), self.engine.clone(), results.clone());
        let work = async move {
            // The engine is out of its slot while it works, so it stops if this step is dropped.
            let _at_work = AT_WORK.acquire().await;
            let engine = slot.lock().take().map(|(engine, _)| engine);
            let engine = match engine {
                Some(engine) => engine,
                None => catch_up(source, &past).await?,
            };
            let advance = engine.advance(handed, PATIENCE).await?;
            *slot.lock() = IDLE.try_acquire().ok().map(|place| (engine, place));
            Ok(advance)
        };
        let failed = |why| Advance { calls: Vec::new(), end: Some(Err(why)) };
        let advance =
            ctx.step("program", async move { Ok(work.await.unwrap_or_else(failed)) }).await?;
        self.past.push(Arc::new(Past { results, calls: advance.calls.clone() }));
        Ok(advance)
    }
}

async fn catch_up(source: Arc<str>, past: &[Arc<Past>]) -> Result<Engine, String> {
    let engine = Engine::start(source)?;
    for step in past {
        let again = engine.advance(step.results.clone(), PATIENCE).await?;
        if again.calls != step.calls || again.end.is_some() {
            return Err("It did something else when it was run again after a restart.".into());
        }
    }
    Ok(engine)
}
