//! `--demo`: sends the ledger a few payments, and shows what it has made of them.

use std::time::Duration;

use omnibox::{Draft, Omnibox};
use sqlx::PgPool;

use super::events::{PaymentReceived, PaymentReceivedV1};

pub(crate) async fn run(service: Omnibox, pool: &PgPool) -> anyhow::Result<()> {
    let euros =
        |account: &str, amount| PaymentReceived { account: account.into(), amount, currency: "EUR".into() };
    let payments = [
        Draft::new(&PaymentReceivedV1 { account: "savings".into(), cents: 900 })?,
        Draft::new(&euros("savings", 250))?,
        Draft::new(&euros("travel", 4000))?,
    ];
    let (count, mut tx) = (payments.len() as u64, pool.begin().await?);
    service.outbox().publish_all(&mut tx, payments).await?;
    tx.commit().await?;

    let stats = service.stats();
    let done = async {
        while stats.handled() < count {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    service.run_until(done).await?;

    let entries =
        sqlx::query_as("SELECT account, amount, currency FROM public.ledger_entries ORDER BY account, id");
    let entries: Vec<(String, i64, String)> = entries.fetch_all(pool).await?;
    for (account, amount, currency) in entries {
        println!("booked {amount} {currency} on {account}");
    }
    Ok(())
}
