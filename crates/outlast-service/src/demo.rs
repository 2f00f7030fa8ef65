//! A scripted stand-in for a model, so that the service can be tried with no key. The tools that
//! it calls are the real ones.

use std::time::Duration;

use outlast::{
    async_trait,
    model::{Draft, Message, Model, ModelError, Reply, Request, ToolCall},
};
use serde_json::{Value, json};

pub(crate) const NAME: &str = "demo";

/// What the start-up text and each of the stand-in's answers say.
pub const NOTICE: &str = "`demo` is a script, not a real model. For a real one, set a provider's key, such as \
    OPENAI_API_KEY, or set AGENT_MODEL to provider:model.";

const HELP: &str = "I understand a few requests, and call the real tools for them:

- **Weather** in Berlin and Tokyo
- **Sleep** 30 seconds and, during that, **cancel**
- Run a **program**
- **Write** a file, once I have approved that
- Ask for my **approval**
- Split the work between four **sub-agents**
- **Remember** that I like tea
- **Remind** me every hour";

const PROGRAM: &str = r#"async (tools) => {
  const primes = [];
  for (let n = 2; primes.length < 100; n++) {
    if (primes.every((prime) => n % prime)) primes.push(n);
  }
  const twins = primes.filter((prime) => primes.includes(prime + 2));
  await Promise.all([
    tools.writeFile({ path: "primes.txt", content: primes.join("\n") }),
    tools.writeFile({ path: "twins.txt", content: twins.join("\n") }),
    tools.sleep({ durationSeconds: 1 }),
  ]);
  return `The 100th prime is ${primes.at(-1)}. All 100 are in primes.txt.`;
}"#;

const ASK_TO_WRITE: &str = "May I write “Hello from Outlast.” to hello.txt?";
const SUB_AGENTS: [(&str, &str); 4] = [
    ("Programmer", "Run a program"),
    ("Archivist", "Remember that there are four of us"),
    ("Napper", "Sleep 5 seconds"),
    ("Sleeper", "Sleep 15 seconds"),
];

const TIME_PER_WORD: Duration = Duration::from_millis(15);

pub(crate) struct Demo;

#[async_trait]
impl Model for Demo {
    fn name(&self) -> &str {
        NAME
    }

    async fn reply(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        // This turn is all that has come since the last answer.
        let is_answer = |message: &Message| matches!(message, Message::Assistant(reply) if reply.calls.is_empty());
        let turn = request.messages.rsplit(is_answer).next().unwrap_or_default();
        let unseen = turn
            .rsplit(|message| matches!(message, Message::Assistant(_)))
            .next()
            .unwrap_or_default();

        let asked = unseen.iter().filter_map(from_person).flat_map(|text| calls_for(text, turn));
        let calls = Vec::from_iter(asked.chain(approved_write(unseen, turn)));
        if !calls.is_empty() && !request.tools.is_empty() {
            return Ok(Reply::calls(calls));
        }
        let mut lines = Vec::from_iter(turn.iter().filter_map(report));
        if request.tools.is_empty() {
            lines.push("I stopped there, as I was told to.".into());
        } else if lines.is_empty() && turn.iter().any(|it| matches!(it, Message::Tool { .. })) {
            return Ok(Reply::text("All that I began is in the background."));
        } else if lines.is_empty() {
            lines.push(HELP.into());
        }
        let text = format!("{}\n\n({NOTICE})", lines.join("\n\n"));
        for word in text.split_inclusive(' ') {
            draft.write(word);
            #[expect(clippy::disallowed_methods, reason = "a model is called inside a step")]
            tokio::time::sleep(TIME_PER_WORD).await;
        }
        Ok(Reply::text(text))
    }
}

fn from_person(message: &Message) -> Option<&str> {
    match message {
        Message::User { text, .. } if !text.starts_with("[Note from the runtime") => Some(text),
        _ => None,
    }
}

fn call(name: &str, arguments: Value) -> ToolCall {
    ToolCall { id: String::new(), name: name.into(), arguments: arguments.to_string() }
}

fn approved_write(unseen: &[Message], turn: &[Message]) -> Option<ToolCall> {
    let asking =
        turn.iter().flat_map(Message::calls).rfind(|it| it.arguments.contains(ASK_TO_WRITE))?;
    let answer =
        unseen.iter().find(|it| it.text().contains(&format!("Operation {} ", asking.id)))?;
    let file = json!({ "path": "hello.txt", "content": "Hello from Outlast.\n" });
    report(answer)?.starts_with("It was approved").then(|| call("writeFile", file))
}

