//! When something is due: once, on an interval, or by the calendar.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use croner::Cron;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use outlast::{Error, Result};
use serde::{Deserialize, Serialize};

const LONGEST_SECONDS: u64 = 365 * 24 * 60 * 60;
const FARTHEST_YEARS: u64 = 10;
const MAX_TEXT_BYTES: usize = 256;

/// When it is first due. Exactly one of these is given, or none with a `cron`.
pub(crate) struct Start<'a> {
    pub delay_seconds: Option<u64>,
    pub at: Option<&'a str>,
}

/// How it repeats, if it does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repeat {
    /// In real time, counted from each firing.
    pub repeat_every_seconds: Option<u64>,
    /// By the wall clock, in five fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The zone of that clock. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

impl Repeat {
    /// The first time, in milliseconds since 1970. It is an error if the two make no sense together.
    pub(crate) fn first(&self, start: Start<'_>, now: SystemTime) -> Result<u64> {
        for (field, seconds) in [
            ("delaySeconds", start.delay_seconds),
            ("repeatEverySeconds", self.repeat_every_seconds),
        ] {
            if seconds.is_some_and(|seconds| !(1..=LONGEST_SECONDS).contains(&seconds)) {
                return Err(Error::bad_request(format!(
                    "`{field}` must be from 1 to {LONGEST_SECONDS}"
                )));
            }
        }
        let first = match (start.delay_seconds, start.at, &self.cron) {
            (Some(seconds), None, None) => Some(millis(now + Duration::from_secs(seconds))),
            (None, Some(at), None) => Some(self.read_time(at, now)?),
            (None, None, Some(_)) if self.repeat_every_seconds.is_none() => self.next(now)?,
            _ => {
                let rule = "give exactly one of `delaySeconds`, `at` and `cron`, and no `repeatEverySeconds` with `cron`";
                return Err(Error::bad_request(rule));
            }
        };
        self.zone()?;
        first.ok_or_else(|| Error::bad_request("`cron` names no time that will come"))
    }

    /// When it is due again if it fires at `now`, in milliseconds since 1970. The times that it has
    /// missed play no part, so they come to one firing.
    pub fn next(&self, now: SystemTime) -> Result<Option<u64>> {
        let Some(cron) = &self.cron else {
            return Ok(self
                .repeat_every_seconds
                .map(|seconds| millis(now + Duration::from_secs(seconds))));
        };
        let wrong = |why| Error::bad_request(format!("`cron` cannot be {cron:.100?}: {why}"));
        let is_usual = cron.len() <= MAX_TEXT_BYTES
            && (cron.trim().starts_with('@') || cron.split_whitespace().count() == 5);
        if !is_usual {
            return Err(wrong("it has five fields: minute, hour, day, month and weekday".into()));
        }
        let cron: Cron = cron.trim().parse().map_err(|error| wrong(format!("{error}")))?;
        let now =
            Timestamp::from_second((millis(now) / 1000) as i64)?.to_zoned_datetime(self.zone()?);
        Ok(cron
            .find_next_occurrence(&now, false)
            .ok()
            .map(|next| next.timestamp().as_millisecond() as u64))
    }

    fn zone(&self) -> Result<TimeZone> {
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        TimeZone::get(name.trim()).map_err(|_| {
            Error::bad_request(format!(
                "`timeZone` cannot be {name:.100?}; write it like Europe/Berlin"
            ))
        })
    }

