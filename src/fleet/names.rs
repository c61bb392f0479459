//! The names of keys and channels in Redis. They are part of the stored format.

use super::Subject;
use crate::config::values::Namespace;

pub struct Names {
    namespace: Namespace,
    pub instance: String,
    /// Followed by an instance's id, or by `all`.
    pub channels: String,
    /// Where this instance is woken.
    pub own_channel: String,
    /// State, log, members, their positions, and the inbox, whose name is the others' hash tag.
    pub log: [String; 5],
}

impl Names {
    pub fn new(namespace: &Namespace, instance: String) -> Self {
        let (channels, inbox) =
            (format!("{}:v1:to:", namespace.0), format!("{}:invalidations", namespace.0));
        let [state, log, members, positions] =
            ["state", "log", "members", "positions"].map(|name| format!("{{{inbox}}}:v1:{name}"));
        Self {
            namespace: namespace.clone(),
            own_channel: format!("{channels}{instance}"),
            instance,
            channels,
            log: [state, log, members, positions, inbox],
        }
    }

    pub fn fleet(&self) -> String {
        if self.namespace == Namespace::default() {
            return self.namespace.0.clone();
        }
        format!("herdgate.{}", self.namespace.0.replace(':', "."))
    }

    /// The entries, the lease, its waiters and the pass. The braces keep them in one Cluster slot.
    pub fn of(&self, subject: &Subject) -> [String; 4] {
        let entries = format!("{}:v1:{{{}}}", self.namespace.0, subject.keyed.key);
        let variant = subject.variant;
        let lane = if subject.keyed.credentials { ":credentials" } else { "" };
        let lease = format!("{entries}:lease:{variant}");
        let waiters = format!("{entries}:waiters:{variant}");
        let pass = format!("{entries}:pass:{variant}{lane}");
        [entries, lease, waiters, pass]
    }
}
