//! Draft, approve, publish. What is published is exactly what was shown.

use outlast::Result;
use serde_json::json;

use super::{
    destination::Message,
    runs::{Done, Job, RunStatus},
};

pub(super) async fn run(job: &Job, topic: &str) -> Result<Done> {
    job.reach("drafting");
    let request = format!(
        "Write a piece for publication. Reply with the finished text and nothing else.\nTopic: {topic}"
    );
    let draft = job.keep("draft", job.worker.ask(&job.ctx, "draft", &request, &[])).await?;

    let verdict =
        job.gate("draft", format!("Publish this piece on: {topic}"), topic, &draft).await?;
    if let Some(refused) = verdict.refusal(&draft) {
        return Ok(refused);
    }

    job.reach("publishing");
    let details = json!({ "topic": topic, "approvedBy": verdict.by, "comment": verdict.comment });
    job.deliver(Message::new(&job.recipe.task, "publication", &job.key, &draft).with(details))
        .await?;
    Ok(Done { status: RunStatus::Published, detail: verdict.in_words(), text: Some(draft) })
}
