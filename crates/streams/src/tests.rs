use futures_util::{SinkExt, StreamExt};
use muster_model::ApiError;
use tokio::io::duplex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::*;

fn echo() -> Duplex {
    let (writer, reader) = duplex(1024);
    Duplex { reader: Box::pin(reader), writer: Box::pin(writer) }
}

/// Sends the messages, and returns what arrives on each channel until the server closes.
async fn converse(connection: impl Connection, messages: Vec<Vec<u8>>) -> [Vec<u8>; 4] {
    let (mut sink, mut replies) = WebSocketStream::from_raw_socket(connection, Role::Client, None).await.split();
    let mut received: [Vec<u8>; 4] = Default::default();
    let send = async {
        for message in messages {
            sink.send(Message::binary(message)).await.unwrap();
        }
    };
    let receive = async {
        while let Message::Binary(data) = replies.next().await.unwrap().unwrap() {
            received[usize::from(data[0])].extend_from_slice(&data[1..]);
        }
    };
    tokio::join!(send, receive);
    received
}

#[tokio::test]
async fn a_process_gets_its_input_and_size_and_reports_all_output_before_its_exit_code() {
    let ((client, server), cat, (resized, sizes)) = (duplex(4096), echo(), std::sync::mpsc::channel());
    let process = Process {
        stdin: Some(cat.writer),
        stdout: Some(cat.reader),
        stderr: Some(Box::pin(&b"oops"[..])),
        resize: Box::new(move |size| resized.send(size).unwrap()),
        exit: Box::pin(async { Ok(3) }),
    };
    let stdio = Stdio { stdin: true, stdout: true, stderr: true, tty: false };
    tokio::spawn(connect_process(server, Protocol::Channels, stdio, process));

    let mut messages = vec![b"\x04{\"Width\":80,".to_vec(), b"\x04\"Height\":24}".to_vec(), vec![], vec![9, 9]];
    messages.extend(std::iter::repeat_n(vec![0; 1001], 500).chain([vec![255, 0]]));
    let [_, stdout, stderr, status] = converse(client, messages).await;
    assert_eq!((stdout.len(), &stderr[..]), (500_000, &b"oops"[..]));
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&status).unwrap()["details"]["causes"][0]["message"], "3");
    assert_eq!(sizes.try_recv(), Ok(TerminalSize { width: 80, height: 24 }));
}

#[tokio::test]
async fn each_forwarded_port_has_its_own_data_and_errors() {
    let (client, server) = duplex(4096);
    let connect = |port| -> Opened<'static, Duplex> {
        Box::pin(async move { if port == 80 { Ok(echo()) } else { Err(ApiError::bad_request("refused")) } })
    };
    tokio::spawn(forward_ports(server, Protocol::Channels, &[80, 81], connect));
    let received = converse(client, vec![b"\0hello".to_vec(), vec![255, 0]]).await;
    assert_eq!(received, [&b"P\0hello"[..], b"P\0", b"Q\0", b"Q\0error forwarding port 81: refused"]);
}
