//! `/metrics`, `/readyz` and `/livez`.

use std::sync::Arc;

use hyper::StatusCode;
use tokio::net::TcpListener;

use super::response::{Reply, TEXT, reply};
use super::side::{self, Transport};
use crate::instance::Instance;

pub async fn serve(listener: TcpListener, instance: Arc<Instance>) {
    side::serve(listener, instance.clone(), Transport::Plain, move |request| {
        std::future::ready(answer(&instance, request.uri().path()))
    })
    .await;
}

fn answer(instance: &Instance, path: &str) -> Reply {
    let (status, text) = match path {
        "/metrics" => match instance.metrics.scrape(instance) {
            Ok(text) => return reply(StatusCode::OK, prometheus::TEXT_FORMAT, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
        },
        "/readyz" => match instance.unready() {
            None => (StatusCode::OK, "ok".to_owned()),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why.to_owned()),
        },
        "/livez" => (StatusCode::OK, "ok".to_owned()),
        _ => (StatusCode::NOT_FOUND, "no such path; use /metrics, /readyz or /livez".to_owned()),
    };
    reply(status, TEXT, text + "\n")
}
