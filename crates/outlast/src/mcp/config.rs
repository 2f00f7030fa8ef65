//! Servers from JSON. An error names the field, and never repeats a value, which may be a secret.

use std::{collections::BTreeSet, fmt, time::Duration};

use outlast_engine::{Error, Result};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{Protocol, Server};

const MAX_LISTED: usize = 32;
/// Other programs' settings, which say nothing about how a server is reached or what it may do here.
const IGNORED: [&str; 10] = [
    "alwaysAllow",
    "autoApprove",
    "description",
    "gallery",
    "name",
    "source",
    "timeout",
    "trust",
    "version",
    "watchPaths",
];

impl Server {
    /// Reads the `mcpServers` JSON that other programs use, or an array of servers that each have an
    /// `id` and a `type`. `docs/mcp.md` lists the fields. Comments and trailing commas are allowed.
    ///
    /// ```
    /// use outlast::mcp::{Mcp, Server};
    ///
    /// let servers = Server::from_json(r#"{ "mcpServers": {
    ///     "files": { "command": "mcp-server-filesystem", "args": ["/srv/reports"] },
    ///     "crm": { "url": "https://crm.example/mcp", "headers": { "X-Api-Key": "${CRM_KEY}" } }
    /// } }"#)?;
    /// let mcp = Mcp::new(servers)?;
    /// # assert_eq!(mcp.servers().count(), 2);
    /// # Ok::<(), outlast::Error>(())
    /// ```
    pub fn from_json(json: &str) -> Result<Vec<Self>> {
        read(json).map_err(Error::bad_request)
    }
}

fn read(json: &str) -> Result<Vec<Server>, String> {
    let mut json = json.trim_start_matches('\u{feff}').to_owned();
    json_strip_comments::strip(&mut json).or(Err("it is not valid JSON"))?;
    let not_json = |error| format!("it is not valid JSON: {error}");
    serde_json::from_str::<NoRepeats>(&json).map_err(not_json)?;
    match serde_json::from_str(&json).map_err(not_json)? {
        Value::Array(entries) => read_list(entries),
        Value::Object(file) => {
            let mut keys =
                ["mcpServers", "servers"].into_iter().filter(|key| file.contains_key(*key));
            match (keys.next(), keys.next()) {
                (Some(key), None) => read_map(key, &file[key]),
                (Some(_), Some(_)) => Err("it has both `mcpServers` and `servers`".into()),
                (None, _) => Err("it has no `mcpServers`".into()),
            }
        }
        _ => Err("it must be an object with `mcpServers`, or an array of servers".into()),
    }
}

fn read_list(entries: Vec<Value>) -> Result<Vec<Server>, String> {
    if entries.len() > MAX_LISTED {
        return Err(format!("it lists more than {MAX_LISTED} servers"));
    }
    let mut ids = BTreeSet::new();
    let mut read = |entry| {
        let mut fields = Fields::of(entry)?;
        let id = fields.text(&["id"])?.ok_or("`id` is missing")?;
        if !ids.insert(id.clone()) {
            return Err("`id` is that of another server too".into());
        }
        if !["http", "stdio"].map(Value::from).contains(fields.0.get("type").unwrap_or_default()) {
            return Err("`type` must be \"http\" or \"stdio\"".into());
        }
        fields.server(id)
    };
    let servers = entries.into_iter().zip(1..).map(|(entry, number)| {
        read(entry).map_err(|why: String| format!("server {number}: {why}")).transpose()
    });
    servers.flatten().collect()
}

fn read_map(key: &str, entries: &Value) -> Result<Vec<Server>, String> {
    let entries = entries.as_object().ok_or(format!("`{key}` must be an object"))?;
    let servers = entries.iter().map(|(id, entry)| {
        let server = Fields::of(entry.clone()).and_then(|mut fields| {
            fields.0.retain(|name, _| !IGNORED.contains(&&**name));
            fields.server(id.clone())
        });
        server.map_err(|why| format!("{key}.{}: {why}", id.escape_debug())).transpose()
    });
    servers.flatten().collect()
}

/// The fields of one server that have yet to be read.
struct Fields(Map<String, Value>);

