//! References to variables, and keeping their values out of what is recorded.

use std::path::Path;

use outlast_engine::variable;

use super::{
    Server,
    failure::{Failure, Kind},
    server::{Place, Program},
};
use crate::secrets::Secrets;

const SECRET_WORDS: [&str; 7] = ["AUTH", "COOKIE", "CREDENTIAL", "KEY", "PASS", "SECRET", "TOKEN"];
/// Shorter values, such as `true`, are all over innocent text.
const SHORTEST_SECRET: usize = 6;
/// Longer than the likes of `production`, for a variable whose name does not give it away.
const SHORTEST_SUSPECT: usize = 12;

/// A server's place with its references read. Callers for whom it is equal may share a connection.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Resolved {
    pub place: Place,
    pub token: Option<String>,
    pub secrets: Secrets,
}

/// Reads the references and asks for the token. It belongs inside a step.
pub(super) async fn resolve(server: &Server, key: &str) -> Result<Resolved, Failure> {
    let mut secrets = Vec::new();
    let place = expand_all(&server.place, |field, template| {
        let expanded = expand(template, |name, default| {
            let value = variable(name).or(default.map(Into::into));
            let value = value.ok_or_else(|| format!("the variable {name} is not set"))?;
            secrets.extend(field.is_secret_reference(name, &value).then(|| value.clone()));
            Ok(value)
        })?;
        secrets.extend(field.secrets_in(&expanded));
        Ok(expanded)
    });
    let place = place.map_err(|why| Failure::new(Kind::Rejected, why))?;

    let token = match &server.token {
        Some(token) => Some(token(key.to_owned()).await.map_err(|error| {
            let kind = if error.code() == 401 { Kind::Refused } else { Kind::Unreachable };
            Failure::new(kind, format!("there is no token for it: {}", error.message()))
        })?),
        None => None,
    };
    let token = token.map(|token| token.trim().to_owned());
    if token.as_ref().is_some_and(String::is_empty) {
        return Err(Failure::new(Kind::Refused, "its token is empty"));
    }
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET && !is_a_file(secret));
    secrets.extend(token.clone());
    Ok(Resolved { place, token, secrets: Secrets::new(secrets) })
}

pub(super) fn check_references(place: &Place) -> Result<(), String> {
    let check = |field: Field, template: &str| {
        expand(template, |_, _| Ok(String::new())).map_err(|why| format!("`{field}` {why}"))
    };
    expand_all(place, check).map(drop)
}

pub(super) fn has_references(template: &str) -> bool {
    template.contains("${")
}

#[derive(Clone, Copy)]
enum Field<'a> {
    Url,
    Header(&'a str),
    Command,
    /// With the argument before it.
    Argument(&'a str),
    Env(&'a str),
    Cwd,
}

impl std::fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url => f.write_str("url"),
            Self::Header(name) => write!(f, "headers.{name}"),
            Self::Command => f.write_str("command"),
            Self::Argument(_) => f.write_str("args"),
            Self::Env(name) => write!(f, "env.{name}"),
            Self::Cwd => f.write_str("cwd"),
        }
    }
}

impl Field<'_> {
    fn is_secret_reference(self, name: &str, value: &str) -> bool {
        match self {
            Self::Header(_) => true,
            Self::Env(_) if value.len() >= SHORTEST_SUSPECT => true,
            _ => sounds_secret(name),
        }
    }

    /// What its name or its shape gives away, whether it was written out or referred to.
    fn secrets_in(self, value: &str) -> Vec<String> {
        let mut secrets = Vec::new();
        match self {
            // What follows a scheme, such as `Bearer`.
            Self::Header(name) if sounds_secret(name) => secrets.extend(value.rsplit(' ').next()),
            Self::Env(name) if sounds_secret(name) => secrets.push(value),
            Self::Argument(flag) if flag.starts_with('-') && !flag.contains('=') => {
                secrets.extend(sounds_secret(flag).then_some(value));
            }
            _ => {}
        }
        let pairs = value.split(['?', '&']).filter_map(|pair| pair.split_once('='));
        secrets.extend(pairs.filter(|(name, _)| sounds_secret(name)).map(|(_, value)| value));
        let url = reqwest::Url::parse(value).ok();
        secrets.extend(url.as_ref().and_then(|url| url.password()));
        secrets.into_iter().map(Into::into).collect()
    }
}

fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn is_a_file(value: &str) -> bool {
    Path::new(value).is_absolute() && Path::new(value).exists()
}

fn expand_all(
    place: &Place,
    mut expand: impl FnMut(Field, &str) -> Result<String, String>,
) -> Result<Place, String> {
    let mut place = place.clone();
    let mut replace = |field: Field, text: &mut String| expand(field, text).map(|it| *text = it);
    match &mut place {
        Place::Http { url, headers } => {
            replace(Field::Url, url)?;
            headers.iter_mut().try_for_each(|(name, it)| replace(Field::Header(name), it))?;
        }
        Place::Stdio(Program { command, args, env, cwd }) => {
            replace(Field::Command, command)?;
            let mut before = "";
            for argument in args {
                replace(Field::Argument(before), argument)?;
                before = argument;
            }
            env.iter_mut().try_for_each(|(name, it)| replace(Field::Env(name), it))?;
            cwd.iter_mut().try_for_each(|it| replace(Field::Cwd, it))?;
        }
    }
    Ok(place)
}

/// Replaces `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
fn expand(
    template: &str,
    mut read: impl FnMut(&str, Option<&str>) -> Result<String, String>,
) -> Result<String, String> {
    let wrong = || "has a reference that is not like ${NAME} or ${NAME:-default}".to_owned();
    let (mut expanded, mut rest) = (String::new(), template);
    while let Some((before, opened)) = rest.split_once("${") {
        let (reference, after) = opened.split_once('}').ok_or_else(wrong)?;
        let reference = reference.strip_prefix("env:").unwrap_or(reference);
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
            return Err(wrong());
        }
        expanded = expanded + before + &read(name, default)?;
        rest = after;
    }
    Ok(expanded + rest)
}
