//! When to try again.

use std::{iter, time::Duration};

use crate::Error;

/// How often to try, and how long to wait between tries. Each wait is twice the one before.
///
/// ```
/// # use {outlast_engine::Retry, std::time::Duration};
/// let patient = Retry::attempts(10).first_delay(Duration::from_secs(60)).max_delay(Duration::from_secs(3600));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first_delay: Duration,
    max_delay: Duration,
}

/// An error that may pass.
pub trait Transient {
    /// The least time to wait before trying again, or `None` if that would not help.
    fn retry_after(&self) -> Option<Duration>;
}

impl Transient for Error {
    fn retry_after(&self) -> Option<Duration> {
        matches!(self.code(), 408 | 429 | 500..).then_some(Duration::ZERO)
    }
}

impl Retry {
    /// Up to `attempts` tries, the first included, with waits from half a second up to five.
    pub const fn attempts(attempts: u32) -> Self {
        Self {
            attempts,
            first_delay: Duration::from_millis(500),
            max_delay: Duration::from_secs(5),
        }
    }

    /// The wait after the first try.
    pub const fn first_delay(mut self, delay: Duration) -> Self {
        self.first_delay = delay;
        self
    }

    /// Where the waits stop growing. It is never less than the first.
    pub const fn max_delay(mut self, delay: Duration) -> Self {
        self.max_delay = delay;
        self
    }

    pub(crate) fn delays(self) -> impl Iterator<Item = Duration> {
        let longest = self.max_delay.max(self.first_delay);
        let doubled = move |delay: &Duration| Some(delay.saturating_mul(2).min(longest));
        iter::successors(Some(self.first_delay), doubled)
            .take(self.attempts.saturating_sub(1) as usize)
    }

    /// Tries `work` on the real clock, for use inside a step. In a handler, use
    /// [`Context::retry`](crate::Context::retry).
    pub async fn run<T, E, W>(self, mut work: impl FnMut() -> W) -> Result<T, E>
    where
        E: Transient,
        W: Future<Output = Result<T, E>>,
    {
        let mut delays = self.delays();
        loop {
            let delay = match work().await {
                Ok(value) => return Ok(value),
                Err(error) => match error.retry_after().zip(delays.next()) {
                    Some((asked, planned)) => asked.max(planned),
                    None => return Err(error),
                },
            };
            tokio::time::sleep(delay).await;
        }
    }
}
