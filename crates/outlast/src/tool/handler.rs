//! Tools that are other handlers. Each call is an invocation of its own, made exactly once.

use std::{collections::BTreeMap, sync::Arc, sync::atomic::Ordering::Relaxed};

use outlast_engine::{Call, Error, Handler, InvocationId, KeyedHandler, Target};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{
    Body, Gate, Output, Tool, ToolError, ToolResult,
    durable::{log_start, supervise},
    parse, task,
};
use crate::{
    CallContext, Spent, TurnContext,
    schema::{self, Schema},
};

/// Makes the call, given the tool's arguments.
pub(crate) type Invoke =
    Arc<dyn Fn(&CallContext, &str) -> Result<Call<Box<RawValue>>, ToolError> + Send + Sync>;

/// Finds the handler's input in the tool's arguments.
type InputOf = fn(&str) -> Result<&str, String>;

/// Calls `target`, and takes its result as it comes.
pub(crate) fn invoke<I: Serialize + 'static, O>(
    cx: &TurnContext,
    target: Target<I, O>,
    input: &I,
) -> Call<Box<RawValue>> {
    cx.call(target.returning(), input)
}

impl Tool {
    /// A handler of a service. An input that is not a struct is shown to the model as `{value}`.
    ///
    /// Stopping the call cancels the handler. To give the model a code, the handler returns
    /// [`ToolError::into_error`].
    ///
    /// ```
    /// # use outlast::{Handler, Tool};
    /// const POLICY: Handler<String, String> = Handler::new("Refunds", "getPolicy");
    ///
    /// let tool = Tool::handler("getPolicy", "The refund policy for a country.", POLICY);
    /// ```
    pub fn handler<I, O: 'static>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: Handler<I, O>,
    ) -> Self
    where
        I: Serialize + DeserializeOwned + JsonSchema + 'static,
    {
        Self::calling(name.into(), description.into(), move |_, _| handler.into())
    }

    /// A handler of an object or a workflow. `key` picks which, from the turn or from the input.
    ///
    /// ```
    /// # use outlast::{Handler, KeyedHandler, Tool};
    /// const ADD: KeyedHandler<String, ()> = Handler::exclusive("Cart", "add");
    ///
    /// let tool = Tool::object("addToCart", "Adds an item.", ADD, |cx, _item| cx.key().into());
    /// ```
    pub fn object<I, O: 'static>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: KeyedHandler<I, O>,
        key: impl Fn(&TurnContext, &I) -> String + Send + Sync + 'static,
    ) -> Self
    where
        I: Serialize + DeserializeOwned + JsonSchema + 'static,
    {
        Self::calling(name.into(), description.into(), move |cx, input| handler.key(key(cx, input)))
    }

    fn calling<I, O>(
        name: String,
        description: String,
        target: impl Fn(&TurnContext, &I) -> Target<I, O> + Send + Sync + 'static,
    ) -> Self
    where
        I: Serialize + DeserializeOwned + JsonSchema + 'static,
    {
        let own = Schema::of::<I>();
        let (schema, input): (_, InputOf) = if own.is_object() {
            (own, |arguments| Ok(arguments))
        } else if own.json["type"] == "null" {
            (Schema::new(schema::object([])), |_| Ok("null"))
        } else {
            let wrapped = schema::object([("value", Value::clone(&own.json))]);
            (Schema::new(wrapped), |arguments| schema::field(arguments, "value"))
        };
        let call = move |cx: &CallContext, arguments: &str| {
            let input = parse(input(arguments).map_err(ToolError::invalid_input)?)?;
            Ok(invoke(cx, target(cx, &input), &input))
        };
        Self::declare(name, description, schema, Body::Handler(Arc::new(call)))
    }

    /// Several [`handler`](Self::handler) or [`object`](Self::object) tools as one, which takes
    /// `{handler, input}`. Approvals and other settings go on this tool, not on those.
    pub fn service(
        name: impl Into<String>,
        description: impl Into<String>,
        handlers: impl IntoIterator<Item = Self>,
    ) -> Self {
        let (mut description, mut by_name, mut flaw) = (description.into(), BTreeMap::new(), None);
        for tool in handlers {
            description += &format!("\n- {}: {}", tool.name, tool.description);
            let traits = &tool.traits;
            let has_settings = traits.gate != Gate::Never
                || traits.timeout.is_some()
                || traits.background | traits.is_task | traits.ends_turn | traits.inspected
                || !tool.after.is_empty();
            let name = tool.name.clone();
            if has_settings || !matches!(tool.body, Body::Handler(_)) {
                flaw = Some(format!(
                    "holds `{name}`, which must be a handler with no settings of its own"
                ));
            } else if by_name.insert(name.clone(), tool).is_some() {
                flaw = Some(format!("holds `{name}` twice"));
            }
        }
        flaw = flaw.or(by_name.is_empty().then(|| "holds no handler".into()));

        let inputs = by_name.values().enumerate().map(|(position, tool)| {
            let mut input =
                schema::moved_to(&format!("/anyOf/{position}"), Value::clone(&tool.schema.json));
            input["description"] = json!(format!("For {}.", tool.name));
            input
        });
        let schema = schema::object([
            ("handler", json!({ "type": "string", "enum": Vec::from_iter(by_name.keys()) })),
            ("input", json!({ "anyOf": Vec::from_iter(inputs) })),
        ]);
        let call = move |cx: &CallContext, arguments: &str| {
            let field = |name| schema::field(arguments, name).map_err(ToolError::invalid_input);
            match by_name.get(&parse::<String>(field("handler")?)?) {
                Some(tool) => tool.invoke(cx, field("input")?),
                None => Err(ToolError::invalid_input("There is no such handler.")),
            }
        };
        Self {
            flaw,
            ..Self::declare(name, description, Schema::new(schema), Body::Handler(Arc::new(call)))
        }
    }

    fn invoke(&self, cx: &CallContext, arguments: &str) -> Result<Call<Box<RawValue>>, ToolError> {
        let Body::Handler(invoke) = &self.body else { return Err(ToolError::removed()) };
        self.validate(arguments)?;
        self.runs.fetch_add(1, Relaxed);
        invoke(cx, arguments)
    }
}