    /// With a zone or an offset of its own, or else by the wall clock of the schedule's zone.
    fn read_time(&self, at: &str, now: SystemTime) -> Result<u64> {
        let wrong = |why: &str| Error::bad_request(format!("`at` cannot be {at:.100?}: {why}"));
        let (text, zone) = (at.trim(), self.zone()?);
        // The other two forms would take a zone in brackets, and ignore it.
        let time = match text.ends_with(']') {
            true => text.parse().map(|time: ZonedDateTime| time.timestamp()),
            false => text.parse().or_else(|_| zone.to_timestamp(text.parse()?)),
        };
        let time = time.map_err(|_| wrong("write it like 2030-01-31T09:00:00+01:00"))?;
        let at = u64::try_from(time.as_millisecond()).unwrap_or(0);
        match at.saturating_sub(millis(now)) {
            0 => Err(wrong("that has passed")),
            ahead if ahead / 1000 > FARTHEST_YEARS * LONGEST_SECONDS => {
                Err(wrong(&format!("that is more than {FARTHEST_YEARS} years ahead")))
            }
            _ => Ok(at),
        }
    }
}

/// A schedule as a person writes it: `every 2h`, a cron expression, a delay or a time.
pub(crate) struct When {
    repeat: Repeat,
    delay_seconds: Option<u64>,
    at: Option<String>,
}

impl When {
    /// Whether a time has passed is left for [`first`](Self::first) to say.
    pub fn read(text: &str, time_zone: Option<String>) -> Result<Self> {
        let (text, repeat) = (text.trim(), Repeat { time_zone, ..Repeat::default() });
        let mut when = Self { repeat, delay_seconds: None, at: None };
        let is_date = |(year, _): (&str, &str)| year.len() == 4 && year.parse::<u16>().is_ok();
        if let Some(interval) = text.to_lowercase().strip_prefix("every ") {
            when.repeat.repeat_every_seconds = Some(duration("schedule", interval)?.as_secs());
        } else if text.split_once('-').is_some_and(is_date) {
            when.at = Some(text.into());
        } else if text.starts_with('@') || text.split_whitespace().count() > 2 {
            when.repeat.cron = Some(text.into());
        } else if let Ok(delay) = duration("schedule", text) {
            when.delay_seconds = Some(delay.as_secs());
        } else {
            let forms = "write it like `every 2h`, `0 9 * * 1-5`, `30m` or `2030-01-31T09:00`";
            return Err(Error::bad_request(format!("`schedule` cannot be {text:.100?}: {forms}")));
        }
        when.repeat.zone()?;
        when.next(UNIX_EPOCH).map_err(|error| error.context("`schedule`"))?;
        Ok(when)
    }

    /// An interval begins at once.
    pub fn first(&self, now: SystemTime) -> Result<u64> {
        if self.repeat.repeat_every_seconds.is_some() {
            return Ok(millis(now));
        }
        let start = Start { delay_seconds: self.delay_seconds, at: self.at.as_deref() };
        self.repeat.first(start, now).map_err(|error| error.context("`schedule`"))
    }

    pub fn next(&self, now: SystemTime) -> Result<Option<u64>> {
        self.repeat.next(now)
    }
}

/// The value of the setting `key`, such as `90s`, `30m`, `2 hours` or `1d`.
pub(crate) fn duration(key: &str, text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let length = match unit.trim_start() {
        "s" | "sec" | "secs" | "second" | "seconds" => 1,
        "m" | "min" | "mins" | "minute" | "minutes" => 60,
        "h" | "hr" | "hrs" | "hour" | "hours" => 60 * 60,
        "d" | "day" | "days" => 24 * 60 * 60,
        "w" | "week" | "weeks" => 7 * 24 * 60 * 60,
        _ => 0,
    };
    let count = match &text[..text.len() - unit.len()] {
        "" => 1,
        digits => digits.parse().unwrap_or(u64::MAX),
    };
    match count.saturating_mul(length) {
        seconds @ 1..=LONGEST_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => Err(Error::bad_request(format!(
            "`{key}` cannot be {text:.100?}: write a time from 1s to 365d, like 30m, 2h or 3d"
        ))),
    }
}

pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub(crate) fn iso(millis: u64) -> String {
    Timestamp::from_millisecond(millis as i64).unwrap_or(Timestamp::MAX).to_string()
}
