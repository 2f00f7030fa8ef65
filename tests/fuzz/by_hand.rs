//! HTTP without a client library, which would tidy the path, and give up on a refused upload.

use tokio::{
    io::{AsyncRead, AsyncReadExt, copy},
    net::TcpStream,
};

/// The status and the body of the answer. `start` is a method and a target.
pub async fn send(
    server: &str,
    start: &str,
    idempotency_key: Option<&[u8]>,
    (length, body): (usize, impl AsyncRead + Unpin),
) -> (u16, String) {
    let head = format!(
        "{start} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n"
    );
    let key = idempotency_key.map(|key| [b"idempotency-key: ", key, b"\r\n"].concat());
    let head = [head.as_bytes(), &key.unwrap_or_default(), b"\r\n"].concat();
    let mut connection = TcpStream::connect(server.trim_start_matches("http://")).await.unwrap();
    let ((mut from, mut to), mut request) = (connection.split(), head.as_slice().chain(body));
    let mut response = Vec::new();
    // A server that answers with some of the body unread then resets the connection.
    let _ = tokio::join!(copy(&mut request, &mut to), from.read_to_end(&mut response));
    let response = String::from_utf8(response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("no answer came");
    (head["HTTP/1.1 ".len()..][..3].parse().unwrap(), body.into())
}