impl Fields {
    fn of(entry: Value) -> Result<Self, String> {
        let Value::Object(mut fields) = entry else { return Err("it must be an object".into()) };
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    /// `None` if it is switched off.
    fn server(mut self, id: String) -> Result<Option<Server>, String> {
        if self.flag("disabled")? == Some(true) || self.flag("enabled")? == Some(false) {
            return Ok(None);
        }
        let mut server = self.place(id)?;
        if let Some(protocol) =
            self.take::<Protocol>(&["protocol"], "\"stateless\", \"stateful\" or \"auto\"")?
        {
            server = server.protocol(protocol);
        }
        if let Some(seconds) =
            self.take::<std::num::NonZeroU32>(&["timeoutSeconds"], "a whole number above 0")?
        {
            server = server.timeout(Duration::from_secs(seconds.get().into()));
        }
        if let Some(tools) = self.names(&["tools", "includeTools"])?.filter(|it| *it != ["*"]) {
            server = server.only_tools(tools);
        }
        server = server
            .except_tools(self.names(&["excludeTools", "disabledTools"])?.unwrap_or_default());
        server = match self.0.shift_remove("needsApproval") {
            None | Some(Value::Bool(false)) => server,
            Some(Value::Bool(true)) => server.needs_approval(),
            Some(when) if when == "unlessReadOnly" => {
                server.needs_approval_if(|it| !it.is_read_only)
            }
            Some(_) => {
                return Err("`needsApproval` must be true, false or \"unlessReadOnly\"".into());
            }
        };
        server.is_deferred = self.flag("alwaysShown")? != Some(true);
        server.is_per_turn = self.flag("perTurn")? == Some(true);
        match self.0.keys().next() {
            Some(name) => Err(format!(
                "`{:.64}` is not a field that Outlast knows",
                name.escape_debug().to_string()
            )),
            None => server.check().map(|()| Some(server)),
        }
    }

    fn place(&mut self, id: String) -> Result<Server, String> {
        let is_http = match self.text(&["type", "transportType"])?.as_deref() {
            None => None,
            Some("stdio" | "local") => Some(false),
            Some("http" | "streamable-http" | "streamable_http" | "streamableHttp") => Some(true),
            Some("sse") => {
                return Err("`type` names the old SSE transport, which is not supported; \
                use the server's Streamable HTTP address, or set `disabled`"
                    .into());
            }
            Some(_) => return Err("`type` must be \"http\" or \"stdio\"".into()),
        };
        let (url, command) =
            (self.text(&["url", "httpUrl", "serverUrl"])?, self.text(&["command"])?);
        let mut server = match (is_http, url, command) {
            (_, Some(_), Some(_)) => return Err("it has both `url` and `command`".into()),
            (None | Some(true), Some(url), _) => Server::http(id, url),
            (None | Some(false), _, Some(command)) => Server::stdio(id, command),
            (Some(true), ..) => return Err("`url` is missing".into()),
            (Some(false), ..) => return Err("`command` is missing".into()),
            (None, ..) => return Err("it needs `command` or `url`".into()),
        };
        if let Some(args) =
            self.take::<Vec<Value>>(&["args"], "an array")?.filter(|it| !it.is_empty())
        {
            let args = args.iter().map(scalar).collect::<Option<Vec<_>>>();
            server = server.args(args.ok_or("`args` must be an array of strings")?);
        }
        if let Some(directory) = self.text(&["cwd"])? {
            server = server.cwd(directory);
        }
        server =
            self.pairs("env")?.into_iter().fold(server, |it, (name, value)| it.env(name, value));
        server = self
            .pairs("headers")?
            .into_iter()
            .fold(server, |it, (name, value)| it.header(name, value));
        match self.text(&["tokenEnv"])? {
            None => Ok(server),
            Some(name) if is_token_variable(&name) => Ok(server.token_from_env(name)),
            Some(_) => Err("`tokenEnv` must name a variable like CRM_MCP_TOKEN".into()),
        }
    }

    /// The first of `names` that it has. A second is left over, and so is reported.
    fn take<T: DeserializeOwned>(
        &mut self,
        names: &[&str],
        expected: &str,
    ) -> Result<Option<T>, String> {
        let Some((name, value)) = names.iter().find_map(|name| self.0.shift_remove_entry(*name))
        else {
            return Ok(None);
        };
        T::deserialize(value).map(Some).map_err(|_| format!("`{name}` must be {expected}"))
    }

    fn text(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        Ok(self.take::<String>(names, "a string")?.map(|text| text.trim().to_owned()))
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>, String> {
        self.take(&[name], "true or false")
    }

    fn names(&mut self, names: &[&str]) -> Result<Option<Vec<String>>, String> {
        self.take(names, "an array of strings")
    }

    fn pairs(&mut self, field: &str) -> Result<Vec<(String, String)>, String> {
        let pairs = self.take::<Map<String, Value>>(&[field], "an object")?.unwrap_or_default();
        let pair = |(name, value): (String, Value)| {
            let value = scalar(&value).ok_or(format!("`{field}.{name}` must be a string"))?;
            Ok((name, value))
        };
        pairs.into_iter().map(pair).collect()
    }
}

/// People leave the quotes off a port or a switch. A fraction might not come back as it was written.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(switch) => Some(switch.to_string()),
        _ => value.as_i64().map(|number| number.to_string()),
    }
}

/// The suffix keeps a slip from sending a server some other key.
fn is_token_variable(name: &str) -> bool {
    name.strip_suffix("_MCP_TOKEN").is_some_and(|start| {
        start.starts_with(|it: char| it.is_ascii_uppercase())
            && start.chars().all(|it| matches!(it, 'A'..='Z' | '0'..='9' | '_'))
    })
}

/// JSON in which no object has a name twice. Otherwise the second would silently replace the first.
struct NoRepeats;

impl<'de> Deserialize<'de> for NoRepeats {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for NoRepeats {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut names = BTreeSet::new();
        while let Some((name, Self)) = fields.next_entry::<String, Self>()? {
            if let Some(name) = names.replace(name) {
                return Err(de::Error::custom(format!("{name:?} is there twice")));
            }
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self) = items.next_element()? {}
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }
}
