//! Bedrock is reached through AWS's SDK, which finds credentials and signs requests.

use std::{cell::Cell, pin::Pin, time::Duration};

use aws_config::{
    BehaviorVersion, retry::RetryConfig, stalled_stream_protection::StalledStreamProtectionConfig,
};
use aws_sdk_bedrockruntime::{
    Client,
    config::{
        Builder, ConfigBag, Intercept, RuntimeComponents, Token,
        interceptors::BeforeDeserializationInterceptorContextMut,
    },
    error::BoxError,
};
use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder, write_message_to};
use aws_smithy_types::{body::SdkBody, byte_stream::ByteStream};
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, stream};
use rig_bedrock::client::BedrockRuntime;
use rig_core::{DynModel, operation::Completion};
use serde_json::Value;

use crate::model::{ModelError, Reply, providers::Connection, transport::asked_wait};

tokio::task_local! {
    static ASKED_WAIT: Cell<Duration>;
}

pub(super) async fn connect(connection: &Connection) -> DynModel<Completion> {
    // Retries and deadlines are ours, as for every provider.
    let settings = aws_config::defaults(BehaviorVersion::latest())
        .retry_config(RetryConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    let mut config = Builder::from(&settings.load().await).interceptor(Inspect);
    if let Some(url) = &connection.url {
        config = config.endpoint_url(url.as_str().trim_end_matches('/'));
    }
    if let Some(key) = &connection.key {
        config = config
            .bearer_token(Token::new(key, None))
            .auth_scheme_preference(["httpBearerAuth".into()]);
    }
    BedrockRuntime::from(Client::from_conf(config.build())).completion(&connection.model).erase()
}

/// Rig drops the headers of Bedrock's errors, so this one is read on its way past.
pub(super) async fn honouring_retry_after(
    attempt: impl Future<Output = Result<Reply, ModelError>>,
) -> Result<Reply, ModelError> {
    let attempt = async { attempt.await.map_err(|error| error.wait(ASKED_WAIT.with(Cell::get))) };
    ASKED_WAIT.scope(Cell::default(), attempt).await
}

#[derive(Debug)]
struct Inspect;

impl Intercept for Inspect {
    fn name(&self) -> &'static str {
        "Inspect"
    }

    fn modify_before_deserialization(
        &self,
        exchange: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = exchange.response_mut();
        let _ =
            ASKED_WAIT.try_with(|wait| wait.set(asked_wait(response.headers().get("retry-after"))));
        if response.status().is_success() {
            let checked = checked(ByteStream::new(response.take_body()));
            *response.body_mut() = SdkBody::from_body_1_x(reqwest::Body::wrap_stream(checked));
        }
        Ok(())
    }
}

/// The same events, up to the first that is damaged. Rig would skip that one, and so might run a
/// call with a piece of its arguments missing. It also stops reading at the usage, so that is held
/// back until the reason for stopping has come.
fn checked(mut body: ByteStream) -> impl Stream<Item = Result<Bytes, BoxError>> {
    let (mut decoder, mut unread) = (MessageFrameDecoder::new(), BytesMut::new());
    let (mut usage, mut has_stopped) = (None, false);
    stream::poll_fn(move |cx| Pin::new(&mut body).poll_next(cx)).map(move |bytes| {
        unread.extend_from_slice(&bytes?);
        let mut frames = BytesMut::new();
        while let DecodedFrame::Complete(message) = decoder.decode_frame(&mut unread)? {
            let event: Value = serde_json::from_slice(message.payload())?;
            if event.pointer("/delta/toolUse").is_some_and(|piece| !piece["input"].is_string()) {
                return Err("a piece of a call's arguments is not text".into());
            }
            has_stopped |= event.get("stopReason").is_some();
            if event.get("usage").is_some() {
                usage = Some(message);
            } else if !starts_unknown_block(&event) {
                write_message_to(&message, &mut frames)?;
            }
            if let Some(usage) = usage.take_if(|_| has_stopped) {
                write_message_to(&usage, &mut frames)?;
            }
        }
        Ok(frames.freeze())
    })
}

/// Only a call needs a start. Rig would send any other back as it came, in every later request.
fn starts_unknown_block(event: &Value) -> bool {
    event.get("start").is_some_and(|start| start.get("toolUse").is_none())
}
