//! When to try again.

use std::{iter, time::Duration};

use crate::Error;

/// How often to try, and how long to wait between tries. By default each wait is twice the one before.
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
    factor: f64,
    give_up_after: Duration,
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
            factor: 2.0,
            give_up_after: Duration::MAX,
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

    /// How much longer each wait is than the one before. Less than 1 counts as 1.
    pub const fn factor(mut self, factor: f64) -> Self {
        self.factor = factor.max(1.0);
        self
    }

    /// Starts no try later than this after the first. [`Context::retry`](crate::Context::retry)
    /// counts only the waits.
    pub const fn give_up_after(mut self, time: Duration) -> Self {
        self.give_up_after = time;
        self
    }

    /// The most tries that it makes.
    pub const fn max_attempts(self) -> u32 {
        self.attempts
    }

    pub(crate) fn delays(self) -> impl Iterator<Item = Duration> {
        let longest = self.max_delay.max(self.first_delay);
        let longer = move |delay: &Duration| {
            let longer = Duration::try_from_secs_f64(delay.as_secs_f64() * self.factor);
            Some(longer.map_or(longest, |longer| longer.min(longest)))
        };
        iter::successors(Some(self.first_delay), longer)
            .take(self.attempts.saturating_sub(1) as usize)
            .scan(self.give_up_after, |left, delay| {
                *left = left.checked_sub(delay)?;
                Some(delay)
            })
    }

    /// Tries `work` on the real clock, for use inside a step. In a handler, use
    /// [`Context::retry`](crate::Context::retry).
    pub async fn run<T, E, W>(self, mut work: impl FnMut() -> W) -> Result<T, E>
    where
        E: Transient,
        W: Future<Output = Result<T, E>>,
    {
        let (mut delays, start) = (self.delays(), tokio::time::Instant::now());
        loop {
            let delay = match work().await {
                Ok(value) => return Ok(value),
                Err(error) => match error.retry_after().zip(delays.next()) {
                    Some((asked, planned))
                        if start.elapsed().saturating_add(asked.max(planned))
                            <= self.give_up_after =>
                    {
                        asked.max(planned)
                    }
                    _ => return Err(error),
                },
            };
            tokio::time::sleep(delay).await;
        }
    }
}
