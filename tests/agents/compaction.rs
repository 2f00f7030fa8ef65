//! Conversations that outgrow the window.

use outlast::{
    Conversation,
    model::{Message, ModelError, Usage},
    session::TurnStatus,
    testing::Seen,
};

use super::*;
use crate::support::assert_contains;

const WINDOW: u64 = 8_000;

/// Returns `amount` hundred characters.
fn fetch() -> Tool {
    Tool::new("fetch", "", async |_, Amount { amount }| Ok("word ".repeat(20 * amount as usize)))
        .safe_to_repeat()
}

fn tokens(seen: &Seen) -> u64 {
    let bytes = seen
        .messages
        .iter()
        .map(|it| it.text().len() + it.calls().iter().map(|it| it.arguments.len()).sum::<usize>());
    (seen.instructions.len() + bytes.sum::<usize>()) as u64 / 4
}

fn fetching(steps: usize, hundreds: u32) -> Script {
    (0..steps).fold(Script::new(), |script, _| script.calls("fetch", amount(hundreds)))
}

fn summariser() -> Script {
    let count = std::sync::atomic::AtomicUsize::new(1);
    Script::new().otherwise(move |_| {
        Ok(Reply::text(format!(
            "Summary <{}>",
            count.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        )))
    })
}

fn small(model: &Script, summariser: &Script) -> AgentBuilder {
    agent(model)
        .tools([fetch()])
        .context_window(WINDOW)
        .max_steps(500)
        .compaction_model(summariser.clone())
}

#[track_caller]
fn assert_sound(requests: &[Seen]) {
    for seen in requests {
        assert!(tokens(seen) < WINDOW, "a request has {} tokens", tokens(seen));
        Conversation::from_messages(seen.messages.clone()).unwrap();
    }
}

#[tokio::test]
async fn a_long_turn_stays_inside_the_window_and_keeps_its_request() {
    let (summariser, events) = (summariser(), Effects::default());
    let model = Script::new().calls("sleep", json!({ "durationSeconds": 60 }));
    let model = (0..40)
        .fold(model, |script, _| script.calls_all([("fetch", amount(15)), ("fetch", amount(5))]))
        .says("Early.")
        .says("Done.");
    let mut world = handler(
        listening(small(&model, &summariser), &events).tools([Tool::sleep()]),
        async |ctx, agent| {
            let mut conversation = Conversation::default();
            agent.run(&ctx, "Find the part.").continuing(&mut conversation).await?;
            Ok(conversation.messages().len())
        },
    )
    .await;
    let run = world.send(RUN, &()).await;
    world.crash_and_restart().await;
    assert_eq!(world.result::<Value>(&run).await.unwrap(), 1 + 2 + 40 * 3 + 2);

    let (requests, summaries) = (model.requests(), summariser.requests());
    assert_sound(&requests);
    assert_sound(&summaries);
    assert_eq!(
        (requests.len(), types(&events).iter().filter(|it| *it == "compacted").count()),
        (43, summaries.len())
    );
    let shortened = requests.windows(2).filter(|pair| {
        !json!(pair[1].messages)
            .as_array()
            .unwrap()
            .starts_with(json!(pair[0].messages).as_array().unwrap())
    });
    assert!(summaries.len() > 3 && shortened.count() == summaries.len());

    let last = &requests[42].messages;
    assert_contains(last[0].text(), &format!(r"Summary \u003c{}\u003e", summaries.len()));
    assert_contains(last[0].text(), "still pending: call1");
    assert_eq!(last[1].text(), "Find the part.");
    assert_contains(summaries[1].last(), r"Summary \u003c1");
}

#[tokio::test]
async fn the_providers_count_corrects_the_guess() {
    let (summariser, usage) = (summariser(), Usage { input: 4_700, output: 1, ..Usage::default() });
    let model =
        fetching(5, 15).replies(Reply { usage, ..calling("fetch", amount(15)) }).says("Done.");
    answer(small(&model, &summariser)).await;
    assert_eq!(summariser.requests().len(), 1);
}

