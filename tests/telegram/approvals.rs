//! Deciding agents' approvals. Those of tasks are in `tasks`.

use super::{stand_in::Sent, *};

on_every_backend!(a_button_decides_once_and_only_for_a_listed_user);
on!(typed_commands_decide_and_late_presses_are_told_what_holds: sqlite = Sqlite);
on!(a_long_question_has_its_buttons_last_and_hides_nothing: sqlite = Sqlite);

/// Has the model of the running turn ask a person, and waits for the notice that has the buttons.
async fn ask_a_person(world: &World, telegram: &BotApi, question: &str) -> Sent {
    let before = telegram.sent().len();
    let call = (&*format!("ask{before}"), "humanApproval", json!({ "question": question }));
    world.model.next().await.call(&[call]);
    world.model.next().await.say("Too early.");
    let notice = || telegram.sent().into_iter().skip(before).find(|it| !it.buttons.is_empty());
    eventually(async || notice()).await
}

fn id_in(notice: &Sent) -> &str {
    notice.text.rsplit_once("Id: ").unwrap().1
}

async fn a_button_decides_once_and_only_for_a_listed_user(backend: Backend) {
    let in_group = |serve: &mut Command| _ = serve.env("OUTLAST_TELEGRAM_CHAT", GROUP.to_string());
    let (mut world, telegram) = serve_with(backend, in_group).await;
    world.ask("Pay Bob.").await;
    let notice = ask_a_person(&world, &telegram, "Pay Bob $40?").await;
    assert_eq!(notice.chat, GROUP);
    assert_contains(&notice.text, "Approval needed by a\n\nPay Bob $40?");
    assert_contains(telegram.press(STRANGER, &notice, "Approve").await, "not among");
    telegram.message(STRANGER, GROUP, json!({ "text": format!("/approve {}", id_in(&notice)) }));
    telegram.all_confirmed().await;
    world.sees("progress waiting").await;

    if backend != Backend::Replaying {
        world.crash_and_restart().await;
    }
    assert_eq!(telegram.press(ANN, &notice, "Reject").await, "Rejected.");
    assert_eq!(telegram.press(ANN, &notice, "Approve").await, "It was already rejected.");
    let closed = telegram.sees("Pay Bob").await;
    assert_eq!(telegram.press(ANN, &closed, "Rejected").await, "It was already rejected.");
    eventually(async || {
        let request = world.model.next().await;
        let is_told = request.last().contains("It was not approved");
        request.say("Not paid.");
        is_told.then_some(())
    })
    .await;
}

async fn typed_commands_decide_and_late_presses_are_told_what_holds(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    telegram.write(ANN, "/approvals");
    telegram.write(ANN, "/approve");
    telegram.write(ANN, "/approve approval_0");
    telegram.sees("No such approval is waiting.").await;
    assert_contains(telegram.texts(ANN).join("|"), "Nothing waits for a decision.|Write /approve");

    telegram.write(ANN, "Pay Cy.");
    let cy = ask_a_person(&world, &telegram, "Pay Cy?").await;
    let forwarded = json!({ "text": format!("/approve {}", id_in(&cy)), "forward_origin": {} });
    telegram.message(ANN, GROUP, forwarded);
    telegram.write(ANN, &format!("/reject {}  Too  much.", id_in(&cy)));
    let request = world.model.next().await;
    assert_contains(request.last(), "It was not approved. Reason: Too  much.");
    request.say("Cy is not paid.");
    telegram.sees("Cy is not paid.").await;

    world.ask("Pay Di.").await;
    let di = ask_a_person(&world, &telegram, "Pay Di?").await;
    eventually(async || world.post("/Agents/approvals", json!({})).await.1.get(0).map(drop)).await;
    telegram.message(ANN, GROUP, json!({ "text": "/approvals@some_bot" }));
    let again = eventually(async || telegram.sent().into_iter().find(|it| it.chat == GROUP)).await;
    assert_eq!((&again.text, &again.buttons), (&di.text, &di.buttons));
    world
        .agent("resolveApproval", json!({ "approvalId": id_in(&di), "decision": "approved" }))
        .await;
    assert_eq!(telegram.press(ANN, &again, "Reject").await, "It was already approved.");

    let ed = ask_a_person(&world, &telegram, "And Ed?").await;
    world.interrupt("Enough.").await;
    world.model.next().await.say("Stopped.");
    assert_contains(telegram.press(ANN, &ed, "Approve").await, "no longer wanted");
}

async fn a_long_question_has_its_buttons_last_and_hides_nothing(backend: Backend) {
    let (world, telegram) = serve(backend).await;
    world.ask("Pay.").await;
    let question = format!("Pay \u{202e}0001$ to नमस्ते 👩\u{200d}💻?\n{}", "x".repeat(4_020));
    let last = ask_a_person(&world, &telegram, &question).await;
    let sent = telegram.sent();
    assert_eq!((sent.len(), last.id, sent[0].buttons.len()), (2, 1, 0));
    assert_contains(&sent[0].text, "Pay \\u{202e}0001$ to नमस्ते 👩\u{200d}💻?");
    assert_eq!(telegram.press(ANN, &last, "Approve").await, "Approved.");
}
