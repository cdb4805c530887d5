//! A harness that runs the real relay against real servers, for the tests, the demo and the
//! benchmark. It shares no code with the relay, so that it cannot share a bug with it.
//!
//! ```text
//! let world = World::start().await;
//! let relay = world.relay().ready().await;
//! world.insert(100, 5).await;
//! world.assert_delivered(100).await;
//! ```
//!
//! Everything panics on failure, prints its logs when it does, and is cleaned up on drop.
//!
//! | Variable | Chooses |
//! |---|---|
//! | `TEST_POSTGRES` | a major version of Postgres, such as `14` |
//! | `TEST_NATS` | a release of nats-server, such as `2.12.1` |
//! | `TEST_RELAY` | a relay binary, instead of the one that cargo builds |

mod audit;
mod cargo;
mod certificates;
mod consumer;
mod install;
mod ledger;
mod nats;
mod outbox;
mod port;
mod postgres;
mod process;
mod proxy;
mod relay;
mod rows;
mod stream;
mod wait;
mod workload;
mod world;

pub use audit::{Audit, Auditor};
pub use cargo::{Profile, build, cargo, executable, relay_binary, workspace_root};
pub use certificates::{Authority, Files, named};
pub use install::monitoring::{browser_program, prometheus_program};
pub use install::python::{example_requirements, python};
pub use install::released::{RELEASED, released_binary};
pub use nats::{Nats, NatsBuilder, Publishing, stream_count};
pub use outbox::Outbox;
pub use port::Port;
pub use postgres::{DATABASE, PASSWORD, Postgres, PostgresBuilder, Shutdown};
pub use process::{Output, Process, cpu_time_of};
pub use proxy::{Direction, Proxy};
pub use relay::{Relay, RelayCommand};
pub use rows::{POLL, WAL};
pub use stream::{Stored, Stream};
pub use wait::{DEADLINE, eventually, eventually_some, holds_for};
pub use workload::{Workload, Writers};
pub use world::{World, WorldBuilder};

/// Makes two tests of each `async fn(Publishing)`: one with fast batches, one with waves.
#[macro_export]
macro_rules! on_both_paths {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn fast_batches() {
                super::$test($crate::Publishing::FastBatches).await;
            }

            #[tokio::test]
            async fn waves() {
                super::$test($crate::Publishing::Waves).await;
            }
        }
    )+};
}
