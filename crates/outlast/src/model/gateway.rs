//! A model that is another handler, so that keys and provider access can live in one service.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use outlast_engine::{App, Client, Context, Error, Handler, InvocationId, Result, Transient};
use serde::{Deserialize, Serialize};

use super::{
    Draft, IntoModel, Message, Model, ModelError, Options, Reply, Request, ToolSpec, Usage,
    load_files,
};

/// A [`Request`] on its way to a gateway.
#[derive(Serialize, Deserialize)]
pub struct Forwarded {
    instructions: String,
    messages: Vec<Message>,
    tools: Vec<ToolSpec>,
    options: Options,
}

/// Sends each request to a handler on the same engine.
///
/// It goes from inside the step, through the ingress, so the turn's journal still holds no prompt.
/// The reply comes whole, not streamed. Stopping the call cancels the handler.
///
/// ```no_run
/// use outlast::{Agent, App, model::Gateway};
///
/// const GATEWAY: Gateway = Gateway::new("Models", "fast");
///
/// # fn example() -> outlast::Result<()> {
/// // In the service that has the key:
/// let app = GATEWAY.bind(App::new(()), "openai:gpt-5.6-luna")?;
/// // In any other:
/// let agent = Agent::builder(GATEWAY).build()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Gateway {
    name: &'static str,
    handler: Handler<Forwarded, Result<Reply, ModelError>>,
}

impl Gateway {
    /// Names the handler. Its name is also the model's.
    pub const fn new(service: &'static str, handler: &'static str) -> Self {
        // Just long enough to be attached to, since its input is a whole prompt.
        Self {
            name: handler,
            handler: Handler::new(service, handler).keep_for(Duration::from_mins(1)),
        }
    }

    /// Adds the handler to `app`. It makes one attempt on `model` for each request.
    pub fn bind<S: Clone + Send + Sync + 'static>(
        self,
        app: App<S>,
        model: impl IntoModel,
    ) -> Result<App<S>> {
        let model = model.into_model()?;
        Ok(app.bind(self.handler, move |ctx, _, request| answer(&ctx, model.clone(), request)))
    }

    async fn forward(
        &self,
        client: &Client,
        request: Request<'_>,
    ) -> Result<Result<Reply, ModelError>> {
        let Request { instructions, messages, tools, options, .. } = request;
        let forwarded = Forwarded {
            instructions: instructions.into(),
            messages: messages.into(),
            tools: tools.into(),
            options: options.clone(),
        };
        let invocation = client.send(self.handler, &forwarded).await?;
        let mut cancel_if_dropped = Unfinished(Some((client.clone(), invocation.clone())));
        let answer = client.attach(&invocation).await?;
        cancel_if_dropped.0 = None;
        Ok(answer)
    }
}

fn answer(
    ctx: &Context,
    model: Arc<dyn Model>,
    Forwarded { instructions, messages, tools, options }: Forwarded,
) -> outlast_engine::Operation<Result<Reply, ModelError>> {
    let store = ctx.side_store("");
    ctx.step("model", async move {
        let request = Request {
            instructions: &instructions,
            tools: &tools,
            ..Request::new(&messages, &options)
        };
        let attempt = async {
            load_files(&messages, &store).await?;
            let mut reply = model.reply(request, &Draft::default()).await?;
            Usage::settle(&mut reply, request, model.price());
            Ok(reply)
        };
        Ok(attempt.await)
    })
}

#[async_trait]
impl Model for Gateway {
    fn name(&self) -> &str {
        self.name
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        let client = request
            .client
            .ok_or_else(|| ModelError::permanent("a gateway works only in an agent's turn"))?;
        self.forward(client, request).await.map_err(|error: Error| match error.retry_after() {
            Some(_) => ModelError::transient(error.message()),
            None if error.code() == 413 => ModelError::overflow(error.message()),
            None => ModelError::permanent(error.message()),
        })?
    }
}

struct Unfinished(Option<(Client, InvocationId)>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some((client, invocation)), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { client.cancel(&invocation).await });
        }
    }
}
