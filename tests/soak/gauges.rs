//! What the service is using, as the kernel and its own runtime count it.

use std::{
    array, fmt, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::support::{http, process::Process};

struct Gauge {
    name: &'static str,
    /// By how much one median may pass an earlier one by chance, besides a tenth of that.
    noise: u64,
    /// How much more a service at rest may have than a new one.
    kept: u64,
}

const GAUGES: [Gauge; 7] = [
    // The allocator keeps what it has once needed.
    Gauge { name: "KiB of memory", noise: 2_048, kept: 65_536 },
    Gauge { name: "tasks", noise: 25, kept: 8 },
    Gauge { name: "descriptors", noise: 10, kept: 4 },
    Gauge { name: "threads", noise: 4, kept: 2 },
    Gauge { name: "child processes", noise: 6, kept: 0 },
    Gauge { name: "files", noise: 15, kept: 4 },
    // A turn's claims are cleared after a day, by an invocation that waits until then.
    Gauge { name: "KiB on disk", noise: 4_096, kept: 8_192 },
];

#[derive(Clone, Copy)]
pub struct Sample([u64; GAUGES.len()]);

impl Sample {
    pub fn median(samples: &[Self]) -> Self {
        Self(array::from_fn(|gauge| {
            let mut values = Vec::from_iter(samples.iter().map(|sample| sample.0[gauge]));
            *values.select_nth_unstable(samples.len() / 2).1
        }))
    }

    pub fn grown_since(&self, earlier: &Self) -> Vec<String> {
        self.past(earlier, |gauge, before| before / 10 + gauge.noise)
    }

    pub fn not_given_back_since(&self, fresh: &Self) -> Vec<String> {
        self.past(fresh, |gauge, _| gauge.kept)
    }

    fn past(&self, earlier: &Self, allowance: fn(&Gauge, u64) -> u64) -> Vec<String> {
        let pairs = GAUGES.iter().zip(earlier.0).zip(self.0);
        pairs
            .filter(|((gauge, before), now)| *now > before + allowance(gauge, *before))
            .map(|((gauge, before), now)| format!("{now} {}, from {before}", gauge.name))
            .collect()
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = GAUGES.iter().zip(self.0).map(|(gauge, it)| format!("{it} {}", gauge.name));
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}

pub struct Gauges {
    api: String,
    directories: [PathBuf; 2],
    /// A number of seconds that no other process on the machine sleeps for.
    mark: String,
}

impl Gauges {
    pub fn new(api: &str, data: &Path, temporary: &Path) -> Self {
        let mark = format!("9999.{}", rand::random::<u32>());
        Self { api: api.into(), directories: [data.into(), temporary.into()], mark }
    }

    /// It is counted for as long as it runs, even once its parent has been killed.
    pub fn lingering_command(&self) -> String {
        format!("sleep {}", self.mark)
    }

    pub async fn sample(&self, service: &Process) -> Sample {
        let about = http().get(format!("{}/api/service", self.api)).send().await.unwrap();
        let about: Value = about.json().await.unwrap();
        let own = PathBuf::from(format!("/proc/{}", service.id()));
        let files = Vec::from_iter(self.directories.iter().flat_map(|it| all_under(it)));
        let in_data = files.iter().filter(|file| file.starts_with(&self.directories[0]));
        let is_started_by_it = |process: &PathBuf| {
            status(process, "PPid:") == Some(service.id().into())
                || fs::read_to_string(process.join("cmdline"))
                    .is_ok_and(|it| it.contains(&self.mark))
        };
        Sample([
            status(&own, "RssAnon:").unwrap(),
            about["asyncTasks"].as_u64().unwrap(),
            entries(&own.join("fd")).count() as u64,
            status(&own, "Threads:").unwrap(),
            entries(Path::new("/proc")).filter(is_started_by_it).count() as u64,
            files.len() as u64,
            in_data.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>() / 1024,
        ])
    }
}

fn status(process: &Path, field: &str) -> Option<u64> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    status.split_once(field)?.1.split_whitespace().next()?.parse().ok()
}

/// Things come and go while they are being counted.
fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn all_under(directory: &Path) -> Vec<PathBuf> {
    entries(directory).flat_map(|path| all_under(&path).into_iter().chain([path])).collect()
}
