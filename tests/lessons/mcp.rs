//! The lesson on MCP, against the official server that it names.

use serde_json::json;

use super::{running::Lesson, tool_names};
use crate::support::{Backend, assert_contains};

on!(the_guide_reads_its_docs_and_cannot_write_them: sqlite = Sqlite, replaying = Replaying);

async fn the_guide_reads_its_docs_and_cannot_write_them(backend: Backend) {
    let lesson = Lesson::start("17", backend).await;
    assert_contains(lesson.call("DocsGuide/contents", ()).await, "[FILE] mcp.md");

    let ask = lesson.begin("DocsGuide/ask", "What is MCP?");
    let request = lesson.next().await;
    assert_contains(&request.body["messages"], "docs: 2 tools");
    assert_eq!(tool_names(&request), ["readToolResult", "searchTools"]);
    request.call(&[("search", "searchTools", json!({ "query": "docs read write file" }))]);

    let request = lesson.next().await;
    assert_contains(request.result("search"), "mcp__docs__read_text_file");
    assert!(!request.body.to_string().contains("write_file"));
    request.call(&[("read", "mcp__docs__read_text_file", json!({ "path": "mcp.md", "head": 1 }))]);
    let request = lesson.next().await;
    assert_eq!(request.result("read"), "# MCP");
    request.say("See mcp.md.");
    assert_eq!(ask.succeeds().await, "See mcp.md.");
}
