//! The two directions of a streaming walsender. They are driven apart, so that status goes out also while
//! nothing is being read.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use outbox_connect::{ServerError, Socket};
use outbox_event::{Lsn, Row};
use outbox_fault::{Fault, Result};
use pgwire_replication::protocol::framing::write_copy_data;
use pgwire_replication::protocol::replication::{
    PG_EPOCH_MICROS, ReplicationCopyData, encode_standby_status_update, parse_copy_data,
    unix_to_pg_timestamp,
};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use crate::frames::{Frame, Frames, link_failed};
use crate::pgoutput::{Change, Decoder};
use crate::wire::Wire;

/// Each status asks for a reply, since a healthy idle server is otherwise as silent as a dead one.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// The walsender is behind when it sends a transaction this long after its commit.
const BEHIND_MICROS: i64 = 100_000;
/// So many short reads in a row show that we wait for the walsender. One may be the tail of a full buffer.
const SHORT_READS: u8 = 3;
const SHORT_READ_BYTES: usize = 8 * 1024;
/// The walsender makes a `send()` for each message, and they are cheap only while they pile up behind a closed
/// receive window. So an eager reader is the slowest way through a backlog, and this pause closes the window.
const BACKLOG_PAUSE: Duration = Duration::from_millis(20);

/// What one read of the socket brought.
#[derive(Debug, Default)]
pub struct Chunk {
    pub rows: Vec<Row>,
    /// The table or the publication may have changed before one of `rows`, or before the next chunk's.
    pub follows_a_change: bool,
    /// A commit's end or a keepalive's position: it may be confirmed once `rows` are acknowledged.
    pub boundary: Option<Lsn>,
    /// The memory that `rows` keep alive, which includes the messages that were ignored.
    pub size_bytes: usize,
}

pub struct WalReader<'a> {
    frames: &'a mut Frames<ReadHalf<Socket>>,
    pub decoder: Decoder,
    is_behind: bool,
    short_reads: u8,
}

pub struct Feedback<'a>(&'a mut WriteHalf<Socket>);

pub(crate) fn split(wire: &mut Wire, table_oid: u32) -> (WalReader<'_>, Feedback<'_>) {
    let reader = WalReader {
        frames: &mut wire.frames,
        decoder: Decoder::new(table_oid),
        is_behind: false,
        short_reads: 0,
    };
    (reader, Feedback(&mut wire.writer))
}

impl WalReader<'_> {
    /// Gives a count that grows whenever bytes arrive, also in the middle of a chunk.
    pub fn arrivals(&self) -> impl Fn() -> u64 + use<> {
        let reads = self.frames.reads.clone();
        move || reads.load(Relaxed)
    }

    pub async fn next_chunk(&mut self) -> Result<Chunk> {
        if self.short_reads == SHORT_READS {
            self.short_reads = 0;
            tokio::time::sleep(BACKLOG_PAUSE).await;
        }
        let mut chunk = Chunk::default();
        let mut next = Some(self.frames.next().await?);
        while let Some(frame) = next {
            chunk.size_bytes += frame.body.len();
            self.accept(frame, &mut chunk)?;
            next = self.frames.buffered();
        }
        let is_eager = self.is_behind && chunk.size_bytes < SHORT_READ_BYTES;
        self.short_reads = if is_eager { self.short_reads + 1 } else { 0 };
        Ok(chunk)
    }

    fn accept(&mut self, frame: Frame, chunk: &mut Chunk) -> Result<()> {
        match frame.tag {
            b'd' => self.accept_copy_data(frame, chunk),
            b'E' => Err(Fault::Postgres(ServerError::parse(&frame.body))),
            b'N' => heed_warning(&ServerError::parse(&frame.body)),
            b'c' | b'C' => Err(link_failed("the server ended replication")),
            _ => Ok(()),
        }
    }

    fn accept_copy_data(&mut self, frame: Frame, chunk: &mut Chunk) -> Result<()> {
        match parse_copy_data(frame.body).map_err(|error| Fault::Protocol(error.to_string()))? {
            ReplicationCopyData::XLogData {
                data,
                server_time_micros,
                ..
            } => {
                match self.decoder.decode(data)? {
                    Some(Change::Insert(row)) => chunk.rows.push(Row {
                        oversize_bytes: frame.oversize_bytes,
                        ..row
                    }),
                    Some(Change::Commit { end }) => chunk.boundary = Some(end),
                    Some(Change::Relation) => chunk.follows_a_change = true,
                    None => {}
                }
                let sent = server_time_micros.saturating_add(PG_EPOCH_MICROS);
                if let Some(commit) = chunk.rows.last().and_then(|row| row.commit) {
                    self.is_behind = sent.saturating_sub(commit.time_unix_micros) > BEHIND_MICROS;
                }
            }
            ReplicationCopyData::KeepAlive { wal_end, .. } => {
                self.is_behind = false;
                if !self.decoder.in_transaction() {
                    chunk.boundary = chunk.boundary.max(Some(wal_end));
                }
            }
        }
        Ok(())
    }
}

/// Postgres 18 only warns of a missing publication, and then drops every row. The code is matched, since
/// the text is translated.
fn heed_warning(warning: &ServerError) -> Result<()> {
    if warning.code == "55000" {
        return Err(Fault::Postgres(warning.clone()));
    }
    tracing::warn!("Postgres warns: {warning}");
    Ok(())
}

impl Feedback<'_> {
    /// Reports `confirmed` whenever it changes, and on a timer.
    pub async fn run(self, mut confirmed: watch::Receiver<Lsn>) -> Result<Infallible> {
        loop {
            let now = SystemTime::now().duration_since(UNIX_EPOCH);
            let now = unix_to_pg_timestamp(now.unwrap_or_default().as_micros() as i64);
            let status = encode_standby_status_update(*confirmed.borrow_and_update(), now, true);
            write_copy_data(self.0, &status)
                .await
                .map_err(link_failed)?;
            tokio::select! {
                Ok(()) = confirmed.changed() => {}
                () = tokio::time::sleep(STATUS_INTERVAL) => {}
            }
        }
    }
}
