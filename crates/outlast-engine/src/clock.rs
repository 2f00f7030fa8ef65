use std::time::SystemTime;

use tokio::time::Instant;

use crate::journal::{self, Millis};

/// The engine's idea of the time, for use inside steps. In a simulation it is not the real time.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// Where tokio's clock, which a test can pause, was tied to the calendar.
    simulated_from: Option<(SystemTime, Instant)>,
}

impl Clock {
    #[cfg(feature = "embedded")]
    pub(crate) fn simulated(start: SystemTime) -> Self {
        Self { simulated_from: Some((start, Instant::now())) }
    }

    /// The time now. In a handler's own code, use [`Context::now`](crate::Context::now).
    pub fn now(&self) -> SystemTime {
        self.simulated_from.map_or_else(SystemTime::now, |(start, then)| start + then.elapsed())
    }

    pub(crate) fn millis(&self) -> Millis {
        journal::millis(self.now())
    }
}
