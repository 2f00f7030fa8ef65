//! The MCP servers that the settings name.

use outlast::{
    Error, Result,
    mcp::{Mcp, Server},
    variable,
};
use serde_json::json;

use crate::{Settings, settings::read_text};

const VARIABLE: &str = "MCP_SERVERS_JSON";

/// Those of the variable, of the JSON file and of `outlast.toml`.
pub(crate) fn servers(settings: &Settings) -> Result<Mcp> {
    let listed = variable(VARIABLE).map(|json| (VARIABLE.to_owned(), Server::from_json(&json)));
    let filed = settings.mcp_servers.as_ref().map(|file| {
        let origin = format!("{}: {}", settings.origins.of("mcp_servers"), file.display());
        (origin, read_text(file).and_then(|json| Server::from_json(&json)))
    });
    let inline = settings.mcp.as_ref().map(|tables| {
        let servers = Server::from_json(&json!({ "servers": tables }).to_string());
        let reword = |error: Error| Error::bad_request(error.message().replacen("servers.", "", 1));
        (settings.origins.of("mcp"), servers.map_err(reword))
    });

    let mut all: Vec<(Server, String)> = Vec::new();
    for (origin, servers) in [listed, filed, inline].into_iter().flatten() {
        for server in servers.map_err(|error| error.context(&origin))? {
            if let Some((_, other)) = all.iter().find(|(other, _)| other.id() == server.id()) {
                let why = format!("the server `{}` is in {other} too; remove one", server.id());
                return Err(Error::bad_request(why).context(origin));
            }
            all.push((server, origin.clone()));
        }
    }
    Mcp::new(all.into_iter().map(|(server, _)| server))
}
