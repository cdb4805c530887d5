use clap::Args;
use outbox_router::{ColumnNames, HeaderColumns};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Columns")]
pub struct Columns {
    /// The event id. Unset, it is `event_id` or `id`
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,
    /// The aggregate type. Unset, it is `aggregate_type`
    #[arg(long, value_name = "NAME")]
    aggregate_type_column: Option<String>,
    /// The aggregate id, whose events stay in order. Unset, it is `aggregate_id`
    #[arg(long, value_name = "NAME")]
    aggregate_id_column: Option<String>,
    /// The event type. Unset, it is `event_type`, `type` or `message_type`
    #[arg(long, value_name = "NAME")]
    event_type_column: Option<String>,
    /// The message's body. Unset, it is `payload`
    #[arg(long, value_name = "NAME")]
    payload_column: Option<String>,
    /// A JSON object of extra headers. Unset, it is `headers`
    #[arg(long, value_name = "NAME")]
    headers_column: Option<String>,
    /// Columns to send as headers, with commas between, each as `column` or `column:Header-Name`
    #[arg(long, value_name = "LIST")]
    pub header_columns: Option<HeaderColumns>,
    /// The payload's schema version. Unset, it is `schema_version`
    #[arg(long, value_name = "NAME")]
    schema_version_column: Option<String>,
    /// The aggregate's version. Unset, it is `aggregate_version`
    #[arg(long, value_name = "NAME")]
    aggregate_version_column: Option<String>,
    /// The order of rows read from the table. Unset, it is `seq`, an integer `id` or `created_at`
    #[arg(long, value_name = "NAME")]
    order_column: Option<String>,
    /// The time at which a row was published. Unset, it is `published_at`
    #[arg(long, value_name = "NAME")]
    published_at_column: Option<String>,
}

impl From<Columns> for ColumnNames {
    fn from(flags: Columns) -> Self {
        Self {
            id: flags.id_column,
            aggregate_type: flags.aggregate_type_column,
            aggregate_id: flags.aggregate_id_column,
            event_type: flags.event_type_column,
            payload: flags.payload_column,
            headers: flags.headers_column,
            schema_version: flags.schema_version_column,
            aggregate_version: flags.aggregate_version_column,
            order: flags.order_column,
            published_at: flags.published_at_column,
            is_fixed: false,
        }
    }
}
