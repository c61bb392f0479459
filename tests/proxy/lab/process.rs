//! A child process that cannot outlive its test.

use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::NamedTempFile;

use super::wait::poll;

const LOG_LINES_SHOWN: usize = 60;

pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> std::io::Result<Self> {
        let log = NamedTempFile::new()?;
        let child = command
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .spawn()?;
        Ok(Self { name: name.to_owned(), child, log })
    }

    /// Everything it has written to standard output and standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// The first whole line that contains `text`, or `None` if the process exits without one.
    pub async fn line_with(&mut self, text: &str) -> Option<String> {
        poll(&format!("{} to log `{text}`", self.name), async || {
            let exited = self.child.try_wait().unwrap().is_some();
            let log = self.log();
            let line =
                log.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n'));
            if line.is_some() || exited {
                Ok(line.map(str::to_owned))
            } else {
                Err("it is still running".to_owned())
            }
        })
        .await
    }

    /// Returns once the process has stopped, since signals arrive in their own time.
    pub fn pause(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap();
    }

    pub fn resume(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        poll(&format!("{} to exit", self.name), async || {
            self.child.try_wait().unwrap().ok_or_else(|| "it is still running".to_owned())
        })
        .await
    }

    /// Blocks until it has exited.
    pub fn end_with(&mut self, signal: Signal) {
        let _ = kill_process(self.pid(), signal);
        let _ = self.child.wait();
    }

    pub fn kill(&mut self) {
        // This also runs during a panic, where a second one would abort every test.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// The most that it has had resident, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let mut from_label = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        from_label.nth(1).unwrap().parse::<usize>().unwrap() * 1024
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            eprintln!("---- log of {}, from line {} ----", self.name, skipped + 1);
            for line in log.lines().skip(skipped) {
                eprintln!("{line}");
            }
        }
    }
}
