//! Every reason not to cache, by name.

macro_rules! reasons {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reasons! {
    CacheOff "cache-off",
    Credentials "credentials",
    NoCredentials "no-credentials",
    ClientNoStore "client-no-store",
    Upgrade "upgrade",
    RequestBody "request-body",
    Precondition "precondition",
    Status "status",
    NoStore "no-store",
    Private "private",
    SetCookie "set-cookie",
    VaryStar "vary-star",
    EventStream "event-stream",
    NoFreshness "no-freshness",
    Expired "expired",
    TooLarge "too-large",
    TooSlow "too-slow",
    MemoryBusy "memory-busy",
    LeaseLost "lease-lost",
    TooManyTags "too-many-tags",
    OlderVersion "older-version",
}

impl Reason {
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.iter().copied().find(|r| r.name().as_bytes() == name)
    }
}
