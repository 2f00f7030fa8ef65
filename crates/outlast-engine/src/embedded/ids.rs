//! Ids as clients see them. Each holds its row's number, so finding the row needs no index, and a
//! random half, so that nobody can guess one.

use crate::InvocationId;

/// The key of a row of `invocations`.
pub(super) type Number = i64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Id {
    pub number: Number,
    pub nonce: i64,
}

impl Id {
    pub fn public(self) -> InvocationId {
        format!("inv_{:016x}{:016x}", self.number, self.nonce).into()
    }

    pub fn parse(id: &InvocationId) -> Option<Self> {
        Self::from_hex(id.as_str().strip_prefix("inv_")?)
    }

    /// The id of this invocation's `index`th awakeable.
    pub fn awakeable(self, index: u32) -> String {
        format!("sign_{:016x}{:016x}_{index}", self.number, self.nonce)
    }

    pub fn parse_awakeable(id: &str) -> Option<(Self, u32)> {
        let (invocation, index) = id.strip_prefix("sign_")?.split_once('_')?;
        Some((Self::from_hex(invocation)?, index.parse().ok()?))
    }

    fn from_hex(hex: &str) -> Option<Self> {
        let both = u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 32)?;
        Some(Self { number: (both >> 64) as i64, nonce: both as i64 })
    }
}
