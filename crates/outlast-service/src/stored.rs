//! The service's values in an object's state, each with the version of its format.

use outlast::{Context, Error, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    value: T,
}

/// The read starts at once, so several can overlap.
pub(crate) fn find<T: DeserializeOwned>(
    ctx: &Context,
    key: &str,
) -> impl Future<Output = Result<Option<T>>> + use<T> {
    let stored = ctx.get::<Stored<Box<RawValue>>>(key);
    async move {
        match stored.await? {
            None => Ok(None),
            Some(Stored { format: FORMAT, value }) => Ok(Some(serde_json::from_str(value.get())?)),
            Some(Stored { format, .. }) => Err(Error::internal(format!(
                "this is stored in format {format}, which needs a newer Outlast"
            ))),
        }
    }
}

pub(crate) fn load<T: DeserializeOwned + Default>(
    ctx: &Context,
    key: &str,
) -> impl Future<Output = Result<T>> + use<T> {
    let found = find(ctx, key);
    async move { Ok(found.await?.unwrap_or_default()) }
}

pub(crate) fn save(ctx: &Context, key: &str, value: &impl Serialize) {
    ctx.set(key, &Stored { format: FORMAT, value });
}

pub(crate) fn save_or_clear(ctx: &Context, key: &str, value: Option<impl Serialize>) {
    match value {
        Some(value) => save(ctx, key, &value),
        None => ctx.clear(key),
    }
}
