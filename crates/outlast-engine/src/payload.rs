//! Values as they are stored and sent: JSON, with no bytes at all standing for "nothing".

use std::{any::TypeId, collections::BTreeMap};

use bytes::Bytes;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{Error, Result};

/// The largest input, result or state value. Restate retries a message over 32 MiB for ever.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Bytes> {
    let json = serde_json::to_vec(value)?;
    check_size(json.len())?;
    Ok(json.into())
}

/// A handler's input or result: `()` is an empty body, as Restate's clients expect.
pub(crate) fn encode_body<T: Serialize + 'static>(value: &T) -> Result<Bytes> {
    if is_unit::<T>() { Ok(Bytes::new()) } else { encode(value) }
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let json = if json.is_empty() { b"null" } else { json };
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path is slow, so only a value already known to be wrong pays for it.
        let mut again = serde_json::Deserializer::from_slice(json);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(located) if error.is_data() => located.into(),
            _ => Error::from(error).context("not valid JSON"),
        }
    })
}

/// A handler's input. An empty body and `{}` both mean that there is nothing to say.
pub(crate) fn decode_input<T: DeserializeOwned + 'static>(body: &[u8]) -> Result<T> {
    check_size(body.len())?;
    let decoded = if is_unit::<T>() {
        decode::<Option<BTreeMap<String, IgnoredAny>>>(body).and_then(|_| decode(b""))
    } else if body.is_empty() {
        decode(b"").or_else(|_| decode(b"{}"))
    } else {
        decode(body)
    };
    // The error may quote a value of any length.
    decoded.map_err(|error| Error::bad_request(format!("bad input: {:.2000}", error.message())))
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_PAYLOAD_BYTES { Err(too_large()) } else { Ok(()) }
}

pub(crate) fn too_large() -> Error {
    let limit = MAX_PAYLOAD_BYTES >> 20;
    Error::new(413, format!("the payload is too large: the limit is {limit} MiB"))
}

fn is_unit<T: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<()>()
}
