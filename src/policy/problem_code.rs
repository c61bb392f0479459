//! The names of the errors that herdgate answers with itself.

/// Clients see it as `detail` in `Cache-Status` and as `code` in the body.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum ProblemCode {
    // The request is refused.
    BadBody,
    BadFraming,
    BadHead,
    BadHost,
    BadParameter,
    BadPath,
    BodyTooLarge,
    BodyTooSlow,
    Connect,
    HeadTooLarge,
    HeadTooSlow,
    Loop,
    MaxForwards,
    Method,
    NoRoute,
    NotInFilter,
    OnlyIfCached,
    PurgeForbidden,
    RateLimited,
    UrlTooLong,

    // The origin has failed, or is being spared.
    BreakerOpen,
    FetchFailed,
    OriginBusy,
    OriginClosed,
    OriginError,
    OriginMalformed,
    OriginQuota,
    OriginThrottled,
    OriginTimeout,
    OriginUnreachable,
    PartFailed,
    PartNotFound,
    PartRefused,

    // This instance is short of something.
    MemoryBusy,
    OutOfDescriptors,

    // In the admin API.
    BadConfig,
    BadInput,
    ContentType,
    Host,
    NoFilter,
    Token,
    TooLarge,
}
