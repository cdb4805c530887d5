//! The comparisons as an SVG: a pair of bars for each, to a scale of its own.

use super::comparison::{Better, Comparison};
use crate::bench::spread::Figure;

const WIDTH: usize = 720;
const PANEL_HEIGHT: usize = 72;
const BARS_LEFT: f64 = 110.0;
const LONGEST_BAR: f64 = 520.0;

pub fn svg(rows: &[Comparison]) -> String {
    let height = PANEL_HEIGHT * rows.len() + 16;
    let panels: String = rows
        .iter()
        .enumerate()
        .map(|(index, row)| panel(index, row))
        .collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{panels}</svg>
"##
    )
}

fn panel(index: usize, row: &Comparison) -> String {
    let (relay, debezium) = (row.relay.median(), row.debezium.median());
    let bar = |y: usize, name: &str, value: f64, colour: &str| {
        let length = LONGEST_BAR * value / relay.max(debezium);
        let (text_y, end) = (y + 12, BARS_LEFT + length + 6.0);
        format!(
            r#"<text x="16" y="{text_y}">{name}</text><rect x="{BARS_LEFT}" y="{y}" width="{length:.1}" height="15" fill="{colour}"/><text x="{end:.1}" y="{text_y}">{}</text>"#,
            Figure(value)
        )
    };
    let better = match row.better {
        Better::Higher => "more",
        Better::Lower => "less",
    };
    format!(
        r#"<g transform="translate(0 {})"><text x="16" y="26"><tspan font-weight="bold">{}</tspan> ({better} is better)</text>
{}
{}</g>
"#,
        index * PANEL_HEIGHT,
        row.label,
        bar(34, "outbox-relay", relay, "#0969da"),
        bar(53, "Debezium", debezium, "#8c959f"),
    )
}