fn checked(cx: &CallContext, json: &RawValue) -> Result<Output, ToolError> {
    let schema = cx.role.tools.get(&cx.running().call.name).and_then(|tool| tool.output.as_ref());
    schema.map_or(Ok(()), |schema| schema.check(json.get())).map_err(|why| {
        ToolError::new(
            "invalid_output",
            format!("The tool did its work, but its output is not as it says: {why}"),
        )
    })?;
    Output::from_json(json.get().to_owned())
}

/// `child` is the invocation that an earlier attempt at the turn had started.
pub(super) async fn run(cx: &CallContext, child: Option<&InvocationId>) -> ToolResult {
    let is_task = cx.running().traits.is_task;
    let output = |result: Result<Box<RawValue>, Error>| match is_task {
        true => task::settle(cx, &result?),
        false => checked(cx, &result?),
    };
    if let Some(child) = child {
        let result = async {
            match cx.attach(child).await {
                Err(error) if error.code() == 404 => {
                    Err(ToolError::outcome_unknown(error.message()))
                }
                result => output(result),
            }
        };
        return supervise(cx, result, async { cx.cancel(child) }).await;
    }

    let Some(tool) = cx.role.tools.get(&cx.running().call.name) else {
        return ToolResult::removed();
    };
    if is_task && let Err(error) = task::take_slice(cx).await {
        return error.into();
    }
    log_start(cx, None).await;
    let arguments = cx.running().arguments();
    let invoked =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tool.invoke(cx, &arguments)));
    let mut call =
        match invoked.unwrap_or_else(|panic| Err(Error::from_panic("the tool", &*panic).into())) {
            Ok(call) => call,
            Err(error) => {
                task::give_back(cx, Spent::default());
                return error.into();
            }
        };
    let child = call.id().await.ok();
    log_start(cx, child.clone()).await;
    supervise(cx, async { output(call.await) }, async {
        child.iter().for_each(|child| cx.cancel(child))
    })
    .await
}
