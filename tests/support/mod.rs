pub mod addressed;
pub mod app;
pub mod jobs;
pub mod outside;
pub mod process;
pub mod restate;
pub mod wire;
pub mod world;

use std::{
    net::{SocketAddr, TcpListener},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Restate,
    /// Restate, made to suspend and replay at every wait. Signals and results then arrive only
    /// once all running steps have ended.
    Replaying,
}

/// Makes a test of `async fn name(Backend)` for each backend listed.
macro_rules! on {
    ($name:ident: $($test:ident = $backend:ident),+) => {
        mod $name {$(
            #[tokio::test]
            async fn $test() {
                crate::support::in_time(super::$name(crate::support::Backend::$backend)).await
            }
        )+}
    };
}

/// For outcomes.
macro_rules! on_every_backend {
    ($($name:ident),+ $(,)?) => {$( on!($name: sqlite = Sqlite, restate = Restate, replaying = Replaying); )+};
}

/// For promptness and overlap, which need a streaming connection.
macro_rules! on_both_engines {
    ($($name:ident),+ $(,)?) => {$( on!($name: sqlite = Sqlite, restate = Restate); )+};
}

/// Turns a hang into a failure.
pub async fn in_time<F: Future>(test: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(90), test).await.expect("the test hung")
}

pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    loop {
        match attempt().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(15)).await,
        }
    }
}

/// Below the range that the system hands out, so it is still free when a process restarts on it.
pub fn free_address() -> SocketAddr {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(rand::random_range(10_000..25_000)));
    loop {
        let address = SocketAddr::from(([127, 0, 0, 1], NEXT.fetch_add(1, Ordering::Relaxed)));
        if std::net::TcpStream::connect(address).is_err() {
            return address;
        }
    }
}

pub fn hold_a_port() -> (TcpListener, SocketAddr) {
    let address = free_address();
    (TcpListener::bind(address).unwrap(), address)
}

pub fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.pool_max_idle_per_host(0).build().unwrap()
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in: {text}");
}
