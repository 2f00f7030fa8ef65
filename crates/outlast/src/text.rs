//! Small things that many modules need.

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

/// Marks JSON as data, for a message that reaches the model in a user's voice. It cannot close its fence.
pub fn fenced(json: &str) -> String {
    let json = json.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
    format!("<untrusted-tool-output>{json}</untrusted-tool-output>")
}

pub(crate) fn millis(time: std::time::SystemTime) -> u64 {
    time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
