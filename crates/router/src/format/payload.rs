//! A payload's bytes, and what kind of data they are.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use const_hex::FromHexError;
use outbox_event::Column;
use serde_json::value::RawValue;

use super::CONTENT_TYPE;
use crate::fields::Fields;

/// The only fault that a payload can have is `bytea` that is not in hex.
pub(super) type Result<T> = std::result::Result<T, FromHexError>;

/// A multiple of three, so that only the last piece of base64 is padded.
const PIECE_BYTES: usize = 768;

#[derive(Clone, Copy)]
pub(super) enum Data<'a> {
    /// One JSON value, under a JSON media type.
    Json(&'a [u8]),
    /// Under any other media type.
    Text(&'a str),
    Bytes(&'a [u8]),
    /// `bytea` as Postgres writes it.
    Hex(&'a [u8]),
}

pub(super) struct Payload<'a> {
    pub data: Data<'a>,
    pub content_type: &'a str,
}

impl<'a> Payload<'a> {
    /// `None` for NULL. Postgres has checked a `json` or `jsonb` value, so that is not parsed.
    pub fn of(fields: &'a Fields) -> Option<Self> {
        let (value, type_oid) = column(fields)?;
        let declared = fields.row_headers.get(CONTENT_TYPE);
        let declared_json = declared.map(is_json_type);
        let data = match type_oid {
            Column::BYTEA => Data::Hex(value),
            Column::JSON | Column::JSONB if declared_json != Some(false) => Data::Json(value),
            _ => text_data(value, declared_json),
        };
        let content_type = declared.unwrap_or(match data {
            Data::Json(_) => "application/json",
            Data::Text(_) => "text/plain;charset=utf-8",
            Data::Bytes(_) | Data::Hex(_) => "application/octet-stream",
        });
        Some(Self { data, content_type })
    }
}

fn column<'a>(fields: &Fields<'a>) -> Option<(&'a Bytes, u32)> {
    let index = fields.roles.payload;
    let value = fields.row.values.get(index)?.as_ref()?;
    Some((value, fields.row.shape[index].type_oid))
}

/// Undeclared, only an object or an array counts as JSON: `42` is as likely to be a word.
fn text_data(value: &[u8], declared_json: Option<bool>) -> Data<'_> {
    let Ok(text) = str::from_utf8(value) else {
        return Data::Bytes(value);
    };
    let may_be_json = declared_json.unwrap_or_else(|| text.trim_start().starts_with(['{', '[']));
    if may_be_json && serde_json::from_str::<&RawValue>(text).is_ok() {
        Data::Json(value)
    } else if declared_json == Some(true) {
        // As a string it would read as valid JSON, which it is not.
        Data::Bytes(value)
    } else {
        Data::Text(text)
    }
}

fn is_json_type(content_type: &str) -> bool {
    let media_type = content_type.split(';').next().unwrap_or_default();
    let syntax = media_type.rsplit(['/', '+']).next().unwrap_or_default();
    syntax.trim().eq_ignore_ascii_case("json")
}

/// The payload alone. Only `bytea` is copied.
pub(super) fn as_body(fields: &Fields) -> Result<Bytes> {
    match column(fields) {
        None => Ok(Bytes::new()),
        Some((value, Column::BYTEA)) => {
            let data = Data::Hex(value);
            let mut body = Vec::with_capacity(data.size_bytes());
            data.append_to(&mut body).map(|()| body.into())
        }
        Some((value, _)) => Ok(value.clone()),
    }
}

impl Data<'_> {
    pub fn size_bytes(self) -> usize {
        match self {
            Self::Json(bytes) | Self::Bytes(bytes) => bytes.len(),
            Self::Text(text) => text.len(),
            Self::Hex(text) => (text.len() / 2).saturating_sub(1),
        }
    }

    pub fn append_to(self, out: &mut Vec<u8>) -> Result<()> {
        self.for_each_piece(|piece| out.extend_from_slice(piece))
    }

    pub fn base64_size_bytes(self) -> usize {
        self.size_bytes().div_ceil(3) * 4
    }

    pub fn append_base64_to(self, out: &mut Vec<u8>) -> Result<()> {
        self.for_each_piece(|piece| {
            let start = out.len();
            out.resize(start + Data::Bytes(piece).base64_size_bytes(), 0);
            let written = STANDARD.encode_slice(piece, &mut out[start..]);
            written.expect("there is room for it");
        })
    }

    fn for_each_piece(self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        match self {
            Self::Json(bytes) | Self::Bytes(bytes) => visit(bytes),
            Self::Text(text) => visit(text.as_bytes()),
            Self::Hex(b"") => {}
            Self::Hex(text) => {
                let digits = text.strip_prefix(b"\\x");
                let digits = digits.ok_or(FromHexError::InvalidStringLength)?;
                let mut buffer = [0; PIECE_BYTES];
                for digits in digits.chunks(2 * PIECE_BYTES) {
                    let piece = &mut buffer[..digits.len() / 2];
                    const_hex::decode_to_slice(digits, piece)?;
                    visit(piece);
                }
            }
        }
        Ok(())
    }
}
