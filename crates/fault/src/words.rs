//! Counts and names, as they stand in a message.

use std::fmt::Display;

/// "1 row" or "2 rows".
pub fn counted(count: impl Display, one: &str, many: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { many })
}

/// A message names at most so many events.
pub const IDS_SHOWN: usize = 5;

/// "7, 8 and 40 more", from the first few of `count` ids.
pub fn listed(ids: &[String], count: u64) -> String {
    let shown = ids.iter().take(IDS_SHOWN);
    let shown = Vec::from_iter(shown.map(|id| id.escape_debug().to_string()));
    match count.saturating_sub(shown.len() as u64) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// One argument of a command that the user will paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    match text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
