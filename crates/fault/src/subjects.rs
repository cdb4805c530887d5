//! How to make a stream take one more subject.

use crate::words::shell_word;

/// Whether some subject matches both.
pub fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(ours), Some(theirs)) if ours == theirs || ours == "*" || theirs == "*" => {}
            _ => return false,
        }
    }
}

/// `--subjects` replaces the whole list, in which NATS allows no two that overlap.
pub(crate) fn remedy(stream: &str, subjects: &str, needed: &str) -> String {
    let subjects = subjects.split_terminator(", ");
    let (replaced, mut kept): (Vec<_>, Vec<_>) = subjects.partition(|old| overlap(old, needed));
    kept.push(needed);
    let (stream, kept) = (shell_word(stream), shell_word(&kept.join(",")));
    let loss = match replaced.is_empty() {
        true => String::new(),
        false => format!(", which puts it in place of {}", replaced.join(" and ")),
    };
    format!(
        "Add the subject with `nats stream edit {stream} --subjects {kept}`{loss}, or change \
         --stream or --subject."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_keeps_each_subject_that_it_can() {
        for (subjects, expected) in [
            ("", "OUTBOX --subjects 'shop.>'`, or"),
            ("a.>, b", "--subjects 'a.>,b,shop.>'`, or"),
            ("it's", r"--subjects 'it'\''s,shop.>'`, or"),
            (
                "shop.order, a.>, *.paid",
                "--subjects 'a.>,shop.>'`, which puts it in place of shop.order and *.paid, or",
            ),
        ] {
            let remedy = remedy("OUTBOX", subjects, "shop.>");
            assert!(remedy.contains(expected), "{remedy}");
        }
    }
}
