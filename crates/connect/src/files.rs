//! Secrets and certificates on disk. They are read at each connection, so they can be rotated.
//!
//! `setting` is the name by which the user knows the file.

use std::fmt::Display;
use std::path::Path;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use secrecy::SecretString;

use crate::error::Failure;

pub(crate) fn unusable(setting: &str, path: &Path, why: impl Display) -> Failure {
    Failure::Rejected(format!("cannot use {} ({setting}): {why}", path.display()))
}

/// A text file, less the byte order mark that some editors add.
pub(crate) fn text(setting: &str, path: &Path) -> Result<String, Failure> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        let why = format!("{error}; it must be a UTF-8 file that the relay's user can read");
        unusable(setting, path, why)
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A file that holds one secret. Blank lines after it are not part of it; spaces on its own line are.
pub(crate) fn secret(setting: &str, path: &Path) -> Result<SecretString, Failure> {
    match without_blank_lines(&text(setting, path)?) {
        "" => Err(unusable(setting, path, "it is empty; put the secret in it")),
        secret => Ok(secret.into()),
    }
}

fn without_blank_lines(text: &str) -> &str {
    let visible = text.trim_end().len();
    let line_end = text[visible..].find(['\r', '\n']);
    line_end.map_or(text, |spaces| &text[..visible + spaces])
}

/// Every PEM section of one kind, of which there must be at least one.
pub(crate) fn pem<T: PemObject>(setting: &str, path: &Path) -> Result<Vec<T>, Failure> {
    // The parser's own errors quote lines of the file, which may hold a key.
    T::pem_slice_iter(text(setting, path)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|sections| !sections.is_empty())
        .ok_or_else(|| unusable(setting, path, "it must be a PEM file of the right kind"))
}

pub(crate) fn private_key(setting: &str, path: &Path) -> Result<PrivateKeyDer<'static>, Failure> {
    PrivateKeyDer::from_pem_slice(text(setting, path)?.as_bytes()).map_err(|_| {
        let why = "it must hold a PEM private key with no passphrase; `openssl pkey` removes one";
        unusable(setting, path, why)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_keeps_its_spaces_and_loses_the_blank_lines_after_it() {
        for (file, secret) in [
            (" a b ", " a b "),
            ("a \r\n", "a "),
            ("a\n  \n", "a"),
            ("a \r\n\t\r\n ", "a "),
            ("a\nb\n", "a\nb"),
            ("\n \n", ""),
        ] {
            assert_eq!(without_blank_lines(file), secret, "{file:?}");
        }
    }
}
