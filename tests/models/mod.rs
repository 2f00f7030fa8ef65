//! Models: each wire format, and conversations that go through all of them.

mod chat;
mod conversations;
mod mangling;
mod tracing;
mod wires;

use std::sync::Arc;

use outlast::model::{
    Draft, IntoModel, Message, Model, ModelError, Options, Reply, Request, ToolSpec,
};

use crate::support::{
    in_time,
    outside::{self, Outside},
    wire::Wire,
};

pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n picture";
pub const PDF: &[u8] = b"%PDF-1.7 document";

/// One model, called directly.
pub struct Bench {
    outside: Outside,
    pub model: Arc<dyn Model>,
    pub options: Options,
    pub draft: Draft,
}

impl Bench {
    pub fn on(wire: Wire) -> Self {
        Self::with(|outside| wire.model(outside))
    }

    pub fn with<M: IntoModel>(model: impl FnOnce(&Outside) -> M) -> Self {
        let outside = Outside::start();
        Self {
            model: model(&outside).into_model().unwrap(),
            outside,
            options: Options::default(),
            draft: Draft::default(),
        }
    }

    pub async fn ask(&self, respond: impl FnOnce(outside::Request)) -> Result<Reply, ModelError> {
        self.ask_after(&[Message::user("Go")], respond).await
    }

    pub async fn ask_after(
        &self,
        messages: &[Message],
        respond: impl FnOnce(outside::Request),
    ) -> Result<Reply, ModelError> {
        let tools = [ToolSpec {
            name: "pay".into(),
            description: "Pays.".into(),
            parameters: serde_json::from_str(r#"{"type":"object"}"#).unwrap(),
        }];
        let mut request = Request::new(messages, &self.options);
        request.tools = &tools;
        let server = async {
            respond(self.outside.model.next().await);
            std::future::pending().await
        };
        in_time(async {
            tokio::select! {
                reply = self.model.reply(request, &self.draft) => reply,
                never = server => never,
            }
        })
        .await
    }
}
