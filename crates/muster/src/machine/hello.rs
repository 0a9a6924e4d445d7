//! The program of the built-in image. On SIGTERM it drops its open requests, as many real servers do.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

/// Answers every HTTP request with the image's tag; /slow?SECONDS answers late
#[derive(clap::Args)]
pub struct Arguments {
    /// The answer
    #[arg(long, env = muster_images::HELLO_TAG_VARIABLE, default_value = "hello")]
    tag: String,
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The status of every answer
    #[arg(long, default_value = "200")]
    status: StatusCode,
    /// Wait before listening
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "0")]
    listen_after: Duration,
    /// Exit after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    exit_after: Option<Duration>,
    /// With --exit-after: the exit code
    #[arg(long, value_name = "CODE", default_value_t = 0)]
    exit_code: u8,
    /// With --exit-after: a last line of output
    #[arg(long, value_name = "TEXT")]
    print: Option<String>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(arguments: Arguments) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // The first process of a container gets no signal that it has not asked for.
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            biased;
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            failed = serve(&arguments) => failed,
            () = sleep(arguments.exit_after.unwrap_or(Duration::MAX)) => {
                arguments.print.iter().for_each(|text| println!("{text}"));
                std::process::exit(arguments.exit_code.into())
            }
        }
    })
}

async fn serve(&Arguments { ref tag, port, status, listen_after, .. }: &Arguments) -> Result<()> {
    if !listen_after.is_zero() {
        sleep(listen_after).await;
    }
    let addresses = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let listener = TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))?;
    println!("hello {tag} is listening on port {port}");
    let body: &str = format!("{tag}\n").leak();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let service = service_fn(move |request| answer(request.uri().clone(), status, body));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(uri: Uri, status: StatusCode, body: &str) -> Result<Response<String>, Infallible> {
    if uri.path() == "/slow" {
        sleep(uri.query().and_then(|query| seconds(query).ok()).unwrap_or(Duration::from_secs(1))).await;
    }
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = status;
    Ok(response)
}
