//! Cursors of the live stream. Whatever one says, the stream never quietly skips or repeats.

use futures::TryStreamExt;
use outlast::live::{self, Cursor, Event};
use outlast_service::AGENT;
use serde_json::json;

use super::{assert_has_not_panicked, mutators};
use crate::support::{Backend, in_time, outside::Writing, world::World};

const DRAFT: &str = "Zoë pays €5.";

/// An agent whose model has written [`DRAFT`], and no more.
struct Thinking {
    agent: String,
    /// At the end of that.
    cursor: Cursor,
    _writing: Writing,
}

impl Thinking {
    async fn start(world: &World, agent: String) -> Self {
        world.post(&format!("/Agent/{agent}/ask"), json!({ "message": "Hi" })).await;
        let writing = Writing::next(world).await;
        writing.text(DRAFT);
        let mut events = live::connect(&world.api, None, &agent, Cursor::default()).unwrap();
        loop {
            if let (Event::Delta(_), cursor) = events.try_next().await.unwrap().unwrap() {
                return Self { agent, cursor, _writing: writing };
            }
        }
    }

    async fn assert_resumes_from(&self, world: &World, cursor: Cursor) {
        let mut events = live::connect(&world.api, None, &self.agent, cursor.clone()).unwrap();
        let (mut sequences, mut text, mut is_withdrawn) = (Vec::new(), String::new(), false);
        loop {
            match events.try_next().await.unwrap().unwrap().0 {
                Event::Entry { entry, .. } => sequences.push(entry.sequence),
                Event::Delta(delta) => text += &delta.text,
                Event::Gap | Event::Reset => is_withdrawn = true,
                _ => break,
            }
        }
        let last = self.cursor.sequence();
        assert_eq!(sequences, Vec::from_iter(cursor.sequence().min(last) + 1..=last), "{cursor}");
        let place = cursor.to_string().split('.').nth(2).map(|bytes| bytes.parse().unwrap());
        assert_eq!(text, DRAFT[place.filter(|_| !is_withdrawn).unwrap_or(0)..], "{cursor}");
    }
}

#[tokio::test]
async fn a_stream_goes_on_from_any_cursor_or_says_that_it_cannot() {
    let world = World::start(Backend::Sqlite).await;
    let mut thinking = None;
    for (case, mut mutator) in mutators(300).enumerate() {
        // Each stream leaves a watcher for a while, and an agent may have only so many.
        if case % 500 == 0 {
            if let Some(Thinking { agent, .. }) = &thinking {
                world.client().call(AGENT.erase.key(agent), &()).await.unwrap();
            }
            thinking = Some(in_time(Thinking::start(&world, case.to_string())).await);
        }
        let thinking = thinking.as_ref().unwrap();
        let good = thinking.cursor.to_string();
        let mut parts = Vec::from_iter(good.split('.').map(Vec::from));
        for _ in mutator.times() {
            let at = mutator.below(parts.len());
            match (mutator.below(4), parts.get_mut(at)) {
                (0, Some(part)) => *part = mutator.below(DRAFT.len() + 2).to_string().into(),
                (1 | 2, Some(part)) => mutator.bytes(part),
                _ => mutator.list(&mut parts),
            }
        }
        match String::from_utf8_lossy(&parts.join(&b'.')).parse::<Cursor>() {
            Ok(cursor) => {
                assert_eq!(cursor.to_string().parse::<Cursor>().unwrap(), cursor);
                in_time(thinking.assert_resumes_from(&world, cursor)).await;
            }
            Err(error) => assert_eq!(error.code(), 400),
        }
    }
    assert_has_not_panicked(&world);
}
