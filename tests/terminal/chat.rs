//! Talking in `outlast chat`.

use serde_json::json;

use super::{
    HOSTILE, Writing, assert_harmless, command,
    pty::{CTRL_C, CTRL_D, Pty},
};
use crate::support::{Backend, assert_contains, world::World};

on_both_engines!(an_answer_streams_with_its_reasoning_and_tools);
on!(typing_steers_and_ctrl_c_interrupts: sqlite = Sqlite);
on!(leaving_stops_nothing_and_the_turn_is_picked_up: sqlite = Sqlite);
on!(a_restart_withdraws_the_draft_and_loses_no_message: sqlite = Sqlite);
on!(hostile_text_stays_text: sqlite = Sqlite);
on!(a_line_is_edited_pasted_and_recalled: sqlite = Sqlite);

const CHAT: &[&str] = &["chat", "--agent", "a"];

async fn an_answer_streams_with_its_reasoning_and_tools(backend: Backend) {
    let world = World::start(backend).await;
    let mut chat = Pty::chat(&command(&world, CHAT)).await;
    chat.press("Weather?\r").await;
    world.model.next().await.call(&[
        ("oslo", "getWeather", json!({ "city": "Oslo" })),
        ("wrong", "cancelOperation", json!({ "operationId": "none", "reason": null })),
    ]);
    chat.shows(r#"… getWeather {"city":"Oslo"}"#).await;
    world.weather.next().await.find_city();

    let reply = Writing::next(&world).await;
    reply.reasoning("Grey, then.").text("# Oslo\nIt is **over").text("cast** today");
    let text = chat.shows("It is overcast today").await;
    for part in [r#"✓ getWeather {"city":"Oslo"}"#, "✗ cancelOperation", "unknown_operation"] {
        assert_contains(&text, part);
    }
    assert!(chat.cell("Grey, then.").dim() && chat.cell("overcast today").bold());

    reply.text(".\n\n1. See [this](https://example.com)\n   - `now`\n\n```sh\nls  -l\n```\n");
    reply.text("| City | °C |\n|-|-|\n| Bergen | 9 |\n\n").text(&"word ".repeat(17)).end();
    let expected = format!(
        "∴ Grey, then.\n\nOslo\n\nIt is overcast today.\n\n1. See this (https://example.com)\n   • now\n\n  \
         ls  -l\n\nCity    °C\nBergen  9\n\n{}word\nword\n\n›",
        "word ".repeat(15)
    );
    assert_eq!(chat.rests_on("Bergen").await.split_once("∴").unwrap().1.trim(), &expected[4..]);

    chat.press(CTRL_D).await;
    assert_eq!(chat.exit_code().await, 0);
    assert!(!chat.screen().bracketed_paste());
}

async fn typing_steers_and_ctrl_c_interrupts(backend: Backend) {
    let world = World::start(backend).await;
    let mut chat = Pty::chat(&command(&world, CHAT)).await;
    chat.press("Count\r").await;
    let first = Writing::next(&world).await;
    first.text("1, 2");
    chat.press("In wo").await;
    chat.shows("› In wo").await;
    first.text(", 3");
    chat.shows("1, 2, 3").await;
    chat.press("rds\r").await;

    let second = Writing::next(&world).await;
    second.text("One, two");
    let text = chat.shows("One, two").await;
    assert_contains(&text, "↳ In words");
    assert!(!text.contains("1, 2"));

    chat.press(CTRL_C).await;
    world.model.next().await.say("I got to two.");
    let text = chat.rests_on("I got to two.").await;
    assert_contains(&text, "One, two …");
    assert_contains(&text, "Interrupted");
    world.sees("interrupted: I got to two.").await;

    chat.press(CTRL_C).await;
    assert_eq!(chat.exit_code().await, 0);
}

async fn leaving_stops_nothing_and_the_turn_is_picked_up(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("From elsewhere").await;
    let reply = Writing::next(&world).await;
    reply.text("So far");
    let mut chat = Pty::start(&command(&world, CHAT));
    assert_contains(chat.shows("So far").await, "› From elsewhere");
    chat.press(CTRL_D).await;
    assert_eq!(chat.exit_code().await, 0);
    assert_contains(chat.text(), "picks the turn up again");

    let mut chat = Pty::start(&command(&world, CHAT));
    reply.text(", so good");
    chat.shows("So far, so good").await;
    chat.press(&CTRL_C.repeat(2)).await;
    assert_eq!(chat.exit_code().await, 0);
    world.model.next().await.say("Summed up unwatched.");
    world.sees("interrupted: Summed up unwatched.").await;
}

async fn a_restart_withdraws_the_draft_and_loses_no_message(backend: Backend) {
    let mut world = World::start(backend).await;
    let mut chat = Pty::chat(&command(&world, CHAT)).await;
    chat.press("Go\r").await;
    let lost = Writing::next(&world).await;
    lost.text(&String::from_iter((1..=60).map(|line| format!("Lost {line}\n"))));
    chat.shows("Lost 60").await;

    world.crash_and_restart().await;
    chat.shows("An unfinished reply was withdrawn").await;
    let kept = Vec::from_iter((1..=60).map(|line| format!("Kept {line}"))).join("\n");
    Writing::next(&world).await.text(&kept).end();
    let text = chat.rests_on(&kept).await;
    assert_eq!(["Lost", "Kept", "› Go"].map(|part| text.matches(part).count()), [0, 60, 1]);

    world.process.kill();
    chat.press("Anyone?\r").await;
    chat.shows("… Anyone?").await;
    world.crash_and_restart().await;
    world.model.next().await.say("Back again.");
    assert_eq!(chat.rests_on("Back again.").await.matches("Anyone?").count(), 1);
}

async fn hostile_text_stays_text(backend: Backend) {
    let world = World::start(backend).await;
    let chat = Pty::chat(command(&world, CHAT).env("NO_COLOR", "1")).await;
    world.ask(&format!("Hello{HOSTILE}.")).await;
    world.model.next().await.call(&[(
        "city",
        "getWeather",
        json!({ "city": format!("O{HOSTILE}o") }),
    )]);
    world.weather.next().await.find_city();

    let reply = Writing::next(&world).await;
    reply.reasoning(HOSTILE).text("Split \u{1b}");
    chat.shows("Split ¿").await;
    reply.text("[2J and &#27;[2J and `").text(HOSTILE).text("` [a](<x&#27;]0;&#7;>) **end**").end();
    assert_contains(chat.rests_on("end\n").await, "Split ¿[2J and ¿[2J");

    let output = chat.output();
    assert_harmless(&output);
    let sets_style = |rest: &str| {
        rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m')
    };
    assert!(!output.split("\u{1b}[").skip(1).any(sets_style), "{output:?}");
}

async fn a_line_is_edited_pasted_and_recalled(backend: Backend) {
    let world = World::start(backend).await;
    let mut chat = Pty::chat(&command(&world, CHAT)).await;
    let (left, up, home, end, delete_word) = ("\u{1b}[D", "\u{1b}[A", "\u{1}", "\u{5}", "\u{17}");
    chat.press(&format!("Dropped{CTRL_C}wrd oops{delete_word}\u{7f}{left}{left}o{home}世界 "))
        .await;
    chat.shows("› 世界 word").await;
    assert_eq!(chat.screen().cursor_position().1, 7);
    chat.press(&format!("{end}\u{1b}[200~ one\rtwo\u{1b}[201~\r")).await;
    for (answer, keys) in [("First.", format!("{up}\r")), ("Second.", CTRL_D.into())] {
        let request = world.model.next().await;
        assert_eq!(request.last(), "世界 word one\ntwo");
        request.say(answer);
        chat.rests_on(answer).await;
        chat.press(&keys).await;
    }
    assert_eq!(chat.exit_code().await, 0);
}
