//! Builds responses. A body is shared, and never copied for a request.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};

use crate::protocol::{REFUSAL_HEADER, Refusal};

const TEXT: &str = "text/plain; charset=utf-8";

pub type Reply = Response<Full<Bytes>>;

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let body = body.into();
    let length = HeaderValue::from(body.len());
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CONTENT_LENGTH, length);
    response
}

pub fn text_reply(status: StatusCode, line: &str) -> Reply {
    reply(status, TEXT, format!("{line}\n"))
}

/// Answers a health check.
pub fn probe_reply(failure: Option<&str>) -> Reply {
    match failure {
        None => text_reply(StatusCode::OK, "ok"),
        Some(why) => text_reply(StatusCode::SERVICE_UNAVAILABLE, why),
    }
}

pub(super) struct Refused {
    pub refusal: Refusal,
    /// This replaces the refusal's general reason.
    reason: Option<String>,
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, reason: None }
    }
}

impl Refused {
    pub fn because(refusal: Refusal, reason: String) -> Self {
        Self { refusal, reason: Some(reason) }
    }

    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or(self.refusal.reason())
    }

    /// Closing lets a load balancer send the retry elsewhere, and frees the connection.
    pub fn reply(&self) -> Reply {
        let mut response = text_reply(self.refusal.status(), self.reason());
        let headers = response.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.insert(REFUSAL_HEADER, HeaderValue::from_static(self.refusal.into()));
        let status = self.refusal.status();
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response
    }

    /// Returns the response as raw HTTP, for a request that hyper never saw whole.
    pub fn on_the_wire(&self) -> String {
        let status = self.refusal.status();
        let reason = self.reason();
        let length = reason.len() + 1;
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {TEXT}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{reason}\n"
        )
    }
}
