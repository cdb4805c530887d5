//! The value of `Outbox-Time`.

use jiff::Timestamp;
use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::Offset;
use outbox_event::Row;

use crate::plan::value;

const TIMESTAMP_WITHOUT_ZONE_OID: u32 = 1114;
const PARSER: DateTimeParser = DateTimeParser::new();
/// A fixed precision, so that times sort as text.
const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

/// Keeps the last text, which all rows of a transaction share.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventTime {
    last: Option<Timestamp>,
    text: String,
}

impl EventTime {
    pub fn of(&mut self, row: &Row, created_at: Option<usize>) -> Option<(Timestamp, &str)> {
        let time = match row.commit {
            Some(commit) => Timestamp::from_microsecond(commit.time_unix_micros).ok()?,
            None => parse_time(row, created_at?)?,
        };
        if self.last != Some(time) {
            self.last = None;
            self.text.clear();
            PRINTER.print_timestamp(&time, &mut self.text).ok()?;
            self.last = Some(time);
        }
        Some((time, &self.text))
    }
}

pub(crate) fn parse_time(row: &Row, column: usize) -> Option<Timestamp> {
    let text = value(row, column)?;
    if row.shape[column].type_oid == TIMESTAMP_WITHOUT_ZONE_OID {
        let civil = PARSER.parse_datetime(text).ok()?;
        Offset::UTC.to_timestamp(civil).ok()
    } else {
        PARSER.parse_timestamp(text).ok()
    }
}
