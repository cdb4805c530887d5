//! The NATS account and user: whether the stream can be created, and whether the relay may publish.

use outbox_checkpoint::{BUCKET, Bucket, STREAM as BUCKET_STREAM};
use outbox_fault::words::shell_word;
use outbox_fault::{Fault, Result, overlap};
use outbox_pipeline::Config;
use outbox_publisher::{Api, covers};
use outbox_table::Outbox;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Severity;
use crate::report::Notes;

/// Answered by NATS 2.10 and later.
const USER_INFO: &str = "$SYS.REQ.USER.INFO";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permission {
    allow: Vec<String>,
    deny: Vec<String>,
}

pub(crate) async fn check(
    config: &Config,
    api: &Api,
    outbox: Option<&Outbox>,
    notes: &mut Notes,
) -> Result<String> {
    let is_new = api.stream_info(&config.stream).await?.is_none();
    let lacks_bucket = api.stream_info(BUCKET_STREAM).await?.is_none();
    let missing = [
        is_new.then(|| add_stream(config, api, outbox)),
        lacks_bucket.then(|| format!("`nats kv add {BUCKET} --max-bucket-size 16MB`")),
    ];
    let missing: Vec<_> = missing.into_iter().flatten().collect();
    let checks = async {
        if let Some(outbox) = outbox {
            check_permissions(config, api, outbox, notes).await?;
            if is_new {
                check_overlap(api, &outbox.router.subject_filter(), notes).await?;
            }
        }
        check_limits(api, &missing, notes).await
    };
    match checks.await {
        // The relay can do without these requests.
        Err(Fault::NatsDenied(answer)) => notes.warn(
            "unchecked",
            format!(
                "the user's permissions and the account's limits could not all be read: {answer}"
            ),
            "Allow that subject for a full check. The relay does not need it.",
        ),
        other => other?,
    }
    let version = api.connection.client.server_info().version;
    Ok(format!("version {version}, at {}", config.nats))
}

/// A denied publish has no answer, and trying one would reach subscribers. So the server is asked.
async fn check_permissions(
    config: &Config,
    api: &Api,
    outbox: &Outbox,
    notes: &mut Notes,
) -> Result<()> {
    if !api.connection.client.is_server_compatible(2, 10, 0) {
        return Ok(());
    }
    let info = api.request::<Value>("", USER_INFO.into(), Default::default());
    let info = info.await?.unwrap_or_default();
    let publish =
        Permission::deserialize(&info["data"]["permissions"]["publish"]).unwrap_or_default();
    let mut needed = vec![outbox.router.subject_filter()];
    // Which name a domain's subjects go by depends on the server that we came in at.
    if api.connection.api_prefix() == "$JS.API" {
        needed.push(Bucket::new(api.clone(), &outbox.name, &config.slot).subject);
    }
    for subject in needed {
        if let Some(severity) = publish.obstacle(&subject) {
            let extent = if severity == Severity::Fault {
                ""
            } else {
                "all of "
            };
            notes.add(
                severity,
                "nats_permission",
                format!("the relay's NATS user may not publish to {extent}{subject}"),
                format!("Add \"{subject}\" to its publish permissions, and run `nats-server --signal reload`"),
            );
        }
    }
    Ok(())
}

impl Permission {
    /// A fault if no subject of `filter` is allowed, and a warning if only some are.
    fn obstacle(&self, filter: &str) -> Option<Severity> {
        let whole = |rules: &[String]| rules.iter().any(|rule| covers(rule, filter));
        let part = |rules: &[String]| rules.iter().any(|rule| overlap(filter, rule));
        let allowed = self.allow.is_empty() || whole(&self.allow);
        let never = whole(&self.deny) || !allowed && !part(&self.allow);
        (never || !allowed || part(&self.deny)).then_some(Severity::fault_if(never))
    }
}

async fn check_overlap(api: &Api, subjects: &str, notes: &mut Notes) -> Result<()> {
    #[derive(Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let query = json!({ "subject": subjects });
    let names: Names = api.call("to list streams", "STREAM.NAMES", query).await?;
    for other in names.streams.unwrap_or_default() {
        notes.fault(
            "subjects_not_covered",
            format!("the relay's stream cannot be created, as stream {other} takes subjects of {subjects}"),
            format!("Use --stream {other}, or change --subject."),
        );
    }
    Ok(())
}

fn add_stream(config: &Config, api: &Api, outbox: Option<&Outbox>) -> String {
    let name = shell_word(&config.stream);
    let subjects = outbox.map(|outbox| shell_word(&outbox.router.subject_filter()));
    let subjects = subjects.as_deref().unwrap_or("<subjects>");
    let fast = if api.server_has_fast_batches() {
        " --allow-fast"
    } else {
        ""
    };
    format!(
        "`nats stream add {name} --subjects {subjects} --max-bytes <size> --discard new{fast} --defaults`"
    )
}

/// `missing` has the command that creates each stream that does not exist yet.
async fn check_limits(api: &Api, missing: &[String], notes: &mut Notes) -> Result<()> {
    let new_streams = missing.len() as i64;
    let account: Value = api
        .call("to describe the account", "INFO", json!({}))
        .await?;
    let limits = &account["limits"];
    let lacks_room = |used: &str, more: i64, limit: &str| {
        let limit = limits[limit].as_i64().filter(|&limit| limit > 0);
        limit.is_some() && account[used].as_i64().map(|used| used + more) > limit
    };
    let raise =
        "Raise the account's JetStream limits, or free what `nats account info` shows as used.";
    if lacks_room("storage", 1, "max_storage") {
        notes.fault("stream_full", "the account's storage is used up", raise);
    }
    if new_streams > 0 && lacks_room("streams", new_streams, "max_streams") {
        notes.fault(
            "account_limit",
            "the account may have too few streams for the relay's and the checkpoint's bucket",
            raise,
        );
    }
    if new_streams > 0 && limits["max_bytes_required"] == true {
        notes.fault(
            "account_limit",
            "the account wants a size limit on each stream, and the relay sets none",
            format!("Run {}.", missing.join(" and ")),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_covers_all_some_or_none_of_the_subjects() {
        for (rules, expected) in [
            (json!({}), None),
            (json!({ "allow": ["outbox.>"], "deny": ["other"] }), None),
            (
                json!({ "allow": ["outbox.event.order"] }),
                Some(Severity::Warning),
            ),
            (
                json!({ "deny": ["outbox.event.order"] }),
                Some(Severity::Warning),
            ),
            (json!({ "allow": ["*.*.order"] }), Some(Severity::Warning)),
            (json!({ "deny": ["*.*.order"] }), Some(Severity::Warning)),
            (json!({ "deny": ["outbox.*", "outbox.event.a.>"] }), None),
            (json!({ "allow": ["other.>"] }), Some(Severity::Fault)),
            (
                json!({ "allow": [">"], "deny": ["outbox.>"] }),
                Some(Severity::Fault),
            ),
        ] {
            let permission = Permission::deserialize(&rules).unwrap();
            assert_eq!(permission.obstacle("outbox.event.*"), expected, "{rules}");
        }
    }
}
