//! Every way to say no. A 4xx fails a boot and a 5xx makes the host wait, so what can be mended here is a 5xx.

use hyper::StatusCode;
use hyper::header::{ALLOW, CONNECTION, HeaderValue, RETRY_AFTER};

use super::guarded::MAX_HEAD_BYTES;
use super::response::{REFUSAL_HEADER, Reply, TEXT, reply};

#[derive(Debug, PartialEq)]
pub(super) enum Refusal {
    Malformed,
    HeadTooLarge,
    Method,
    Path,
    UnsupportedSpec,
    NoToken,
    ForeignToken,
    Expired,
    Revoked,
    WrongPool,
    WrongHost,
    NoKeys,
    ClockWrong,
    UnknownPool,
    Withheld,
    NotRendered,
    NoOverlay,
    Inexpressible(String),
    Overload,
}

impl Refusal {
    /// The status, the name in logs, records and metrics, and what to do.
    pub fn parts(&self) -> (u16, &'static str, &str) {
        const _: () = assert!(MAX_HEAD_BYTES == 16 << 10);
        match self {
            Self::Malformed => (400, "malformed", "the request is not HTTP/1.1"),
            Self::HeadTooLarge => {
                (431, "headers-too-large", "the request's headers pass the limit of 16 KiB; send fewer")
            }
            Self::Method => (405, "bad-method", "use GET or HEAD"),
            Self::Path => (404, "bad-path", "no such path; use /config/POOL, /hosts/NAME or /healthz"),
            Self::UnsupportedSpec => {
                (400, "unsupported-spec", "Accept asks for a spec that is not served; use 2.2 or 3.0 to 3.6")
            }
            Self::NoToken => (
                511,
                "no-token",
                "a token is needed; boot with the output of `machine-config-server pointer POOL`, or start the \
                 server with --allow-anonymous",
            ),
            Self::ForeignToken => (
                511,
                "foreign-token",
                "this server's keys did not sign the token; make a new pointer, or give the server the keys that \
                 made this one",
            ),
            Self::Expired => (403, "expired", "the token has expired; make a new pointer"),
            Self::Revoked => (403, "revoked", "the token was revoked; make a new pointer"),
            Self::WrongPool => (403, "wrong-pool", "the token is for another pool; make a pointer for this one"),
            Self::WrongHost => {
                (403, "wrong-host", "the token is not this host's; make one with `pointer POOL --host NAME`")
            }
            Self::NoKeys => (503, "no-keys", "this replica does not have the cluster's keys yet; `status` says why"),
            Self::ClockWrong => {
                (503, "clock-wrong", "the server's clock is too early to judge the token's expiry; set it")
            }
            Self::UnknownPool => (503, "unknown-pool", "there is no such pool; add a MachineConfigPool of that name"),
            Self::Withheld => {
                (503, "withheld", "this server withholds the pool; wait for the cluster's server, or add it to --pools")
            }
            Self::NotRendered => (503, "not-rendered", "there is no good config yet; `status` says why"),
            Self::NoOverlay => (
                503,
                "no-overlay",
                "this host has no overlay; add a MachineConfig labelled machine-config-server/host: NAME",
            ),
            Self::Inexpressible(why) => (503, "inexpressible", why),
            Self::Overload => (503, "overload", "too many hosts at once; try again"),
        }
    }

    /// Closing lets a load balancer send the retry elsewhere, and frees the connection.
    pub fn reply(&self) -> Reply {
        let (status, outcome, reason) = self.parts();
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        let mut response = reply(status, TEXT, format!("{reason}\n"));
        let headers = response.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.insert(REFUSAL_HEADER, HeaderValue::from_static(outcome));
        match status {
            StatusCode::METHOD_NOT_ALLOWED => headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD")),
            StatusCode::SERVICE_UNAVAILABLE => headers.insert(RETRY_AFTER, HeaderValue::from_static("5")),
            _ => None,
        };
        response
    }

    /// For a request that hyper never saw whole.
    pub fn on_the_wire(&self) -> String {
        let ((_, _, reason), status) = (self.parts(), self.reply().status());
        let length = reason.len() + 1;
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {TEXT}\r\nContent-Length: {length}\r\nConnection: \
             close\r\n\r\n{reason}\n"
        )
    }
}
