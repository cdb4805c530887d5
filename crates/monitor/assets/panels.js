// The cards below the charts. Each gives the content of the element with its name.

import { facts, html, soft, table, withCode } from "./dom.js";
import { bytes, count, duration, growth, number, UNKNOWN } from "./format.js";

const PARTS = {
  not_decoded: "Not yet decoded",
  in_relay: "In the relay",
  awaiting_ack: "Awaiting an ack",
  awaiting_checkpoint: "Acknowledged, not yet confirmed",
};

export function parts({ slot, outbox }) {
  if (outbox.polling) return [soft("This relay polls the table, and has no slot.")];
  const size = (part) => slot?.lag_parts?.[`${part}_bytes`];
  const segments = Object.keys(PARTS).filter(size).map((part) => {
    const segment = html("span", { class: part });
    segment.style.flexGrow = size(part);
    return segment;
  });
  const rows = Object.entries(PARTS).map(([part, label]) => [[html("span", { class: `key ${part}` }), label], bytes(size(part))]);
  return [html("div", { class: "bar" }, ...segments), facts(rows)];
}

function transaction({ pid, user, name, database, age_seconds }) {
  const who = [name, user && `user ${user}`, database && `database ${database}`].filter(Boolean).join(", ");
  const age = age_seconds == null ? "is long open" : `has been open for ${duration(age_seconds)}`;
  const end = pid == null ? "Commit it or roll it back." : `If it is stuck: \`SELECT pg_terminate_backend(${pid});\``;
  const subject = html("strong", {}, pid == null ? "A prepared transaction" : `The transaction of process ${pid}`);
  return html("p", { class: "callout" }, subject, ` (${who}) ${age}, and no slot can free WAL past it. `, ...withCode(end));
}

export function holders({ long_transaction, other_slots }) {
  if (!other_slots) return [soft("Unknown, while Postgres cannot be read.")];
  const rows = other_slots.map((slot) => [slot.name, slot.database ?? "physical", slot.active ? "active" : "inactive", bytes(slot.retained_bytes)]);
  return [
    long_transaction ? transaction(long_transaction) : soft("No long transaction is open."),
    rows.length ? table(["Other slot", "Database", "Reader", "Retained"], rows) : soft("No other slot keeps WAL on this server."),
  ];
}

export function delivery({ relay, dead_letters }) {
  const letters = (label, field) => [label, count(dead_letters?.[field]), dead_letters?.[field].count > 0];
  return [facts([
    ["Retries since start", number(relay.retries)],
    letters("Dead letters", "dead"),
    letters("Parked aggregates", "parked_aggregates"),
    letters("Events parked behind them", "parked_events"),
  ])];
}

function outboxTable({ table, unpublished_rows }) {
  return [facts([
    ["Size, with indexes", bytes(table?.size_bytes)],
    ["Growth", growth(table?.growth_bytes_per_second)],
    ["Rows, estimated", number(table?.estimated_rows)],
    ["Unpublished rows", count(unpublished_rows)],
  ])];
}
export { outboxTable as table };

export function stream({ stream, nats_problem }) {
  if (!stream) return [soft(nats_problem ? "Unknown, while NATS cannot be read." : "The stream does not exist yet.")];
  const totals = facts([["Messages", `${number(stream.messages)} · ${bytes(stream.size_bytes)}`]]);
  if (!stream.consumers) return [totals, soft(`Consumers: ${number(stream.consumer_count)}. The backlog is ${UNKNOWN}.`)];
  if (!stream.consumers.length) return [totals, soft("No consumer reads this stream.")];
  const rows = stream.consumers.map(({ name, backlog, awaiting_ack }) => [name, number(backlog), number(awaiting_ack)]);
  const more = stream.consumer_count - rows.length;
  return [totals, table(["Consumer", "Backlog", "Unacked"], rows), ...(more > 0 ? [soft(`And ${number(more)} more.`)] : [])];
}

export function parked({ dead_letters }) {
  const rows = (dead_letters?.oldest ?? []).map((letter) =>
    [letter.aggregate_id, letter.event_id, letter.reason ?? "being released", duration(letter.age_seconds)]);
  document.getElementById("parked").parentElement.hidden = !rows.length;
  return [table(["Aggregate", "Event", "Reason", "Parked for"], rows)];
}
