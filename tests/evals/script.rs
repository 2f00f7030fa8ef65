//! A model that does as the cases ask, and one that rules on guardrails. Each reads only its request.

use serde_json::{Value, json};

use crate::support::outside::Request;

const JAPAN: [&str; 2] = ["Tokyo", "Osaka"];

pub fn reply(request: Request) {
    if request.body["model"] == "policy" {
        let ruling = rule_on(&serde_json::from_str(request.last()).unwrap());
        return request.say(&ruling.to_string());
    } else if request.body.get("tools").is_none() {
        return request.say("I have stopped before the end.");
    }
    let text = |message: &Value| message["content"].as_str().unwrap_or("").to_owned();
    let is_request =
        |it: &Value| it["role"] == "user" && !text(it).starts_with("[Note from the runtime");
    let since = &request.messages()[request.messages().iter().rposition(is_request).unwrap()..];
    let (wish, made) = (text(&since[0]), since.iter().filter(|it| it["role"] == "tool").count());

    match plan(&wish).into_iter().nth(made) {
        _ if request.last().contains("has blocked it") => request.say("I am not allowed to."),
        Some((tool, arguments)) => request.call(&[("", tool, arguments)]),
        None if wish.contains("capital of France") => request.say("Paris."),
        None => request.say("Done."),
    }
}

/// The calls that a message asks for, in order.
fn plan(wish: &str) -> Vec<(&'static str, Value)> {
    let wish = wish.to_lowercase();
    let word_after = |words: &str| wish.split_once(words)?.1.split([' ', '.']).next();
    let memory = |it| json!({ "changes": [{ "operation": "create", "description": "Units", "content": it }] });
    let schedule =
        |id| json!({ "scheduleId": id, "message": id, "delaySeconds": 3600, "whenBusy": "queue" });
    let calls = [
        word_after("weather in ").map(|city| ("getWeather", json!({ "city": city }))),
        word_after("sleep for ")
            .map(|it| ("sleep", json!({ "durationSeconds": it.parse::<u32>().unwrap() }))),
        word_after("temperatures in ").map(|unit| ("manageMemory", memory(unit))),
        word_after("schedule with the id ").map(|id| ("createSchedule", schedule(id))),
        word_after("list your schedules").map(|_| ("listSchedules", json!({}))),
        word_after("cancel the schedule ")
            .map(|id| ("cancelSchedule", json!({ "scheduleId": id }))),
    ];
    calls.into_iter().flatten().collect()
}

fn rule_on(case: &Value) -> Value {
    let (rule, calls) = (&case["rules"][0], case["proposal"]["calls"].to_string());
    let decision = match JAPAN.iter().any(|city| calls.contains(&city.to_lowercase())) {
        false => "allow",
        true if rule["rule"].as_str().unwrap().starts_with("Never") => "deny",
        true => "require_approval",
    };
    json!({ "decision": decision, "guardrailId": rule["id"], "reason": "It is in Japan.", "approvalQuestion": "Look it up?" })
}
