//! History from one run to the next, and answers that are values.

use std::sync::Arc;

use outlast::{
    Conversation, ConversationStore, Error, KeyedHandler, async_trait,
    model::{Message, ModelError},
    session::{History, ReadHistory, read_history},
};
use parking_lot::Mutex;

use super::*;
use crate::support::assert_contains;

fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| message.text().to_owned()).collect()
}

#[tokio::test]
async fn a_passed_conversation_grows_however_the_turn_ends() {
    let model =
        Script::new().calls("slow", amount(1)).fails(ModelError::permanent("Down")).says("Back.");
    let mut world = handler(agent(&model).tools([slow("slow")]), async |ctx, agent| {
        let mut conversation =
            Conversation::from_messages([Message::user("Hi"), Message::assistant("Hello")])?;
        agent.run(&ctx, "One").continuing(&mut conversation).await.unwrap_err();
        let mut conversation: Conversation = serde_json::from_value(json!(conversation))?;
        agent.run(&ctx, "Two").continuing(&mut conversation).await?;
        Ok(texts(&conversation.messages()))
    })
    .await;
    let texts = world.call(RUN, &()).await.unwrap();
    assert_contains(&texts[5], "The turn above failed");
    assert_eq!(texts, json!(["Hi", "Hello", "One", "", "Took 1.", texts[5], "Two", "Back."]));
    assert_eq!(model.last_request().messages.len(), 7);
}

#[test]
fn a_malformed_history_is_refused() {
    let call = |id: &str| {
        Message::Assistant(Reply::calls([ToolCall {
            id: id.into(),
            name: "a".into(),
            arguments: "{}".into(),
        }]))
    };
    let result = |id: &str| Message::Tool { call_id: id.into(), content: "ok".into() };
    let cases = [
        (vec![Message::user(" ")], "message 1 is empty"),
        (vec![call("a")], "`a` has no result"),
        (vec![call("a"), Message::user("Hi"), result("a")], "message 2 comes before"),
        (vec![call("a"), result("a"), result("a")], "message 3 is a result"),
        (vec![call("a"), result("a"), call("a"), result("a")], "`a` again"),
    ];
    for (messages, expected) in cases {
        assert_contains(Conversation::from_messages(messages).err().unwrap(), expected);
    }
    let newer = serde_json::from_value::<Conversation>(json!({ "format": 2, "records": [] }));
    assert_contains(newer.err().unwrap(), "format 2");
}

#[tokio::test]
async fn an_object_stores_its_conversation_and_pages_it() {
    const ASK: KeyedHandler<String, String> = Handler::exclusive("Chat", "ask");
    const TWICE: KeyedHandler<(), Vec<Result<String>>> = Handler::exclusive("Chat", "twice");
    const PEEK: KeyedHandler<(), String> = Handler::shared("Chat", "peek");
    const READ: KeyedHandler<ReadHistory, (History, usize)> = Handler::shared("Chat", "read");
    let model = Script::new()
        .otherwise(|seen| Ok(Reply::text(format!("{} {}", seen.messages.len(), "x".repeat(500)))));
    let agent = agent(&model).build().unwrap();
    let mut world = World::of(move || {
        App::new(agent.clone())
            .bind(ASK, |ctx, agent: Agent, text| agent.run(&ctx, text).stored().text())
            .bind(PEEK, |ctx, agent: Agent, ()| agent.run(&ctx, "Hi").stored().text())
            .bind(TWICE, async |ctx, agent: Agent, ()| {
                Ok(outlast::join(["a", "b"].map(|it| agent.run(&ctx, it).stored().text())).await)
            })
            .bind(READ, async |ctx, _, read| {
                Ok((
                    read_history(&ctx, read).await?,
                    Conversation::stored(&ctx).await?.messages().len(),
                ))
            })
    })
    .await;
    for turn in 0..40 {
        assert!(
            world
                .call(ASK.key("ann"), &"Hi".into())
                .await
                .unwrap()
                .starts_with(&format!("{} ", 2 * turn + 1))
        );
    }
    assert!(world.call(ASK.key("bob"), &"Hi".into()).await.unwrap().starts_with("1 "));
    let (page, messages) =
        world.call(READ.key("ann"), &ReadHistory { from_sequence: 101, limit: 100 }).await.unwrap();
    assert_eq!((page.entries.len(), page.next_sequence, messages), (20, 121, 80));

    assert_contains(world.call(PEEK.key("ann"), &()).await.unwrap_err(), "cannot write");
    assert_eq!(model.requests().len(), 41);
    let twice = world.call(TWICE.key("eve"), &()).await.unwrap();
    assert_eq!(
        Vec::from_iter(twice.iter().filter_map(|it| Some(it.as_ref().err()?.code()))),
        [409]
    );
}

