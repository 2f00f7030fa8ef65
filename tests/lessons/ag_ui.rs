//! The lesson on AG-UI, with the protocol's own client.

use serde_json::json;

use super::running::Lesson;
use crate::{
    ag_ui::client::{Client, tool, tool_result, user},
    support::{Backend, eventually},
};

on!(a_refund_is_approved_and_a_tool_runs_in_the_page: sqlite = Sqlite, replaying = Replaying);

async fn a_refund_is_approved_and_a_tool_runs_in_the_page(backend: Backend) {
    let mut lesson = Lesson::start("18", backend).await;
    let mut client = Client::at(&format!("http://{}/ag-ui", lesson.ag_ui));
    client.run(json!({ "add": [user("m1", "Refund order 7.")], "tools": [tool("show")] })).await;
    lesson.next().await.call(&[("r", "refund", json!({ "order": 7 }))]);
    let interrupt = client.end().await["outcome"]["interrupts"][0].clone();
    assert_eq!((&interrupt["toolCallId"], lesson.printed().len()), (&json!("r"), 0));

    client.resume(&interrupt, json!({ "approved": true })).await;
    lesson.next().await.call(&[("s", "show", json!({}))]);
    assert_eq!(client.end().await["outcome"]["pendingToolCallIds"], json!(["s"]));
    assert_eq!(lesson.printed(), ["Refunded order 7"]);

    lesson.crash_and_restart().await;
    eventually(async || tokio::net::TcpStream::connect(&lesson.ag_ui).await.ok()).await;
    client.run(json!({ "add": [tool_result("s", "Shown.")] })).await;
    lesson.next().await.say("All done.");
    assert_eq!(client.end().await["result"]["status"], "completed");
    let story = [
        "user: Refund order 7.",
        r#"assistant: refund({"order":7})"#,
        "tool: Refunded.",
        "assistant: show({})",
        "tool: Shown.",
        "assistant: All done.",
    ];
    assert_eq!(client.story(), story);
    assert!(lesson.printed().is_empty());
}
