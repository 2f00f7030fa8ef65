//! Reading what is typed: key by key from a terminal, or line by line from anything else.

use std::{
    io::{self, BufRead, Read},
    thread,
    time::Instant,
};

use terminput::Event;
use tokio::sync::mpsc;

const ESCAPE: u8 = 0x1b;
const PASTE: (&[u8], &[u8]) = (b"\x1b[200~", b"\x1b[201~");

pub(super) enum Typed {
    /// With when it was read. That is at once, however busy the chat is.
    Key(Event, Instant),
    Line(String),
}

/// Each has a thread of its own, since a read of stdin cannot be given up.
pub(super) fn keys() -> mpsc::UnboundedReceiver<Typed> {
    let (out, typed) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let (mut chunk, mut sequence) = ([0; 4096], Vec::new());
        while let Ok(count @ 1..) = io::stdin().read(&mut chunk) {
            let at = Instant::now();
            for &byte in &chunk[..count] {
                sequence.push(byte);
                let is_pasting = sequence.starts_with(PASTE.0) && !sequence.ends_with(PASTE.1);
                if is_pasting || sequence == [ESCAPE] {
                    continue;
                }
                match Event::parse_from(&sequence) {
                    Ok(None) => continue,
                    Ok(Some(event)) => drop(out.send(Typed::Key(event, at))),
                    Err(_) => {}
                }
                sequence.clear();
            }
            // With nothing after it, it was the Escape key, which does nothing here.
            if sequence == [ESCAPE] && count < chunk.len() {
                sequence.clear();
            }
        }
    });
    typed
}

pub(super) fn lines() -> mpsc::UnboundedReceiver<Typed> {
    let (out, typed) = mpsc::unbounded_channel();
    thread::spawn(move || {
        for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
            let _ = out.send(Typed::Line(String::from_utf8_lossy(&line).into_owned()));
        }
    });
    typed
}

/// While it lives, keys come as they are pressed, with no echo, and Ctrl-C is one of them.
pub(super) struct RawMode {
    #[cfg(unix)]
    before: rustix::termios::Termios,
}

#[cfg(unix)]
impl RawMode {
    pub fn enter() -> io::Result<Self> {
        use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        raw.output_modes = before.output_modes;
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self { before })
    }
}

#[cfg(not(unix))]
impl RawMode {
    pub fn enter() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(unix)]
impl Drop for RawMode {
    fn drop(&mut self) {
        use rustix::termios::{OptionalActions, tcsetattr};
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}