#[tokio::test]
async fn a_store_of_your_own_is_appended_to_once_with_the_version_loaded() {
    #[derive(Clone, Default)]
    struct Store(Arc<Mutex<Conversation>>);

    #[async_trait]
    impl ConversationStore for Store {
        async fn load(&self, ctx: &Context) -> Result<Conversation> {
            let stored = self.0.clone();
            ctx.step("load", async move { Ok(stored.lock().clone()) }).await
        }

        async fn append(&self, ctx: &Context, expected: u64, turn: Conversation) -> Result<()> {
            let stored = self.0.clone();
            let append = async move {
                let mut stored = stored.lock();
                (stored.version() == expected)
                    .then(|| stored.append(turn))
                    .ok_or(Error::new(409, "stale"))
            };
            ctx.step("append", append).await
        }
    }
    let (store, model) =
        (Store::default(), Script::new().says("A").says("B").taking(MINUTE).says("C"));
    let shared = store.clone();
    let mut world = handler(agent(&model), move |ctx, agent| {
        let store = shared.clone();
        async move { agent.run(&ctx, "Go").stored_in(&store).text().await }
    })
    .await;
    world.call(RUN, &()).await.unwrap();
    let overtaken = world.send(RUN, &()).await;
    world.call(RUN, &()).await.unwrap();
    assert_eq!(world.result::<Value>(&overtaken).await.unwrap_err().code(), 409);
    assert_eq!(texts(&store.0.lock().messages()), ["Go", "A", "Go", "C"]);
}

#[tokio::test]
async fn a_typed_answer_is_checked_and_a_wrong_one_costs_a_step() {
    let model = Script::new()
        .says(r#"{"amount":5000}"#)
        .says("```json\n{\"amount\":5}\n```")
        .says(r#"{"value":[18446744073709551615]}"#);
    let mut world = handler(agent(&model), async |ctx, agent| {
        let outcome = agent.run(&ctx, "Go").with(AgentBuilder::output::<Amount>).await?;
        Ok((
            outcome.steps,
            outcome.into_value::<Amount>()?,
            agent.run(&ctx, "Go").value::<Vec<u64>>().await?,
        ))
    })
    .await;
    assert_eq!(world.call(RUN, &()).await.unwrap(), json!([2, { "amount": 5 }, [u64::MAX]]));
    let requests = model.requests();
    assert_eq!(requests[0].options.output_schema.as_ref().unwrap()["required"], json!(["amount"]));
    assert_contains(requests[1].last(), "/amount");
}

#[tokio::test]
async fn a_required_final_value_is_not_met_by_prose_or_a_wrong_value() {
    let model = Script::new()
        .says("It is five.")
        .calls("finish", json!({ "value": amount(5000) }))
        .calls_all([("finish", json!({ "value": amount(4) })), ("job", amount(1))])
        .says("Waiting.")
        .calls("finish", json!({ "value": amount(5) }));
    let agent = agent(&model).tools([slow("job").background()]).output::<Amount>().require_finish();
    let outcome = run(agent).await.unwrap();
    assert_eq!(
        json!(outcome.ending),
        json!({ "status": "completed", "response": r#"{"amount":5}"#, "isJson": true, "tool": "finish" })
    );
    let told = Vec::from_iter(model.requests().into_iter().map(|seen| seen.last().to_owned()));
    assert_contains(&told[1], "Call `finish`");
    assert_eq!(code(&told[2]), "error invalid_input");
    assert_contains(&told[3], "Wait for them");
}

#[tokio::test]
async fn a_tool_can_end_the_turn_and_the_conversation_goes_on() {
    let model =
        Script::new().calls("pay", amount(5000)).calls("pay", amount(5)).says("Prose will do.");
    let mut world =
        World::new(agent(&model).tools([pay(&Effects::default()).ends_turn()]).allow_finish())
            .await;
    world.ask("Go").await;
    assert_eq!(world.answer().await.text, "Paid 5.");
    world.ask("More").await;
    assert_eq!(world.answer().await.text, "Prose will do.");
    assert_eq!(model.last_request().results(), ["Paid 5."]);
}
