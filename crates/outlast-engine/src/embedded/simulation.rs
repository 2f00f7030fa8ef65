//! The embedded engine for tests: in memory, on tokio's clock, and able to crash on cue.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::sync::watch;

use super::{Embedded, Storage, database::Database};
use crate::{Clock, Result};

/// A database in memory that outlives the engines started on it, as a file outlives processes.
///
/// They run on the caller's runtime and take their time from it. So under
/// `#[tokio::test(start_paused = true)]` a week passes at once, and every run is the same.
///
/// ```
/// use std::time::Duration;
/// use outlast_engine::{App, Context, Handler, Simulation};
///
/// const NAP: Handler<(), ()> = Handler::new("Test", "nap");
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> outlast_engine::Result<()> {
/// let app = || App::new(()).bind(NAP, async |ctx: Context, (), ()| ctx.sleep(Duration::from_hours(168)).await);
/// let simulation = Simulation::new()?;
/// let first = app().start(simulation.engine()).await?;
/// let nap = first.client().send(NAP, &()).await?;
///
/// simulation.crash_after(0);
/// simulation.crashed().await;
///
/// let second = app().start(simulation.engine()).await?;
/// second.client().attach::<()>(&nap).await
/// # }
/// ```
#[derive(Clone)]
pub struct Simulation {
    pub(super) database: Database,
    pub(super) clock: Clock,
    plan: Arc<watch::Sender<Plan>>,
}

#[derive(Default)]
struct Plan {
    points_passed: u64,
    crash_at: Option<u64>,
    crashed: bool,
}

impl Simulation {
    /// An empty database, at the start of the year 2030.
    pub fn new() -> Result<Self> {
        let clock = Clock::simulated(SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000));
        Ok(Self { database: Database::in_memory()?, clock, plan: Arc::default() })
    }

    /// An engine on this database. Start one at first, and another after each crash.
    pub fn engine(&self) -> Embedded {
        self.plan.send_modify(|plan| plan.crashed = false);
        Embedded::on(Storage::Simulated(self.clone()))
    }

    /// How many points have been passed at which a crash could have come. Each commit has two: just
    /// before it, and just after it, before anything has been done about it.
    pub fn crash_points(&self) -> u64 {
        self.plan.borrow().points_passed
    }

    /// Lets the engine pass this many more points, and crashes it at the next.
    pub fn crash_after(&self, points: u64) {
        self.plan.send_modify(|plan| plan.crash_at = Some(plan.points_passed + points));
    }

    /// The time, as its engines have it.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Completes once the engine has crashed.
    pub async fn crashed(&self) {
        let _ = self.plan.subscribe().wait_for(|plan| plan.crashed).await;
    }

    pub(super) fn crashes_here(&self) -> bool {
        self.plan.send_if_modified(|plan| {
            plan.crashed = plan.crash_at == Some(plan.points_passed);
            plan.points_passed += 1;
            plan.crashed
        })
    }
}
