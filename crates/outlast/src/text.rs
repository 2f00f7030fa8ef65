//! Small pieces of text that many modules need.

/// Text that nothing else has had, or will. Not for handler code.
#[expect(clippy::disallowed_methods, reason = "called by steps and clients")]
pub(crate) fn nonce() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// JSON that reaches the model in a user's voice is fenced in, and cannot close the fence.
pub(crate) fn fenced(json: &str) -> String {
    let json = json.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
    format!("<untrusted-tool-output>{json}</untrusted-tool-output>")
}
