//! A client that has vanished sends nothing, so only the kernel's probes can free its connection.

use crate::support::{Backend, eventually, in_time, world::World};

#[tokio::test]
async fn an_idle_connection_is_probed() {
    const KEEP_ALIVE_TIMER: &str = "02:";
    let world = World::start(Backend::Sqlite).await;
    let idle = std::net::TcpStream::connect(world.api.trim_start_matches("http://")).unwrap();
    let [server, client] = [idle.peer_addr(), idle.local_addr()].map(|it| it.unwrap().port());
    let ends = format!(":{server:04X} 0100007F:{client:04X} 01 ");
    let is_probed = async || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        sockets.split_once(&ends)?.1.split(' ').nth(1)?.starts_with(KEEP_ALIVE_TIMER).then_some(())
    };
    in_time(eventually(is_probed)).await;
}
