/// The names of the headers that the relay sets.
pub mod header {
    pub const MESSAGE_ID: &str = "Nats-Msg-Id";
    pub const EXPECTED_LAST_SEQUENCE: &str = "Nats-Expected-Last-Sequence";
    pub const SOURCE: &str = "Outbox-Source";
    pub const ID: &str = "Outbox-Id";
    pub const KEY: &str = "Outbox-Key";
    pub const TYPE: &str = "Outbox-Type";
    pub const TIME: &str = "Outbox-Time";
    pub const POSITION: &str = "Outbox-Position";
    pub const SCHEMA_VERSION: &str = "Outbox-Schema-Version";
    pub const VERSION: &str = "Outbox-Version";
    pub const REPLAY: &str = "Outbox-Replay";
}

/// A message's headers, kept in one allocation as the lines that NATS carries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headers(String);

impl Headers {
    const FRAME_BYTES: usize = "NATS/1.0\r\n\r\n".len();

    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    /// Adds a header whose name and value the caller has already escaped.
    pub fn push(&mut self, name: &str, value: &str) {
        self.push_with(name, |line| line.push_str(value));
    }

    /// As `push`, with the value appended in place.
    pub fn push_with(&mut self, name: &str, append_value: impl FnOnce(&mut String)) {
        self.0.push_str(name);
        self.0.push_str(": ");
        append_value(&mut self.0);
        self.0.push_str("\r\n");
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| {
            let (name, rest) = line.split_once(':')?;
            Some((name, rest.get(1..)?))
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter()
            .find(|(n, _)| *n == name)
            .map(|(_, value)| value)
    }

    /// The lines from the first value to the end of the last.
    pub fn after_first_name(&self) -> &str {
        let start = self.0.find(':').map_or(0, |colon| colon + ": ".len());
        self.0[start..].strip_suffix("\r\n").unwrap_or_default()
    }

    /// The size that the server counts against its limits.
    pub fn size_bytes(&self) -> usize {
        self.0.len() + Self::FRAME_BYTES
    }
}
