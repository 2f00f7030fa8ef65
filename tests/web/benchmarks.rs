//! How soon a long history opens. Run it with `scripts/bench`.

use super::{grow_history, last_sequence, page::Page, say};
use crate::support::{Backend, world::World};

const ENTRIES: u64 = if cfg!(debug_assertions) { 3_000 } else { 100_000 };

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn opening_a_long_history() {
    let world = World::start(Backend::Sqlite).await;
    grow_history(&world, ENTRIES).await;
    for number in 1..=40 {
        say(
            &world,
            "More",
            &format!("Answer {number}.\n\n{}", "- Some **words** in a list\n".repeat(10)),
        )
        .await;
    }
    let mut times = Vec::new();
    for _ in 0..5 {
        // A new browser has nothing cached.
        let mut page = Page::blank(&world);
        page.assert_no_faults().await;
        page.act(&["open", "/?agent=a"]).await;
        times.push(page.read::<u64>(&["timeTo", "Answer 40."]).await);
    }
    times.sort_unstable();
    let entries = last_sequence(&world).await;
    println!("{entries} entries, to the last answer: median {} ms, most {} ms", times[2], times[4]);
}