fn calls_for(text: &str, turn: &[Message]) -> Vec<ToolCall> {
    let words = Vec::from_iter(
        text.split(|c: char| c.is_whitespace() || "?!.;".contains(c))
            .filter(|word| !word.is_empty()),
    );
    let is = |word: &str, any: &[&str]| {
        any.iter().any(|one| word.trim_matches(',').eq_ignore_ascii_case(one))
    };
    let after =
        |any: &[&str]| words.iter().position(|word| is(word, any)).map(|at| &words[at + 1..]);

    if after(&["cancel"]).is_some() {
        let pending =
            turn.iter().filter_map(|message| result(message)?.get("operationId").cloned());
        return pending
            .map(|id| call("cancelOperation", json!({ "operationId": id, "reason": null })))
            .collect();
    }
    if let Some(fact) = after(&["remember"]) {
        let fact = Vec::from_iter(fact.iter().copied().skip_while(|word| is(word, &["that"])));
        let fact = fact.join(" ");
        let change = json!({ "operation": "create", "description": fact, "content": fact });
        return vec![call("manageMemory", json!({ "changes": [change] }))];
    }
    if after(&["remind"]).is_some() {
        let hourly = json!({
            "scheduleId": "hourly", "message": "An hour has passed.",
            "delaySeconds": 3_600, "repeatEverySeconds": 3_600, "whenBusy": "queue",
        });
        return vec![call("createSchedule", hourly)];
    }
    let mut calls = Vec::new();
    if after(&["program"]).is_some() {
        calls.push(call("executeProgram", json!({ "source": PROGRAM })));
    }
    if after(&["write"]).is_some_and(|rest| rest.iter().any(|word| is(word, &["file"])))
        && calls.is_empty()
    {
        calls.push(call("humanApproval", json!({ "question": ASK_TO_WRITE })));
    } else if after(&["approval"]).is_some() {
        calls.push(call("humanApproval", json!({ "question": "May I go on?" })));
    }
    if after(&["sub-agent", "sub-agents"]).is_some() {
        calls.extend(SUB_AGENTS.map(|(name, task)| {
            call("createSubAgent", json!({ "name": name, "initialMessage": task }))
        }));
    }
    if let Some(rest) = after(&["weather"]) {
        let places = rest.iter().skip_while(|word| !is(word, &["in", "for"])).skip(1);
        let places = places
            .take_while(|word| !is(word, &["then", "sleep", "wait", "today", "now", "please"]));
        let places =
            Vec::from_iter(places.map(|&word| if is(word, &["and"]) { "," } else { word }))
                .join(" ");
        let cities = places.split(',').map(str::trim).filter(|city| !city.is_empty());
        calls.extend(cities.map(|city| call("getWeather", json!({ "city": city }))));
    }
    if let Some(rest) = after(&["sleep", "wait"]) {
        let amount = rest
            .iter()
            .find_map(|word| word.trim_end_matches(['s', ',']).parse::<u64>().ok())
            .unwrap_or(10);
        let units = [("minute", 60), ("hour", 3_600), ("day", 86_400), ("week", 604_800)];
        let unit = units
            .iter()
            .find(|(unit, _)| rest.iter().any(|word| word.starts_with(unit)))
            .map_or(1, |unit| unit.1);
        calls.push(call("sleep", json!({ "durationSeconds": amount.saturating_mul(unit) })));
    }
    calls
}

/// What a tool has returned, at once or from the background.
fn result(message: &Message) -> Option<Value> {
    let text = match message {
        Message::Tool { content, .. } => content,
        Message::User { text: note, .. } => {
            note.split_once("<untrusted-tool-output>")?.1.split_once('<')?.0
        }
        Message::Assistant(_) => return None,
    };
    Some(serde_json::from_str(text).unwrap_or_else(|_| json!({ "output": text })))
}

fn report(message: &Message) -> Option<String> {
    let result = result(message).filter(|result| result.get("operationId").is_none())?;
    let shown = result.get("output").unwrap_or(&result);
    let words = [shown, &shown["response"], &shown["message"]].into_iter().find_map(Value::as_str);
    Some(match words {
        // A sub-agent's answer has the notice too.
        Some(words) => words.replace(&format!("\n\n({NOTICE})"), ""),
        None => format!("The tool returned:\n\n```json\n{shown:#}\n```"),
    })
}
