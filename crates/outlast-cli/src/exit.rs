//! What a script can tell from the exit code. 1 is any other error, and 2 a wrong command line.

use std::process::ExitCode;

#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Done = 0,
    Stopped = 3,
    Interrupted = 4,
    Failed = 5,
    Waiting = 6,
    /// What a shell reports after Ctrl-C.
    Left = 130,
}

impl Exit {
    pub const HELP: &str = "Exit codes: 0 completed, 1 error, 2 wrong usage, 3 stopped at a limit, \
        4 interrupted, 5 failed, 6 waiting for approval, 130 left on a signal.";
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
