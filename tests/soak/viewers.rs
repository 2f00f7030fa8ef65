//! Clients of the live stream, most of them badly behaved.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::pause;

/// Comes back again and again, each time in another way.
pub async fn view<Never>(api: &str, agent: &str) -> Never {
    loop {
        // It fails whenever the service is killed.
        let _ = visit(api.trim_start_matches("http://"), agent).await;
        pause(200..2_000).await;
    }
}

async fn visit(address: &str, agent: &str) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(1)?;
    let mut connection = socket.connect(address.parse().unwrap()).await?;
    if rand::random() {
        // It will leave with a reset.
        connection.set_zero_linger()?;
    }
    let request = format!("GET /api/agent/{agent}/events HTTP/1.1\r\nhost: {address}\r\n\r\n");
    let sent = if rand::random_ratio(1, 8) { request.len() / 2 } else { request.len() };
    connection.write_all(&request.as_bytes()[..sent]).await?;

    let (bytes_at_a_time, waits) = match rand::random_range(0..3) {
        0 => (65_536, 0..1),
        1 => (64, 100..500),
        _ => (1, 60_000..60_001),
    };
    let read = async {
        let mut buffer = vec![0; bytes_at_a_time];
        while connection.read(&mut buffer).await? > 0 {
            pause(waits.clone()).await;
        }
        Ok(())
    };
    tokio::select! {
        ended = read => ended,
        () = pause(0..12_000) => Ok(()),
    }
}
