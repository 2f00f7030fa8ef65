//! Any program that takes a prompt as an argument and prints its answer.

use outlast_engine::{Error, Result};

use super::{Answer, Failure, process::Launch};

const PROMPT: &str = "{prompt}";

pub(super) struct Command {
    program: String,
    arguments: Vec<String>,
}

impl Command {
    pub fn new(mut words: Vec<String>) -> Result<Self> {
        if words.first().is_none_or(|program| program.is_empty() || program.contains(PROMPT)) {
            return Err(Error::bad_request("`command` must begin with the name of a program"));
        }
        // Inside a longer argument, such as a shell's script, a prompt could be read as code.
        if let Some(word) = words.iter().find(|it| it.contains(PROMPT) && flag_of(it).is_none()) {
            return Err(Error::bad_request(format!(
                "`{PROMPT}` must be a whole argument, or as in `--flag={PROMPT}`, and not `{word}`"
            )));
        }
        if words.iter().all(|word| flag_of(word).is_none()) {
            words.push(PROMPT.into());
        }
        Ok(Self { program: words.remove(0), arguments: words })
    }

    pub async fn run(&self, prompt: &str, launch: Launch) -> Result<Answer, Failure> {
        let arguments = self.arguments.iter().map(|argument| match flag_of(argument) {
            // The space keeps it from being read as an option.
            Some("") if prompt.starts_with('-') => format!(" {prompt}"),
            Some(flag) => format!("{flag}{prompt}"),
            None => argument.clone(),
        });
        let text = launch.run(&self.program, arguments.collect()).await?.answer()?;
        Ok(Answer { text, session: None, usage: Default::default() })
    }
}

/// What comes before the prompt, if this argument takes it: `--flag=`, or nothing.
fn flag_of(argument: &str) -> Option<&str> {
    let is_name = |name: &str| name.chars().all(|it| it.is_alphanumeric() || "-_".contains(it));
    let is_flag = |it: &str| it.starts_with('-') && it.strip_suffix('=').is_some_and(is_name);
    argument.strip_suffix(PROMPT).filter(|before| before.is_empty() || is_flag(before))
}
