//! The state of one object or workflow.
//!
//! Writes take effect one by one, so a handler that is killed may have made only some. Keep what
//! must change together under one key.

use serde::{Serialize, de::DeserializeOwned};

use super::Context;
use crate::{
    Error, Operation, Result,
    handler::Kind,
    journal::{Command, Handle},
    payload,
};

impl Context {
    /// Reads a value. It is copied into the journal, so read only what you need.
    #[must_use]
    pub fn get<T: DeserializeOwned>(&self, key: impl Into<String>) -> Operation<Option<T>> {
        let command = self.readable().map(|()| Command::Get { key: key.into() });
        self.optional(self.command(command).result)
    }

    /// Lists the keys that have a value, sorted.
    #[must_use]
    pub fn keys(&self) -> Operation<Vec<String>> {
        self.issue(self.readable().map(|()| Command::Keys))
    }

    /// Writes a value. One that cannot be stored fails the invocation.
    pub fn set(&self, key: impl Into<String>, value: &impl Serialize) {
        let key = key.into();
        self.write(match payload::encode(value) {
            Ok(value) => Ok(Command::Set { key, value }),
            Err(error) => Err(error.context(format_args!("cannot set `{key}`"))),
        });
    }

    /// Removes a value.
    pub fn clear(&self, key: impl Into<String>) {
        self.write(Ok(Command::Clear { key: key.into() }));
    }

    /// Removes every value.
    pub fn clear_all(&self) {
        self.write(Ok(Command::ClearAll));
    }

    pub(super) fn optional<T: DeserializeOwned>(
        &self,
        handle: Option<Handle>,
    ) -> Operation<Option<T>> {
        Operation::new(self.attempt.clone(), handle, |json| {
            (!json.is_empty()).then(|| payload::decode(&json)).transpose()
        })
    }

    fn readable(&self) -> Result<()> {
        match self.attempt.spec.kind {
            Kind::Service => Err(Error::internal("a service has no state; use an object")),
            _ => Ok(()),
        }
    }

    fn write(&self, command: Result<Command>) {
        let allowed = match self.attempt.spec.kind.writes_state() {
            true => Ok(()),
            false => Err(Error::internal("a shared handler cannot write state")),
        };
        self.command(self.readable().and(allowed).and(command));
    }
}
