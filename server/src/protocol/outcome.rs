//! Lists how a request or a connection can end. The names are those in logs, fetch records and metrics.

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

pub const MAX_HEAD_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Served,
    /// A `HEAD` request, which gave no host a config.
    Head,
    /// A request from `probe` or a hand-off, whatever the answer.
    Probe,
    CheckedIn,
    /// A live system's config, or an answer to it.
    Install,
    Refused(Refusal),
    HandshakeFailed(HandshakeFault),
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Head => "head",
            Self::Probe => "probe",
            Self::CheckedIn => "checked-in",
            Self::Install => "install",
            Self::Refused(refusal) => refusal.into(),
            Self::HandshakeFailed(fault) => fault.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, IntoStaticStr)]
#[strum(prefix = "tls-", serialize_all = "kebab-case")]
pub enum HandshakeFault {
    Clock,
    UnknownCa,
    WrongName,
    Incompatible,
    NotTls,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
pub enum Refusal {
    Malformed,
    HeadersTooLarge,
    BadReport,
    BadMethod,
    BadPath,
    UnsupportedSpec,
    NoToken,
    ForeignToken,
    Expired,
    Revoked,
    WrongPool,
    WrongHost,
    WrongUse,
    NotArmed,
    TicketTaken,
    ArmingUnknown,
    WipesMore,
    NoKeys,
    ClockWrong,
    UnknownPool,
    Withheld,
    NotRendered,
    NoOverlay,
    UnknownHost,
    NoSecret,
    NeedsTls,
    OverlayMismatch,
    JoinExpired,
    Inexpressible,
    Overload,
}

impl Refusal {
    /// A 4xx fails a boot and a 5xx makes the host retry, so whatever can be fixed on the server is a 5xx.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Malformed | Self::BadReport | Self::UnsupportedSpec => StatusCode::BAD_REQUEST,
            Self::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::BadMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::BadPath => StatusCode::NOT_FOUND,
            Self::NoToken | Self::ForeignToken => StatusCode::NETWORK_AUTHENTICATION_REQUIRED,
            Self::Expired
            | Self::Revoked
            | Self::WrongPool
            | Self::WrongHost
            | Self::WrongUse
            | Self::NotArmed
            | Self::TicketTaken => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// Returns the cause, and what to do about it.
    pub fn reason(self) -> &'static str {
        const _: () = assert!(MAX_HEAD_BYTES == 16 << 10);
        match self {
            Self::Malformed => "the request is not HTTP/1.1",
            Self::HeadersTooLarge => "the request's headers pass the limit of 16 KiB; send fewer",
            Self::BadReport => "the report is cut short, or too large",
            Self::BadMethod => "use GET or HEAD",
            Self::BadPath => "no such path; use /config/POOL, /hosts/NAME or /healthz",
            Self::UnsupportedSpec => "Accept asks for a spec that is not served; use 2.2 or 3.0 to 3.6",
            Self::NoToken => {
                "a token is needed; boot with the output of `machine-config-server pointer POOL`, or start the server \
                 with --allow-anonymous"
            }
            Self::ForeignToken => {
                "this server's keys did not sign the token; make a new pointer, or give the server the keys that made \
                 this one"
            }
            Self::Expired => "the token has expired; make a new pointer",
            Self::Revoked => {
                "the token was revoked, its Host was deleted, or --once ended it at the check-in; make a new pointer"
            }
            Self::WrongPool => "the token is for another pool; make a pointer for this one",
            Self::WrongHost => "the token is not this host's; make one with `pointer POOL --host NAME`",
            Self::WrongUse => {
                "the token is not for this: a pointer's fetches, a ticket boots, and the check-in's only checks in"
            }
            Self::NotArmed => "the host was disarmed or changed after this boot began, so nothing is written; reset it",
            Self::TicketTaken => {
                "another address has used this ticket, so someone may have taken the host's place; run `token revoke --host`, \
                 and replace its secrets"
            }
            Self::ArmingUnknown => "this server cannot read or store the host's record; `status` says why",
            Self::WipesMore => {
                "its config wipes a device that `fleet arm` did not show before this install, or may do so; take that out, \
                 or run `fleet arm` and install it again"
            }
            Self::NoKeys => "this server does not have its keys yet; `status` says why",
            Self::ClockWrong => "the server's clock is too early to check the token's expiry; set it",
            Self::UnknownPool => "there is no such pool; add a MachineConfigPool of that name",
            Self::Withheld => "this server withholds the pool; wait for the cluster's server, or add it to --pools",
            Self::NotRendered => "there is no good config yet; `status` says why",
            Self::NoOverlay => {
                "this host has no overlay; add a MachineConfig labelled machine-config-server/host: NAME"
            }
            Self::UnknownHost => {
                "the token's Host is not declared here; add it or, if it was replaced or renamed, make a new pointer or install it again"
            }
            Self::NoSecret => "a secret that the config needs is missing; `status` says which",
            Self::NeedsTls => "the config holds a secret or keys, and so is served only over HTTPS; make a new pointer",
            Self::OverlayMismatch => "the overlay does not match the pointer's pool",
            Self::JoinExpired => "the credential to join the cluster has expired; `status` says why it is not renewed",
            Self::Inexpressible => "the host's Ignition is too old for this config",
            Self::Overload => "too many hosts at once; try again",
        }
    }
}
