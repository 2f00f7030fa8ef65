//! A long history and a long answer, in the browser. Run them with `scripts/bench`.

use super::page::{MESSAGE, Page};
use crate::benchmarks::{
    ENGINES,
    service::{END, agent_with_past, new_id, start, with_model, write_tokens},
    table::{Cost, heading, row, sized},
};

const USUAL_ENTRIES: usize = sized(10_000);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn web_ui() {
    for backend in ENGINES {
        heading(format!("The web UI, {backend:?}"));
        let world = &start(backend).await;
        row("Opening a history of N entries", USUAL_ENTRIES, async |n| {
            let path = format!("/?agent={}", agent_with_past(world, n, 2).await.0);
            let open = async || {
                // A new browser has nothing cached.
                let mut page = Page::blank(world);
                page.assert_no_faults().await;
                let opening = async {
                    page.act(&["open", &path]).await;
                    page.act(&["timeTo", END]).await;
                };
                Cost::of(world.process.id(), opening).await
            };
            Cost::median(3, open).await
        })
        .await;

        let mut page = Page::blank(world);
        let ask = async |n| {
            page.act(&["open", &format!("/?agent={}", new_id())]).await;
            page.act(&["fill", MESSAGE, "Go"]).await;
            let asking = async {
                page.act(&["press", MESSAGE, "Enter"]).await;
                page.act(&["timeTo", END]).await;
            };
            with_model(world, |request| write_tokens(request, n), asking).await
        };
        row("An answer of N tokens", 1_000, ask).await;
        page.assert_no_faults().await;
    }
}
