//! Durations, sizes and shares.

use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConfigDuration(pub Duration);

impl ConfigDuration {
    const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for ConfigDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!("a duration needs a unit; write \"{text}s\" for seconds"));
        }
        if let Some(number) = text.strip_suffix('M')
            && number.trim().parse::<f64>().is_ok()
        {
            return Err(format!(
                "`M` could be minutes or months; write \"{number}min\" or \"{number}months\""
            ));
        }
        match humantime::parse_duration(&text.to_lowercase().replace(", ", " ")) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err("too long; the most is \"10 years\"".into()),
            Err(_) => Err(format!(
                "`{text}` is not a duration; write it like \"90s\", \"1m 30s\" or \"500ms\""
            )),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl Size {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!(
                "a size needs a unit; write \"{text}MiB\", \"{text}KiB\" or \"{text}B\""
            ));
        }
        let size = text.parse::<bytesize::ByteSize>().map(|size| Self(size.as_u64()));
        size.map_err(|_| format!("`{text}` is not a size; write it like \"512KiB\" or \"8MiB\""))
    }
}

/// From 0 up to, but not including, 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

impl FromStr for Fraction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Probability(share)) if share < 1.0 => Ok(Self(share)),
            _ => Err(format!("`{text}` is not a share below 1; write 0.1 for a tenth")),
        }
    }
}

/// From 0 to 1, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Probability(pub f64);

impl FromStr for Probability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
            None => text.parse(),
        };
        match share {
            Ok(share) if (0.0..=1.0).contains(&share) => Ok(Self(share)),
            _ => Err(format!("`{text}` is not a share from 0 to 1; write 0.01 or \"1%\"")),
        }
    }
}

/// A count per period, such as `100/s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

impl Rate {
    fn parse(text: &str) -> Option<Self> {
        let lower = text.to_lowercase();
        let (count, period) = lower.split_once('/').or_else(|| lower.split_once(" per "))?;
        let period = period.trim();
        // A bare unit means one of it: `s` is `1s`.
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let ConfigDuration(period) = format!("{one}{period}").parse().ok()?;
        // nginx writes `100r/s`.
        let count = count.trim().trim_end_matches('r').parse().ok()?;
        (count > 0 && !period.is_zero()).then_some(Self { count, period })
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!("`{text}` is not a rate; write it like \"100/s\" or \"500/10min\"")
        })
    }
}
