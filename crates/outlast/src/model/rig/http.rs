//! Lends rig our transport, so that its calls reuse connections and fail as the others do.

use bytes::Bytes;
use futures::StreamExt;
use rig_core::http_client::{
    Error, HttpClientExt, LazyBody, MultipartForm, Request, Response, Result, StreamingResponse,
};

use crate::model::{ModelError, transport};

#[derive(Clone)]
pub(super) struct Http(pub reqwest::Client);

impl HttpClientExt for Http {
    async fn send_streaming<T: Into<Bytes> + Send>(
        &self,
        request: Request<T>,
    ) -> Result<StreamingResponse> {
        let request = request.map(Into::<Bytes>::into).try_into();
        let request =
            request.map_err(|error: reqwest::Error| Error::instance(error.without_url()))?;
        let (headers, body) = transport::send(&self.0, request).await.map_err(Error::instance)?;
        if transport::is_json(&headers) {
            let words = body.text(transport::MAX_ERROR_BYTES).await.map_err(Error::instance)?;
            return Err(Error::instance(ModelError::from_provider(None, &words)));
        }
        // Rig would replace a broken byte, even inside a call's arguments, so it gets checked events.
        let events = body
            .events()
            .map(|event| Bytes::try_from(event.map_err(Error::instance)?).map_err(Error::instance));
        let mut response = StreamingResponse::new(Box::pin(events));
        *response.headers_mut() = headers;
        Ok(response)
    }

    fn send<T, U>(
        &self,
        _: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        T: Into<Bytes> + Send,
        U: From<Bytes> + Send + 'static,
    {
        only_streams()
    }

    fn send_multipart<U>(
        &self,
        _: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        U: From<Bytes> + Send + 'static,
    {
        only_streams()
    }
}

async fn only_streams<T>() -> Result<T> {
    Err(Error::instance(ModelError::permanent("only streamed requests are supported")))
}

/// The error of our own transport, as it comes back out of rig.
pub(super) fn our_error(error: &Error) -> Option<&ModelError> {
    let Error::Instance(inner) = error else { return None };
    inner.downcast_ref()
}
