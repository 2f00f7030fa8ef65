//! The MCP servers that the settings name.

use outlast::{
    Error, Result,
    mcp::{Mcp, Server},
    variable,
};

use crate::{Settings, settings::read_text};

const VARIABLE: &str = "MCP_SERVERS_JSON";

/// Those of the variable, and those of the file.
pub(crate) fn servers(settings: &Settings) -> Result<Mcp> {
    let listed = variable(VARIABLE).map(|json| Server::from_json(&json)).transpose();
    let mut servers = listed.map_err(|error| error.context(VARIABLE))?.unwrap_or_default();
    if let Some(file) = &settings.mcp_servers {
        let filed = read_text(file).and_then(|json| Server::from_json(&json));
        for server in filed.map_err(|error| error.context(file.display()))? {
            if servers.iter().any(|other| other.id() == server.id()) {
                let why = format!("the server `{}` is in {VARIABLE} too", server.id());
                return Err(Error::bad_request(why).context(file.display()));
            }
            servers.push(server);
        }
    }
    Mcp::new(servers)
}
