use std::{io, net::SocketAddr, time::Duration};

use axum::{Router, serve::ListenerExt};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Error, Result};

/// A port that is held but not yet answered, so that a busy one is found before any work starts.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Takes `address`. `name` says in an error which setting to change.
    pub fn bind(name: &str, address: SocketAddr) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            // Connections inherit it. Without it, an idle one outlives a client that has vanished.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            let socket = socket.listen(4096)?;
            Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|error: io::Error| {
            Error::internal(match error.kind() {
                io::ErrorKind::AddrInUse => {
                    format!("{address} is already in use; stop the program that has it, or choose another {name}")
                }
                _ => format!("cannot listen on {address} ({error}); choose another {name}"),
            })
        })
    }

    /// The address, with the real port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers HTTP/1.1 and cleartext HTTP/2 with `router`, in the background.
    pub fn serve(self, router: Router) -> Server {
        let stop = CancellationToken::new();
        // Without this, each small write waits 40 ms for the last one's acknowledgement.
        let socket = self.socket.tap_io(|connection| drop(connection.set_nodelay(true)));
        let serve =
            axum::serve(socket, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        Server {
            address: self.address,
            task: tokio::spawn(serve.into_future()),
            stop: stop.drop_guard(),
        }
    }
}

/// A port that is being answered, until this is dropped.
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<io::Result<()>>,
    stop: DropGuard,
}

impl Server {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Frees the port, and gives answers that are on their way a second to arrive.
    pub async fn shutdown(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.drain()).await;
    }

    /// Frees the port, and waits for every open request, however long it takes.
    pub async fn drain(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}
