//! Gives a stream two limits that hyper lacks: a timeout for a client that stops reading, and a header size that we
//! can name.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use crate::protocol::MAX_HEAD_BYTES;

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct BoundedStream<'a, S> {
    stream: &'a mut S,
    /// Bytes read since the last request began to be answered. hyper's own limit refuses without saying why.
    head_bytes: &'a AtomicUsize,
    /// Whether the client has closed its side. Closing the socket then tells it all that it needs.
    has_ended: &'a mut bool,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<'a, S: Unpin> BoundedStream<'a, S> {
    pub fn new(stream: &'a mut S, head_bytes: &'a AtomicUsize, has_ended: &'a mut bool) -> Self {
        Self { stream, head_bytes, has_ended, stalled: None }
    }

    fn with_timeout<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let progress = write(Pin::new(self.stream), cx);
        if progress.is_ready() {
            self.stalled = None;
            return progress;
        }
        let stalled = self.stalled.get_or_insert_with(|| Box::pin(tokio::time::sleep(WRITE_TIMEOUT)));
        ready!(stalled.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BoundedStream<'_, S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let allowed = MAX_HEAD_BYTES.saturating_sub(self.head_bytes.load(Relaxed));
        if allowed == 0 {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        // The window is small, since all of it has to be zeroed and a host's request is a few hundred bytes.
        let mut window = ReadBuf::new(buf.initialize_unfilled_to(allowed.min(buf.remaining()).min(2048)));
        let read = ready!(Pin::new(&mut *self.stream).poll_read(cx, &mut window));
        let count = window.filled().len();
        if count == 0 && window.remaining() > 0 {
            *self.has_ended = true;
        }
        read?;
        buf.advance(count);
        self.head_bytes.fetch_add(count, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BoundedStream<'_, S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.with_timeout(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with_timeout(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with_timeout(cx, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let finish = if *self.has_ended { AsyncWrite::poll_flush } else { AsyncWrite::poll_shutdown };
        self.with_timeout(cx, finish)
    }
}
