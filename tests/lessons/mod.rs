//! Each lesson in `examples/lessons` does what it says that it teaches.

mod ag_ui;
mod mcp;
mod outside_agent;
mod running;
mod sandbox_and_search;

use std::{fs, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;

use self::running::{LESSONS, Lesson};
use crate::support::{
    Backend, assert_contains, eventually,
    outside::{Request, chunk, event},
    process::{clean, example},
};

macro_rules! on_sqlite_and_in_replay {
    ($($name:ident),+ $(,)?) => {$( on!($name: sqlite = Sqlite, replaying = Replaying); )+};
}

on_sqlite_and_in_replay!(
    a_question_is_answered,
    a_flaky_tool_is_retried_but_a_coded_error_is_not,
    each_key_keeps_its_history_through_a_crash,
    an_answer_that_does_not_fit_its_type_is_sent_back,
    reviews_end_at_approval_or_after_three_rounds,
    every_pending_approval_is_listed_and_decided_once,
    the_first_success_wins_and_the_loser_is_joined,
    workers_overlap_and_cite_only_what_they_read,
    a_stored_turn_is_steered_approved_and_interrupted,
    a_service_keeps_its_own_rules,
    a_question_goes_to_the_desk_for_its_topic,
    bookings_together_stay_within_the_allowance,
    two_reviews_overlap_and_both_reach_the_author,
    a_subscriber_misses_no_update_between_subscriptions,
    a_skill_is_shown_only_once_it_is_loaded,
    a_program_adds_up_a_hundred_calls,
    one_tool_is_found_among_thousands,
    one_reminder_is_delivered_and_another_cancelled,
    sub_agents_spend_the_budget_of_their_lead,
    a_handoff_changes_the_tools_and_keeps_the_guard,
    a_long_log_is_previewed_paged_and_summarised,
    only_a_value_ends_the_turn,
    an_attachment_is_shown_in_later_turns_too,
    only_the_labelled_handler_becomes_a_tool,
    a_session_queues_a_message_and_survives_a_crash,
);

fn instructions(request: &Request) -> &str {
    let system = request.messages().iter().find(|message| message["role"] == "system");
    system.map_or("", |message| message["content"].as_str().unwrap())
}

fn tool_names(request: &Request) -> Vec<&str> {
    let tools = request.body["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

fn texts(request: &Request) -> Vec<&str> {
    request.messages().iter().filter_map(|message| message["content"].as_str()).collect()
}

fn say_json(request: Request, value: Value) {
    request.say(&value.to_string());
}

/// Waits until `target` lists this many approvals at `pointer`, and returns them.
async fn approvals(lesson: &Lesson, target: &str, pointer: &str, count: usize) -> Vec<Value> {
    eventually(async || {
        let listed = lesson.call(target, ()).await.pointer(pointer)?.as_array()?.clone();
        (listed.len() == count).then_some(listed)
    })
    .await
}

fn choice(approval: &Value, approved: bool) -> Value {
    json!({ "approvalId": approval["approvalId"], "approved": approved })
}

async fn a_question_is_answered(backend: Backend) {
    let lesson = Lesson::start("01", backend).await;
    let ask = lesson.begin("Hello/ask", "Why?");
    let request = lesson.next().await;
    assert_eq!(texts(&request), ["Answer in one sentence.", "Why?"]);
    request.say("Because.");
    assert_eq!(ask.succeeds().await, "Because.");
    assert_eq!(lesson.count(), 1);
}

async fn a_flaky_tool_is_retried_but_a_coded_error_is_not(backend: Backend) {
    let lesson = Lesson::start("02", backend).await;
    let ask = lesson.begin("TicketLookup/ask", "41 and 9?");
    lesson.next().await.call(&[("known", "lookup", json!({ "ticket": 41 }))]);
    lesson.next().await.call(&[("unknown", "lookup", json!({ "ticket": 9 }))]);
    let request = lesson.next().await;
    assert_contains(request.result("known"), "printer");
    assert_contains(request.result("unknown"), "not_found");
    request.say("One is open.");
    assert_eq!(ask.succeeds().await, "One is open.");
    assert_eq!(lesson.printed(), [["Querying ticket 41"; 3], ["Querying ticket 9"; 3]].concat());
}

async fn each_key_keeps_its_history_through_a_crash(backend: Backend) {
    let mut lesson = Lesson::start("03", backend).await;
    let ask = lesson.begin("ChatSession/ada/ask", "I have a cat.");
    lesson.next().await.say("Nice.");
    ask.succeeds().await;
    lesson.crash_and_restart().await;

    for (key, seen) in [("ada", &["I have a cat.", "Nice.", "Pets?"][..]), ("bob", &["Pets?"])] {
        let ask = lesson.begin(&format!("ChatSession/{key}/ask"), "Pets?");
        let request = lesson.next().await;
        assert_eq!(texts(&request), seen);
        request.say("Perhaps.");
        ask.succeeds().await;
    }
}

async fn an_answer_that_does_not_fit_its_type_is_sent_back(backend: Backend) {
    let lesson = Lesson::start("04", backend).await;
    let classify = lesson.begin("TicketTriage/classify", "Charged twice!");
    let request = lesson.next().await;
    assert_contains(&request.body, "urgency");
    say_json(request, json!({ "category": "billing", "urgency": 11 }));
    let request = lesson.next().await;
    assert_contains(request.last(), "does not fit");
    say_json(request, json!({ "category": "billing", "urgency": 4 }));
    assert_eq!(classify.succeeds().await, json!({ "category": "billing", "urgency": 4 }));
}

async fn reviews_end_at_approval_or_after_three_rounds(backend: Backend) {
    let lesson = Lesson::start("05", backend).await;
    for verdicts in [&[false, true][..], &[false, false, false]] {
        let generate = lesson.begin("CodeReview/generate", "A median");
        for (round, approved) in (1..).zip(verdicts) {
            let writer = lesson.next().await;
            assert_eq!(writer.messages().len(), 2 * round, "the writer keeps its drafts");
            assert_contains(writer.last(), if round == 1 { "A median" } else { "Mind NaN." });
            writer.say(&format!("draft {round}"));
            let reviewer = lesson.next().await;
            assert_eq!(reviewer.messages().len(), 2, "the reviewer starts afresh");
            assert_contains(reviewer.last(), &format!("draft {round}"));
            say_json(reviewer, json!({ "approved": approved, "feedback": "Mind NaN." }));
        }
        let reviewed = generate.succeeds().await;
        assert_eq!(reviewed["code"], format!("draft {}", verdicts.len()));
        assert_eq!(reviewed["review"]["approved"], verdicts.contains(&true));
    }
}

async fn every_pending_approval_is_listed_and_decided_once(backend: Backend) {
    let (status, approve) = ("TicketApproval/desk/status", "TicketApproval/desk/approve");
    let mut lesson = Lesson::start("06", backend).await;
    let sent = lesson.call("TicketApproval/desk/ask/send", "Close both").await;
    let close = |id, number: u32| (id, "closeTicket", json!({ "number": number }));
    lesson.next().await.call(&[close("a", 41), close("b", 42)]);
    let mut pending = approvals(&lesson, status, "", 2).await;
    pending.sort_by_key(|approval| approval["calls"][0]["input"]["number"].as_u64());
    assert!(lesson.printed().is_empty());
    lesson.crash_and_restart().await;

    let both_at_once = [(); 2].map(|()| lesson.status_of(approve, choice(&pending[0], true)));
    let mut statuses = outlast::join(both_at_once).await;
    statuses.sort();
    assert_eq!(statuses, [200, 409]);
    assert_eq!(lesson.call(status, ()).await, json!([pending[1]]));
    lesson.call(approve, choice(&pending[1], false)).await;
    assert_eq!(lesson.status_of(approve, choice(&pending[1], true)).await, 409);

    let request = lesson.next().await;
    assert_eq!(request.result("a"), "Closed.");
    assert_contains(request.result("b"), "denied");
    request.say("One is closed.");
    assert_eq!(lesson.result_of(&sent).await, "One is closed.");
    assert_eq!(lesson.printed(), ["Closed ticket 41"]);
}

async fn the_first_success_wins_and_the_loser_is_joined(backend: Backend) {
    let lesson = Lesson::start("07", backend).await;
    let race = lesson.begin("RacingAgents/answer", "Prime?");
    let (winner, loser) = (lesson.next().await, lesson.next().await);
    winner.say("No.");
    if backend == Backend::Replaying {
        // The handler hears of the winner only once both steps have ended.
        tokio::time::sleep(Duration::from_millis(500)).await;
        loser.say("Too late.");
    } else {
        loser.abandoned().await;
    }
    let loser = |race: &Value| race["losers"][0]["status"].clone();
    let race = race.succeeds().await;
    assert_eq!((&race["answer"], loser(&race)), (&json!("No."), json!("interrupted")));

    let race = lesson.begin("RacingAgents/answer", "Prime?");
    let (first, second) = (lesson.next().await, lesson.next().await);
    first.refuse(404, "No such model");
    tokio::time::sleep(Duration::from_millis(100)).await;
    second.say("Still no.");
    let race = race.succeeds().await;
    assert_eq!((&race["answer"], loser(&race)), (&json!("Still no."), json!("failed")));
    assert_eq!(lesson.count(), 4, "nobody sums up");
}

async fn workers_overlap_and_cite_only_what_they_read(backend: Backend) {
    let lesson = Lesson::start("08", backend).await;
    let report = lesson.begin("ResearchReport/generate", "A second shop?");
    say_json(lesson.next().await, json!({ "questions": ["Rent?", "Staff?"] }));
    let (careless, other) = (lesson.next().await, lesson.next().await);

    say_json(careless, json!({ "answer": "A guess.", "citations": ["rents"] }));
    let careless = lesson.next().await;
    assert_contains(careless.last(), "You cite `rents`, and have not read it.");
    careless.call(&[("r", "read", json!({ "name": "rents" }))]);
    say_json(lesson.next().await, json!({ "answer": "From 2,400.", "citations": ["rents"] }));
    say_json(other, json!({ "answer": "Unknown.", "citations": [] }));

    let writer = lesson.next().await;
    assert_contains(writer.last(), "From 2,400.");
    assert_contains(writer.last(), "Unknown.");
    assert!(!writer.last().contains("A guess."));
    writer.say("Open it.");
    assert_eq!(report.succeeds().await, "Open it.");
}

async fn a_stored_turn_is_steered_approved_and_interrupted(backend: Backend) {
    let [do_turn, status, steer, approve, interrupt, history] =
        ["doTurn", "status", "steer", "approve", "interrupt", "history"]
            .map(|handler| format!("AiSession/ada/{handler}"));
    let deploy = |id, service: &str| (id, "deploy", json!({ "service": service }));
    let lesson = Lesson::start("09", backend).await;
    let turn = lesson.begin(&do_turn, "Deploy");

    let mut stale = Value::Null;
    for (id, message) in [("old", "Not that one"), ("older", "Nor that")] {
        lesson.next().await.call(&[deploy(id, id)]);
        stale = eventually(async || {
            let waiting = approvals(&lesson, &status, "/approvals", 1).await.remove(0);
            (waiting["calls"][0]["id"] == id).then_some(waiting)
        })
        .await;
        lesson.call(&steer, message).await;
    }
    let request = lesson.next().await;
    assert_contains(request.last(), "Nor that");
    assert_eq!(lesson.status_of(&approve, choice(&stale, true)).await, 409);

    request.call(&[deploy("api", "api"), deploy("web", "web")]);
    let pending = approvals(&lesson, &status, "/approvals", 2).await;
    let api = pending.iter().find(|approval| approval["calls"][0]["id"] == "api").unwrap();
    lesson.call(&approve, choice(api, true)).await;
    assert_eq!(lesson.status_of(&approve, choice(api, false)).await, 409);
    eventually(async || lesson.printed().pop()).await;

    lesson.call(&interrupt, "Enough").await;
    lesson.next().await.say("Only the API is out.");
    let outcome = turn.succeeds().await;
    assert_eq!([&outcome["status"], &outcome["reason"]], ["interrupted", "Enough"]);
    assert_eq!(lesson.printed(), ["Deployed api"]);
    assert_eq!(lesson.call(&status, ()).await, Value::Null);
    assert_eq!(lesson.status_of(&steer, "Hello?").await, 409);
    assert_contains(lesson.call(&history, json!({ "limit": 100 })).await, "Only the API is out.");
}

async fn a_service_keeps_its_own_rules(backend: Backend) {
    let lesson = Lesson::start("10", backend).await;
    let ask = lesson.begin("RefundAgent/ask", "Refund A7, twice");
    let refund = json!({ "handler": "issueRefund", "input": { "order": "A7", "dollars": 30 } });
    lesson.next().await.call(&[("first", "refunds", refund.clone())]);
    let policy = |order| json!({ "handler": "getPolicy", "input": { "order": order } });
    lesson.next().await.call(&[
        ("second", "refunds", refund),
        ("same", "refunds", policy("A7")),
        ("other", "refunds", policy("B2")),
    ]);
    let request = lesson.next().await;
    assert_eq!(request.result("first"), "Refunded $30.");
    assert_contains(request.result("second"), r#""code":"over_limit""#);
    assert_contains(request.result("same"), "$20");
    assert_contains(request.result("other"), "$50");
    request.say("Once only.");
    assert_eq!(ask.succeeds().await, "Once only.");
}

async fn a_question_goes_to_the_desk_for_its_topic(backend: Backend) {
    let lesson = Lesson::start("12", backend).await;
    for (topic, expertise) in [("Billing", "invoices"), ("Technical", "fix the app")] {
        let answer = lesson.begin("SupportRouter/answer", "Help");
        say_json(lesson.next().await, json!({ "value": topic }));
        let desk = lesson.next().await;
        assert_contains(instructions(&desk), expertise);
        assert_eq!(desk.last(), "Help");
        desk.say("Like so.");
        assert_eq!(answer.succeeds().await, "Like so.");
    }
    let answer = lesson.begin("SupportRouter/answer", "A poem, please");
    say_json(lesson.next().await, json!({ "value": "Other" }));
    assert_contains(answer.succeeds().await, "We can help with");
}

async fn bookings_together_stay_within_the_allowance(backend: Backend) {
    let lesson = Lesson::start("13", backend).await;
    let ask = lesson.begin("GuardedBooking/ask", json!({ "message": "Rooms", "dollars": 517 }));
    let book = |id, room: &str| (id, "book", json!({ "room": room, "nights": 1 }));
    lesson.next().await.call(&[book("a", "Suite"), book("b", "Suite")]);
    lesson.next().await.call(&[book("c", "Single")]);
    let request = lesson.next().await;
    let results = ["a", "b"].map(|id| request.result(id));
    assert_eq!(results.iter().filter(|result| result.contains("denied")).count(), 1);
    assert!(!request.body.to_string().contains("517"));
    request.say("Two rooms.");
    ask.succeeds().await;
    assert_eq!(lesson.printed(), ["Booked: Suite, nights: 1", "Booked: Single, nights: 1"]);
}

async fn two_reviews_overlap_and_both_reach_the_author(backend: Backend) {
    let lesson = Lesson::start("15", backend).await;
    let answer = lesson.begin("PeerReview/answer", "How?");
    lesson.next().await.say("Somehow.");
    for reviewer in [lesson.next().await, lesson.next().await] {
        assert_contains(reviewer.last(), "Somehow.");
        let review = if instructions(&reviewer).contains("accuracy") { "Wrong." } else { "Vague." };
        reviewer.say(review);
    }
    let author = lesson.next().await;
    assert_contains(author.last(), "On accuracy: Wrong.\n\nOn clarity: Vague.");
    author.say("Like so.");
    assert_eq!(answer.succeeds().await, "Like so.");
}

async fn a_subscriber_misses_no_update_between_subscriptions(backend: Backend) {
    let subscribe = "ProgressFeed/june/subscribe";
    let lesson = Lesson::start("16", backend).await;
    let early = lesson.begin(subscribe, 0);
    let audit = lesson.begin("InventoryAudit/audit", json!({ "feed": "june", "task": "Count" }));
    let mut updates = early.succeeds().await.as_array().unwrap().clone();

    lesson.next().await.call(&[("c", "count", json!({ "aisle": 3 }))]);
    lesson.next().await.say("Counted.");
    audit.succeeds().await;
    while updates.last().unwrap().get("finished").is_none() {
        updates.extend(lesson.call(subscribe, updates.len()).await.as_array().unwrap().clone());
    }

    let kinds = Vec::from_iter(updates.iter().filter_map(|it| it["progress"]["type"].as_str()));
    assert_eq!(
        kinds,
        ["step", "tool_started", "tool_progress", "tool_progress", "tool_finished", "step"]
    );
    assert_eq!(updates[3]["progress"]["value"], "Counted aisle 3, shelf 2");
    assert_eq!(lesson.call(subscribe, 0).await, json!(updates));
}

async fn a_skill_is_shown_only_once_it_is_loaded(backend: Backend) {
    let lesson = Lesson::start("19", backend).await;
    let write = lesson.begin("SkilledWriter/write", "Notes for 2.1");
    let request = lesson.next().await;
    assert_contains(instructions(&request), "release-notes: How we announce");
    assert_contains(instructions(&request), "apology: ");
    assert!(!request.body.to_string().contains("Lead with"));
    request.call(&[("skill", "loadSkill", json!({ "name": "release-notes" }))]);
    let template = json!({ "name": "release-notes", "path": "template.md" });
    lesson.next().await.call(&[("file", "readSkillFile", template)]);
    let request = lesson.next().await;
    assert_contains(request.result("skill"), "Lead with");
    assert_contains(request.result("file"), "## Before you upgrade");
    request.say("# Version 2.1");
    assert_eq!(write.succeeds().await, "# Version 2.1");
}

async fn one_reminder_is_delivered_and_another_cancelled(backend: Backend) {
    let lesson = Lesson::start("22", backend).await;
    let ask = lesson.begin("Reminders/ask", "Remind me");
    let remind = |id, seconds: u32| (id, "remind", json!({ "text": id, "seconds": seconds }));
    lesson.next().await.call(&[remind("soon", 1), remind("late", 3_600)]);
    let request = lesson.next().await;
    assert_contains(request.result("late"), r#""status":"pending""#);
    request.call(&[("stop", "cancelOperation", json!({ "operationId": "late" }))]);

    let answer = lesson.answer_until(ask, |request| {
        let is_delivered = request.body.to_string().contains("Delivered.");
        request.say(if is_delivered { "Reminded." } else { "Not yet." });
    });
    assert_eq!(answer.await, "Reminded.");
    assert_eq!(lesson.printed(), ["Notification: soon"]);
}

async fn sub_agents_spend_the_budget_of_their_lead(backend: Backend) {
    let lesson = Lesson::start("23", backend).await;
    let plan = lesson.begin("TripPlanner/plan", "Everywhere");
    let mut guides = 0;
    let outcome = lesson.answer_until(plan, |request| {
        if instructions(&request).contains("local guide") {
            assert_eq!(texts(&request)[1..], ["Porto?"]);
            guides += 1;
            request.say("See the river.");
        } else if request.last().contains("limit of 6 steps") {
            assert_contains(&request.body, "See the river.");
            request.say("Only Porto is planned.");
        } else {
            request.call(&[("", "askGuide", json!({ "task": "Porto?" }))]);
        }
    });
    let outcome = outcome.await;
    assert_eq!([&outcome["status"], &outcome["cause"]], ["stopped", "step_limit"]);
    assert_eq!(outcome["response"], "Only Porto is planned.");
    assert_eq!((guides, lesson.count()), (3, 7));
    assert_eq!(outcome["usage"]["input"], 7 * 10);
}

async fn a_handoff_changes_the_tools_and_keeps_the_guard(backend: Backend) {
    let lesson = Lesson::start("24", backend).await;
    let ask = lesson.begin("FrontDesk/ask", "Overcharged");
    let front_desk = lesson.next().await;
    assert!(!tool_names(&front_desk).contains(&"credit"));
    front_desk.call(&[("over", "toBilling", json!({}))]);
    let billing = lesson.next().await;
    assert_eq!(texts(&billing)[..2], ["You put billing mistakes right.", "Overcharged"]);
    let credit = |id, dollars: u32| (id, "credit", json!({ "dollars": dollars }));
    billing.call(&[credit("large", 500), credit("small", 12)]);
    let billing = lesson.next().await;
    assert_contains(billing.result("large"), "only a manager");
    billing.say("Credited.");
    assert_eq!(ask.succeeds().await, "Credited.");
    assert_eq!(lesson.printed(), ["Credited $12"]);
}

async fn a_long_log_is_previewed_paged_and_summarised(backend: Backend) {
    let lesson = Lesson::start("25", backend).await;
    let ask = lesson.begin("LogAnalyst/ask", "Which failed?");
    lesson.next().await.call(&[("log", "fetchLog", json!({}))]);
    let mut request = lesson.next().await;
    assert!(!request.result("log").contains("FAILED"));
    let preview: Value = serde_json::from_str(request.result("log")).unwrap();

    let mut read = String::new();
    while !tool_names(&request).is_empty() {
        let page = json!({ "ref": preview["ref"], "offset": read.len() }).to_string();
        let call =
            json!({ "index": 0, "function": { "name": "readToolResult", "arguments": page } });
        let finish = json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] });
        // With no usage, so that the agent goes by the real size of its requests.
        let reply = event(chunk(json!({ "tool_calls": [call] }))) + &event(finish);
        request.stream().send((reply + "data: [DONE]\n\n").into()).unwrap();
        request = lesson.next().await;
        if let Ok(page) = serde_json::from_str::<Value>(request.last()) {
            read += page["text"].as_str().unwrap();
        }
    }
    assert!(read.starts_with("request 0001 was served\n"));
    assert_contains(read, "request 0300 was FAILED");
    request.say("So far, 300 has failed.");

    let request = lesson.next().await;
    assert_contains(&request.body, "So far, 300 has failed.");
    assert!(texts(&request).contains(&"Which failed?"));
    assert!(!request.body.to_string().contains("request 0001"));
    request.say("300.");
    assert_eq!(ask.succeeds().await, "300.");
    assert_eq!(lesson.printed(), ["Compacted: Threshold"]);
}

async fn only_a_value_ends_the_turn(backend: Backend) {
    let lesson = Lesson::start("26", backend).await;
    let decide = lesson.begin("ExpenseCheck/decide", "A taxi");
    lesson.next().await.say("That seems fine.");
    let request = lesson.next().await;
    assert_contains(request.last(), "`finish`");
    let ruling = json!({ "pay": true, "reason": "It has a receipt." });
    request.call(&[("f", "finish", json!({ "value": ruling }))]);
    assert_eq!(decide.succeeds().await, ruling);

    let decide = lesson.begin("ExpenseCheck/decide", "A yacht");
    lesson.next().await.call(&[("e", "escalate", json!({ "doubt": "A yacht?" }))]);
    assert_eq!(decide.succeeds().await["reason"], "The finance team will be in touch.");
    assert_eq!(lesson.printed(), ["For the finance team: A yacht?"]);
    assert_eq!(lesson.count(), 3);
}

async fn an_attachment_is_shown_in_later_turns_too(backend: Backend) {
    let (target, png) = ("Receipts/ada/ask", "iVBORw0KGgoAAAANSUhEUg==");
    let with_file = |data| json!({ "message": "Total?", "attachments": [{ "data": data }] });
    let lesson = Lesson::start("27", backend).await;
    assert_eq!(lesson.status_of(target, with_file("anVzdCB0ZXh0")).await, 400);
    for message in [with_file(png), json!({ "message": "Date?" })] {
        let ask = lesson.begin(target, message);
        let request = lesson.next().await;
        assert_contains(&request.messages()[1], &format!("data:image/png;base64,{png}"));
        request.say("It is smudged.");
        assert_eq!(ask.succeeds().await, "It is smudged.");
    }
}

async fn only_the_labelled_handler_becomes_a_tool(backend: Backend) {
    let lesson = Lesson::start("28", backend).await;
    let ask = lesson.begin("Concierge/ask", "Atlas, for Ada");
    let request = lesson.next().await;
    request.call(&[("s", "searchTools", json!({ "query": "room" }))]);
    let request = lesson.next().await;
    assert_eq!(tool_names(&request), ["readToolResult", "searchTools", "reserveRoom"]);
    assert_contains(&request.body["tools"], "Reserves a meeting room.");
    request.call(&[("r", "reserveRoom", json!({ "key": "Atlas", "input": "Ada" }))]);
    lesson.next().await.say("Reserved.");
    assert_eq!(ask.succeeds().await, "Reserved.");
    assert_eq!(lesson.call("Room/Atlas/reserve", "Bob").await, "Atlas is held by Ada.");
}

async fn a_session_queues_a_message_and_survives_a_crash(backend: Backend) {
    async fn sees(lesson: &Lesson, text: &str) {
        let history = || lesson.call("AssistantSession/ada/history", json!({}));
        eventually(async || history().await.to_string().contains(text).then_some(())).await
    }
    let mut lesson = Lesson::start("29", backend).await;
    lesson.call("Assistant/ada/ask", json!({ "message": "Wait" })).await;
    lesson.next().await.call(&[("nap", "sleep", json!({ "durationSeconds": 3_600 }))]);
    lesson.next().await.say("Too early.");
    sees(&lesson, r#""phase":"waiting""#).await;
    let asked = lesson.call("Assistant/ada/ask", json!({ "message": "Are you there?" })).await;
    assert_eq!(asked["decision"], "queue");
    lesson.crash_and_restart().await;

    assert_eq!(lesson.call("Assistant/ada/steer", json!({ "message": "Wake up" })).await, true);
    let request = lesson.next().await;
    assert_contains(&request.body, "Are you there?");
    assert_contains(request.last(), "Wake up");
    request.call(&[("stop", "cancelOperation", json!({ "operationId": "nap" }))]);
    lesson.next().await.say("Here I am.");
    sees(&lesson, "Here I am.").await;
}

#[test]
fn the_lesson_on_testing_passes_its_own_tests() {
    let directory = TempDir::new().unwrap();
    let ran = clean(example("lesson"), directory.path()).arg("30").output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    assert_eq!(ran.stdout, b"All passed.\n");
}

#[test]
fn every_lesson_can_be_run_and_is_in_the_index() {
    let directory = TempDir::new().unwrap();
    let refused = clean(example("lesson"), directory.path()).arg("99").output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    let listed = String::from_utf8(refused.stderr).unwrap();
    let index = fs::read_to_string(format!("{LESSONS}/../README.md")).unwrap();

    let names = fs::read_dir(LESSONS).unwrap().map(|it| it.unwrap().file_name().into_string());
    let mut files = Vec::from_iter(names.flatten().filter(|it| it.starts_with(char::is_numeric)));
    files.sort();
    assert_eq!(Vec::from_iter(listed.lines().skip(1).map(str::trim)), files);
    files.iter().for_each(|file| assert_contains(&index, &format!("(lessons/{file})")));
}

#[test]
fn the_first_lesson_is_fifteen_lines_at_most() {
    let source = fs::read_to_string(format!("{LESSONS}/01_hello.rs")).unwrap();
    let is_preamble =
        |line: &&str| line.is_empty() || line.starts_with("//!") || line.starts_with("use ");
    assert!(source.lines().skip_while(is_preamble).count() <= 15);
}

async fn a_program_adds_up_a_hundred_calls(backend: Backend) {
    let lesson = Lesson::start("20", backend).await;
    let ask = lesson.begin("Bookkeeper/ask", "Total?");
    let source = "async tools => {
        const invoices = await Promise.all(Array.from({length: 100}, (_, i) => tools.invoice({number: i + 1})));
        return invoices.filter(it => !it.paid).reduce((sum, it) => sum + it.cents, 0);
    }";
    lesson.next().await.call(&[("p", "executeProgram", json!({ "source": source }))]);
    let request = lesson.next().await;
    assert_eq!((request.result("p"), request.messages().len()), ("55000", 3));
    request.say("$550.");
    assert_eq!(ask.succeeds().await, "$550.");
}

async fn one_tool_is_found_among_thousands(backend: Backend) {
    let lesson = Lesson::start("21", backend).await;
    let ask = lesson.begin("Building/ask", "Room 417?");
    let request = lesson.next().await;
    assert_eq!(tool_names(&request), ["readToolResult", "searchTools"]);
    request.call(&[("s", "searchTools", json!({ "query": "warm room 417" }))]);
    let request = lesson.next().await;
    assert_eq!((tool_names(&request)[2], tool_names(&request).len()), ("readTemperature_417", 7));
    request.call(&[("t", "readTemperature_417", json!({}))]);
    let request = lesson.next().await;
    assert_eq!(request.result("t"), "21°C");
    request.say("21°C.");
    ask.succeeds().await;
}
