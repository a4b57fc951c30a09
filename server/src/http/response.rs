//! Responses whose bodies are shared chunks, which are never copied for a request.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use crate::publish::Payload;

pub const RENDERED_HEADER: HeaderName = HeaderName::from_static("x-rendered-config");
pub const SPEC_HEADER: HeaderName = HeaderName::from_static("x-ignition-spec");
pub const REFUSAL_HEADER: HeaderName = HeaderName::from_static("x-refusal");
/// Differs for each run of the server, so that a hand-off cannot take itself for its successor.
pub const INSTANCE_HEADER: HeaderName = HeaderName::from_static("x-server-instance");
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

pub type Reply = Response<Chunks>;

pub struct Chunks {
    payload: Payload,
    next: usize,
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = self.payload.chunks.get(self.next).cloned();
        self.next += 1;
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.next >= self.payload.chunks.len()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.payload.chunks.iter().skip(self.next).map(|chunk| chunk.len() as u64).sum())
    }
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    reply_shared(status, content_type, Payload::new([body.into()]))
}

pub(super) fn reply_shared(status: StatusCode, content_type: &'static str, payload: Payload) -> Reply {
    let length = payload.len.into();
    let mut response = Response::new(Chunks { payload, next: 0 });
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CONTENT_LENGTH, length);
    response
}
