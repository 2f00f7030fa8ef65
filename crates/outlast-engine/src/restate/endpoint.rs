//! The routes that a Restate server calls.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Path, Request, State},
    http::header::{CONTENT_TYPE, ORIGIN},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use restate_sdk_shared_core::IdentityVerifier;

use super::{journal::RestateJournal, manifest};
use crate::{
    Error, Result,
    app::Services,
    executor::{Attempts, Outside},
};

pub(super) struct Endpoint {
    pub services: Services,
    pub manifest: Bytes,
    pub identity: IdentityVerifier,
    pub attempts: Attempts,
    pub outside: Outside,
}

impl Endpoint {
    pub fn router(self) -> Router {
        let endpoint = Arc::new(self);
        Router::new()
            .route("/discover", get(discover))
            .route("/invoke/{service}/{handler}", post(invoke))
            .layer(middleware::map_request_with_state(endpoint.clone(), verify))
            .with_state(endpoint)
    }
}

async fn verify(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Result<Request> {
    // Restate sends no Origin. A web page that has found the port does.
    if request.headers().contains_key(ORIGIN) {
        return Err(Error::new(403, "this port is for Restate alone"));
    }
    let verified = endpoint.identity.verify_identity(request.headers(), request.uri().path());
    verified.map_err(|error| {
        Error::new(401, format!("the request is not signed by Restate: {error}"))
    })?;
    Ok(request)
}

async fn discover(State(endpoint): State<Arc<Endpoint>>) -> Response {
    ([(CONTENT_TYPE, manifest::CONTENT_TYPE)], endpoint.manifest.clone()).into_response()
}

async fn invoke(
    State(endpoint): State<Arc<Endpoint>>,
    Path((service, handler)): Path<(String, String)>,
    request: Request,
) -> Result<Response> {
    let handler = endpoint.services.handler(&service, &handler)?.clone();
    let (head, body) = request.into_parts();
    let content_type = head.headers.get(CONTENT_TYPE).cloned();
    let (journal, invocation, output) = RestateJournal::open(head.headers, body).await?;
    let runtime = tokio::runtime::Handle::current();
    endpoint.attempts.start(
        &runtime,
        handler,
        invocation,
        Box::new(journal),
        endpoint.outside.clone(),
    );
    Ok((content_type.map(|version| [(CONTENT_TYPE, version)]), Body::from_stream(output))
        .into_response())
}
