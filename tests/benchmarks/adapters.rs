//! Each provider's adapter, against a server that does no work.

use axum::{Router, body::Bytes, extract::DefaultBodyLimit, serve::ListenerExt};
use outlast::model::{Draft, IntoModel, Message, Options, ProviderModel, Reply, Request, ToolSpec};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::table::{Cost, heading, row};
use crate::support::{
    free_address,
    wire::{KEY, Script, Wire},
};

#[tokio::test]
#[ignore = "a benchmark: run scripts/bench"]
async fn requests_and_replies() {
    heading("One model call");
    for wire in Wire::ALL {
        row(&format!("{wire:?}: after N steps with 1 kB results"), 30, async |steps| {
            let script = Script::say("Looking.").call("call", "find", json!({ "order": 7 }));
            ask(wire, steps, wire.encode(&wire.events(&script)), script.text).await
        })
        .await;
        row(&format!("{wire:?}: a reply of N tokens"), 1_000, async |tokens| {
            let text = &*"word ".repeat(tokens).leak();
            let mut events = wire.events(&Script::say(text));
            let whole = events.iter().position(|it| it.to_string().contains(text)).unwrap();
            // Gemini signs the part that has the text, and starts a new one after a signature.
            let token = events[whole].to_string().replace(text, "word ");
            let token = token.replace("thoughtSignature", "unsigned").parse().unwrap();
            events.splice(whole..=whole, vec![token; tokens]);
            ask(wire, 0, wire.encode(&events), text).await
        })
        .await;
    }
}

/// Each earlier step is the model's own reply, so its signed reasoning goes back to it.
async fn ask(wire: Wire, steps: usize, response: Vec<u8>, text: &str) -> Cost {
    let (address, response) = (free_address(), Bytes::from(response));
    let kind = match wire {
        Wire::Converse => "application/vnd.amazon.eventstream",
        _ => "text/event-stream",
    };
    let respond = async move |_: Bytes| ([("content-type", kind)], response);
    let routes = Router::new().fallback(respond).layer(DefaultBodyLimit::disable());
    let listener = TcpListener::bind(address).await.unwrap();
    let server = axum::serve(listener.tap_io(|it| it.set_nodelay(true).unwrap()), routes);
    let _server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));

    let url = wire.base_url(&format!("http://{address}"));
    let model = ProviderModel::new(wire.model_name()).base_url(url).api_key(KEY);
    let (model, options) = (model.into_model().unwrap(), Options::default());
    let parameters = serde_json::from_str(r#"{"type":"object"}"#).unwrap();
    let tools =
        [ToolSpec { name: "find".into(), description: "Finds an order.".into(), parameters }];
    let reply_to = async |messages: &[Message]| -> Reply {
        let mut request = Request::new(messages, &options);
        request.tools = &tools;
        model.reply(request, &Draft::default()).await.unwrap()
    };

    let mut messages = vec![Message::user("Go")];
    let first = reply_to(&messages).await;
    for step in 0..steps {
        let (mut reply, call_id) = (first.clone(), format!("call_{step}"));
        reply.calls[0].id = call_id.clone();
        let result = Message::Tool { call_id, content: "result. ".repeat(125) };
        messages.extend([Message::Assistant(reply), result]);
    }
    let call = async || assert_eq!(reply_to(&messages).await.text, text);
    Cost::median(9, async || Cost::here(call()).await).await
}
