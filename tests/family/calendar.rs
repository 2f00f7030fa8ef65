//! When a schedule is next due, at times that the test chooses.

use std::time::SystemTime;

use jiff::{Timestamp, ToSpan};
use outlast_service::agent::schedules::Repeat;

fn in_berlin(cron: &str) -> Repeat {
    Repeat { cron: Some(cron.into()), time_zone: Some("Europe/Berlin".into()), ..Repeat::default() }
}

fn next(repeat: &Repeat, now: Timestamp) -> Timestamp {
    let next = repeat.next(SystemTime::try_from(now).unwrap()).unwrap().unwrap();
    Timestamp::from_millisecond(next as i64).unwrap()
}

/// The firings that follow one at `last`, each of them on time.
#[track_caller]
fn assert_fires(repeat: &Repeat, last: &str, expected: &[&str]) {
    let mut now: Timestamp = last.parse().unwrap();
    for expected in expected {
        now = next(repeat, now);
        assert_eq!(now, expected.parse().unwrap(), "{repeat:?}, from {last}");
    }
}

#[test]
fn a_time_that_the_clocks_skip_fires_once_as_they_change() {
    let days = ["2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"];
    assert_fires(&in_berlin("30 2 * * *"), "2027-03-27T02:30+01:00", &days);
}

#[test]
fn a_time_that_comes_twice_fires_once() {
    let (daily, next_day) = (in_berlin("30 2 * * *"), "2027-11-01T02:30+01:00");
    assert_fires(&daily, "2027-10-30T02:30+02:00", &["2027-10-31T02:30+02:00", next_day]);
    // Even if that firing was late, and fell in the hour that is repeated.
    for late in ["2027-10-31T02:45+02:00", "2027-10-31T02:10+01:00", "2027-10-31T02:45+01:00"] {
        assert_fires(&daily, late, &[next_day]);
    }
}

#[test]
fn what_is_hourly_keeps_to_real_hours() {
    let interval = Repeat { repeat_every_seconds: Some(3600), cron: None, ..in_berlin("") };
    for hourly in [interval, in_berlin("0 * * * *")] {
        let spring = ["2027-03-28T03:00+02:00", "2027-03-28T04:00+02:00"];
        assert_fires(&hourly, "2027-03-28T01:00+01:00", &spring);
        let autumn = ["2027-10-31T02:00+02:00", "2027-10-31T02:00+01:00", "2027-10-31T03:00+01:00"];
        assert_fires(&hourly, "2027-10-31T01:00+02:00", &autumn);
    }
}

#[test]
fn a_firing_that_is_two_days_late_is_followed_by_no_others_that_were_missed() {
    let recovery = "2027-06-03T09:20+02:00";
    assert_fires(&in_berlin("0 * * * *"), recovery, &["2027-06-03T10:00+02:00"]);
    let interval = Repeat { repeat_every_seconds: Some(3600), ..Repeat::default() };
    assert_fires(&interval, recovery, &["2027-06-03T10:20+02:00"]);
}

/// A time that is not ahead would make it fire again at once, for as long as that lasted.
#[test]
fn the_next_time_is_ahead_at_every_moment_around_a_change() {
    for cron in
        ["30 2 * * *", "15,45 2 * * *", "*/15 * * * *", "*/20 2 * * *", "0 1-3 * * *", "@daily"]
    {
        for midnight in ["2027-03-28T00:00+01:00", "2027-10-31T00:00+02:00"] {
            for now in midnight.parse::<Timestamp>().unwrap().series(5.minutes()).take(60) {
                let ahead = now.duration_until(next(&in_berlin(cron), now));
                assert!(
                    ahead.is_positive() && ahead.as_hours() <= 25,
                    "{cron} at {now}: {ahead:#}"
                );
            }
        }
    }
}
