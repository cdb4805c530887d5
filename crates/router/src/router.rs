use bytes::Bytes;
use jiff::Timestamp;
use outbox_event::{Digest, Event, Row, Shape};

use crate::columns::check_mappings;
use crate::event_time::{EventTime, parse_time};
use crate::fields::Fields;
use crate::format::Encoder;
use crate::plan::{Plan, value};
use crate::row_headers::RowHeaders;
use crate::source::Source;
use crate::{ColumnNames, Format, HeaderColumns, MissingColumn, Roles, RouteError, Template};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub subject: Option<Template>,
    pub columns: ColumnNames,
    pub header_columns: HeaderColumns,
    pub format: Format,
}

/// A row's event id and key, unescaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// `None` when NULL or empty.
    pub id: Option<Bytes>,
    /// Empty when NULL or absent.
    pub key: Bytes,
}

/// Routes the rows of one outbox, whatever shape the table had when each was written.
#[derive(Clone, Debug)]
pub struct Router {
    source: Source,
    options: Options,
    current: Roles,
    plan: Plan,
    time: EventTime,
    encoder: Encoder,
    header_columns: Vec<usize>,
}

impl Router {
    /// Fails unless `current`, today's table, has every column that the options name or need.
    pub fn new(name: &str, options: &Options, current: &Shape) -> Result<Self, MissingColumn> {
        if !options.columns.is_fixed {
            check_mappings(&options.columns, current)?;
        }
        options.header_columns.check(current)?;
        let roles = Roles::find(&options.columns, current)?;
        let plan = Plan::new(options, current, &roles);
        let layout = plan.layout.as_ref().map_err(Clone::clone)?;
        Ok(Self {
            header_columns: layout.header_columns.iter().map(|h| h.column).collect(),
            source: Source::new(name),
            options: options.clone(),
            current: roles,
            plan,
            time: EventTime::default(),
            encoder: Encoder::default(),
        })
    }

    /// The roles in today's table.
    pub fn roles(&self) -> &Roles {
        &self.current
    }

    pub fn column_names(&self) -> &ColumnNames {
        &self.options.columns
    }

    /// Tells apart two events that have one id. It leaves out what differs between the WAL and the table.
    pub fn content(&self, key_header: &str, body: &[u8]) -> Digest {
        let payload = Digest::of(self.options.format.payload_in(body));
        Digest::of([key_header.as_bytes(), &payload.0].concat())
    }

    /// The columns of today's table that are sent as headers.
    pub fn header_columns(&self) -> &[usize] {
        &self.header_columns
    }

    /// The value of `Outbox-Source`.
    pub fn source(&self) -> &str {
        self.source.header()
    }

    /// The narrowest wildcard that matches every subject this router can produce.
    pub fn subject_filter(&self) -> String {
        match &self.options.subject {
            Some(template) => template.filter(),
            None => format!("{}.>", Template::DEFAULT_PREFIX),
        }
    }

    /// The value of `Nats-Msg-Id`.
    pub fn message_id(&self, event_id: &[u8]) -> String {
        let mut message_id = String::new();
        self.source.push_message_id(&mut message_id, event_id);
        message_id
    }

    pub fn id_column(&mut self, row: &Row) -> Result<usize, MissingColumn> {
        self.plan.follow(&self.options, &row.shape, &self.current);
        self.plan.id.clone()
    }

    /// Works for a row that cannot be routed too, as long as it has an id column.
    pub fn identify(&mut self, row: &Row) -> Result<Identity, MissingColumn> {
        let id = self.id_column(row)?;
        let key = self.plan.key.and_then(|column| value(row, column));
        Ok(Identity {
            id: value(row, id).cloned(),
            key: key.cloned().unwrap_or_default(),
        })
    }

    /// The time in a row's mark column, if it has one.
    pub fn mark(&mut self, row: &Row) -> Option<Timestamp> {
        self.plan.follow(&self.options, &row.shape, &self.current);
        parse_time(row, self.plan.layout.as_ref().ok()?.roles.published_at?)
    }

    pub fn route(&mut self, row: &Row) -> Result<Event, RouteError> {
        self.plan.follow(&self.options, &row.shape, &self.current);
        let layout = self.plan.layout.as_ref().map_err(Clone::clone)?;
        let roles = &layout.roles;
        if let Some(size) = row.oversize_bytes {
            let reason = format!("the row has {size} bytes, more than --max-row-size allows");
            return Err(RouteError::Unroutable(reason));
        }
        let id = value(row, roles.id).ok_or_else(|| {
            RouteError::in_column(row, roles.id, "is NULL or empty, and an event needs an id")
        })?;
        let subject = layout.subject.render(row)?;
        let fields = Fields {
            row,
            roles,
            source: &self.source,
            id,
            time: self.time.of(row, roles.created_at),
            row_headers: RowHeaders::of(row, roles.headers, &layout.header_columns)?,
        };
        let (headers, body) = self.encoder.encode(self.options.format, &fields)?;
        Ok(Event {
            subject,
            headers,
            body,
        })
    }
}
