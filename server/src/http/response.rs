//! Builds responses. A body is shared, and never copied for a request.

use bytes::Bytes;
use heck::ToTrainCase;
use http_body_util::Full;
use hyper::header::{ALLOW, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};

use crate::protocol::{REFUSAL_HEADER, Refusal};

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const RETRY_AFTER_SECS: HeaderValue = HeaderValue::from_static("5");

pub type Reply = Response<Full<Bytes>>;

/// Returns a response's status and headers, for a body of that length.
pub(super) fn head(status: StatusCode, content_type: &'static str, length: u64) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CONTENT_LENGTH, length.into());
    response
}

/// Writes the head of a response that hyper does not send. Its names have capitals, as GRUB knows no other spelling.
pub(super) fn head_as_bytes<Body>(response: &Response<Body>) -> Vec<u8> {
    let mut bytes = format!("HTTP/1.1 {}\r\n", response.status()).into_bytes();
    for (name, value) in response.headers() {
        bytes.extend(name.as_str().to_train_case().bytes());
        bytes.extend(b": ");
        bytes.extend(value.as_bytes());
        bytes.extend(b"\r\n");
    }
    bytes.extend(b"\r\n");
    bytes
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let body = body.into();
    head(status, content_type, body.len() as u64).map(|()| Full::new(body))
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
            headers.insert(RETRY_AFTER, RETRY_AFTER_SECS);
        }
        response
    }

    /// Returns the response as raw HTTP, for a request that hyper never saw whole.
    pub fn as_bytes(&self) -> Vec<u8> {
        let mut bytes = head_as_bytes(&self.reply());
        bytes.extend(format!("{}\n", self.reason()).bytes());
        bytes
    }
}
