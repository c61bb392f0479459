//! A configuration on disk, and the flags that override it.

use std::io::Read;
use std::path::PathBuf;

use super::values::{Address, RedisUrl};
use super::{ConfigError, File, Settings};

const MAX_FILE_SIZE: u64 = 8 << 20;

/// The file is read again on each reload.
#[derive(Clone)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub overrides: Overrides,
}

#[derive(Clone, Default)]
pub struct Overrides {
    pub listen: Option<Address>,
    pub admin_listen: Option<Address>,
    pub redis: Option<RedisUrl>,
}

impl Overrides {
    pub fn apply(&self, file: &mut File) {
        file.server.listen = self.listen.unwrap_or(file.server.listen);
        file.admin.listen = self.admin_listen.unwrap_or(file.admin.listen);
        if let Some(url) = &self.redis {
            // The address replaces the topology. The namespace, the user and the timings stay.
            let redis = file.redis.get_or_insert_default();
            redis.url = Some(url.clone());
            redis.master_name = None;
            redis.sentinels.clear();
            redis.cluster.clear();
        }
    }
}

impl From<PathBuf> for ConfigFile {
    fn from(path: PathBuf) -> Self {
        Self { path, overrides: Overrides::default() }
    }
}

impl ConfigFile {
    pub fn load(&self) -> Result<Settings, ConfigError> {
        self.parse(&self.text()?)
    }

    pub fn text(&self) -> Result<String, ConfigError> {
        let refusal = |message: String| ConfigError::new("", message).in_file(&self.name(), None);
        let text = std::fs::File::open(&self.path)
            .and_then(|file| std::io::read_to_string(file.take(MAX_FILE_SIZE + 1)))
            .map_err(|error| refusal(format!("cannot be read: {error}")))?;
        if text.len() as u64 > MAX_FILE_SIZE {
            return Err(refusal("is larger than 8 MiB; is it the right file?".into()));
        }
        Ok(text)
    }

    /// Loads `text` in place of the file's contents.
    pub fn parse(&self, text: &str) -> Result<Settings, ConfigError> {
        let mut file = File::parse(&self.name(), text, &environment)?;
        self.overrides.apply(&mut file);
        Settings::from_file(file, &self.name(), text)
    }

    /// Returns the mistakes in line order, and the warnings.
    #[cfg(feature = "cli")]
    pub fn check(&self) -> (Vec<ConfigError>, Vec<ConfigError>) {
        match self.text() {
            Ok(text) => super::mistakes::find(&self.name(), &text, &environment),
            Err(error) => (vec![error], Vec::new()),
        }
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
