//! From an API to a learnt configuration: `init`, `serve --record`, `replay`, `learn` and `verify`.

mod commands;
mod journal;
mod recording;
mod rules;
mod verify;

use std::path::{Path, PathBuf};
use std::process::Output;

use serde_json::Value;
use tempfile::TempDir;

use crate::lab::{Node, Origin, herdgate};

/// A folder with a configuration that `init` has made.
pub struct Project {
    folder: TempDir,
    pub origin: Origin,
}

impl Project {
    pub fn new(options: &[&str]) -> Self {
        let project = Self { folder: TempDir::new().unwrap(), origin: Origin::start() };
        let output =
            project.run(&[&["init", "--upstream", &project.origin.url()], options].concat());
        std::fs::write(project.file("first.toml"), output.stdout).unwrap();
        project
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, arguments: &[&str]) -> Output {
        herdgate().args(arguments).current_dir(&self.folder).output().unwrap()
    }

    pub async fn serve(&self, config: &str, journal: Option<&str>) -> Node {
        let (config, journal) = (self.file(config), journal.map(|name| self.file(name)));
        let mut arguments = vec!["serve", "--config", config.to_str().unwrap()];
        arguments.extend(journal.iter().flat_map(|path| ["--record", path.to_str().unwrap()]));
        Node::run(&arguments).await
    }

    /// The report, and whether the command succeeded.
    pub fn replay(&self, config: &str, journals: &[&str]) -> (Value, bool) {
        let output = self.run(&[&["replay", "--json", "--config", config], journals].concat());
        let report = serde_json::from_slice(&output.stdout);
        (report.unwrap_or_else(|_| panic!("{output:?}")), output.status.success())
    }
}

fn lines_of(journal: &Path) -> Vec<Value> {
    std::fs::read_to_string(journal).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}
