//! The agent service, with handlers of your own that offer themselves as tools.
//!
//! ```sh
//! cargo run --example own_handlers
//! curl localhost:8080/Agent/ada/updateProfile --json '{"tools": {"builtin": {"mode": "all"},
//!   "dynamic": {"mode": "selected", "names": ["Cart/add"]}, "mcp": []}}'
//! ```
//!
//! Its settings come from the environment and `outlast.toml`.

use outlast::{App, Context, Handler, KeyedHandler, Result, shutdown_signal};
use outlast_service::{Service, Settings};

const ADD: KeyedHandler<String, Vec<String>> = Handler::exclusive("Cart", "add")
    .describe("Puts an item in a shopping cart, and returns all that is in it.")
    .metadata(&[("restate.dev/agent", "addToCart")])
    .with_schemas();
const EMPTY: KeyedHandler<(), ()> = Handler::exclusive("Cart", "empty")
    .describe("Takes everything out of a shopping cart.")
    .metadata(&[("restate.dev/agent", "emptyCart")])
    .with_schemas();

async fn add(ctx: Context, (): (), item: String) -> Result<Vec<String>> {
    let mut items: Vec<String> = ctx.get("items").await?.unwrap_or_default();
    items.push(item);
    ctx.set("items", &items);
    Ok(items)
}

async fn empty(ctx: Context, (): (), (): ()) -> Result<()> {
    ctx.clear_all();
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let carts = App::new(()).bind(ADD, add).bind(EMPTY, empty);
    let settings = Settings::default().complete(None)?;
    let service = Service::start_beside(&settings, Vec::new(), carts).await?;
    println!("Outlast is serving, with its API at http://{}", service.api_address());
    shutdown_signal()?.await;
    service.shutdown().await;
    Ok(())
}
