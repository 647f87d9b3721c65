//! Merges its own handlers with a library's, and fails unless the linker kept them all.

use messaging::{Event, HandlerResult, event_handler};

messaging::handlers!(database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.paid", version = any)]
async fn ship(event: Event<serde_json::Value>) -> HandlerResult {
    println!("{event:?}");
    Ok(())
}

fn main() {
    let invoices = billing::Invoices::handlers().with_state(billing::Taxes(7));
    let table = format!("{:#?}", handlers().merge(invoices).merge(billing::audit::handlers()));
    println!("{table}");
    let names: Vec<_> = table.lines().filter_map(|route| route.split('`').nth(1)).collect();
    assert_eq!(
        names,
        ["service::ship", "billing::invoices::open", "billing::audit::record", "billing::audit::forget"]
    );
}