#[tokio::test]
async fn a_failed_summary_keeps_the_history_until_it_cannot_fit() {
    let (summariser, events) = (
        Script::new().says("Earlier work.").otherwise(|_| Ok(Reply::text(" "))),
        Effects::default(),
    );
    let model = fetching(30, 20).says("Done.");
    answer(listening(small(&model, &summariser), &events)).await;
    assert_sound(&model.requests());
    let events = Vec::from_iter(
        events
            .all()
            .into_iter()
            .filter(|it| it.contains("compacted") || it.contains("summary_failed")),
    );
    assert_eq!(events[0], r#"{"type":"compacted","cause":"threshold","summarized":true}"#);
    assert!(events[1].contains("blank") && events[2].contains("blank"), "{events:?}");
    assert_eq!(events[3], r#"{"type":"compacted","cause":"window","summarized":false}"#);
    let note = model.last_request().messages[0].text().to_owned();
    assert!(
        note.contains("Earlier work.") && note.contains("Already called in this turn: fetch"),
        "{note}"
    );
}

#[tokio::test]
async fn a_batch_larger_than_the_window_is_clipped_and_no_summary_is_needed() {
    let model = Script::new().calls_all(vec![("fetch", amount(35)); 40]).says("Done.");
    let summariser = Script::new();
    answer(small(&model, &summariser).without_compaction()).await;
    assert_sound(&model.requests());
    assert_eq!((model.last_request().results().len(), summariser.requests().len()), (40, 0));
}

#[tokio::test]
async fn an_overflow_is_halved_once_and_a_second_fails_with_413() {
    let overflow = || ModelError::overflow("Too long");
    let (model, summariser) = (fetching(8, 50).fails(overflow()).says("Done."), summariser());
    answer(small(&model, &summariser).context_window(1_000_000)).await;
    let requests = model.requests();
    assert!(
        tokens(&requests[9]) <= tokens(&requests[8]) / 2
            && tokens(&summariser.last_request()) <= tokens(&requests[8]) * 6 / 10
    );

    let model = fetching(8, 50).fails(overflow()).fails(overflow());
    assert_eq!(
        run(small(&model, &summariser).context_window(1_000_000)).await.unwrap_err().code(),
        413
    );
}

#[tokio::test]
async fn a_steer_waits_for_a_summary_and_is_never_summarised_away() {
    let summariser =
        Script::new().says("Summary.").taking(MINUTE).otherwise(|_| Ok(Reply::text("Summary.")));
    let model = fetching(30, 20).says("Done.");
    let mut world = World::new(small(&model, &summariser)).await;
    world.ask("Go").await;
    let asked = model.requests().len();
    world.steer("Only blue ones").await;
    assert_eq!((model.requests().len(), summariser.requests().len()), (asked, 1));
    assert_eq!(world.answer().await.status, TurnStatus::Completed);
    assert_contains(model.last_request().messages[2].text(), "Only blue ones");
}

#[tokio::test]
async fn between_turns_a_summary_is_written_without_holding_anyone_up() {
    let summariser = Script::new()
        .says("Quiet summary.")
        .taking(10 * MINUTE)
        .says("Stale summary.")
        .taking(10 * MINUTE)
        .says("Urgent summary.");
    let model = Script::new().otherwise(|_| Ok(Reply::text("reply ".repeat(150))));
    let mut world = World::new(small(&model, &summariser)).await;
    let chat_until = async |world: &mut World, summaries| {
        while summariser.requests().len() < summaries {
            world.ask("Tell me more").await;
            world.answer().await;
        }
    };
    let start = world.now();
    chat_until(&mut world, 1).await;
    world.ask("Meanwhile").await;
    world.answer().await;
    assert!(world.now() < start + MINUTE);
    let entries = world.history().await.len();
    world.advance(11 * MINUTE).await;
    assert_eq!(world.history().await.len(), entries);
    world.ask("Later").await;
    assert_contains(model.last_request().messages[0].text(), "Quiet summary.");
    assert!(
        model.last_request().messages.iter().map(Message::text).any(|text| text == "Meanwhile")
    );

    chat_until(&mut world, 3).await;
    world.advance(11 * MINUTE).await;
    world.ask("Last").await;
    assert_contains(model.last_request().messages[0].text(), "Urgent summary.");
    assert_sound(&model.requests());
}

#[tokio::test]
async fn a_turn_that_rolls_over_goes_on_from_its_checkpoint() {
    let (model, summariser) = (fetching(450, 20).says("Done.").says("Again."), summariser());
    let invocations = Effects::default();
    let noted = invocations.clone();
    let agent = small(&model, &summariser).tools_from(move |cx| {
        let noting = noted.step(&cx, cx.invocation_id());
        async { noting.await.map(|()| outlast::Toolset::default()) }
    });
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    assert_eq!(world.answer().await.text, "Done.");
    assert!(invocations.all().len() > 2);
    world.crash_and_restart().await;
    world.ask("More").await;
    let requests = model.requests();
    assert_sound(&requests);
    let shortened =
        requests.windows(2).filter(|pair| pair[1].messages.len() < pair[0].messages.len());
    assert_eq!((requests.len(), shortened.count()), (452, summariser.requests().len()));
}
