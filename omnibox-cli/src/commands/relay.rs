//! `omnibox relay`

use omnibox::{Database, Omnibox, Settings};
use sqlx::Pool;

use super::Command;
use crate::{failure::Failure, kafka::KafkaArguments};

#[derive(clap::Args)]
pub(crate) struct Relay {
    /// Processes that use one name share one relay; each name sends every event
    #[arg(long, default_value = "default")]
    name: String,
    #[command(flatten)]
    kafka: KafkaArguments,
}

impl Command for Relay {
    async fn run<DB: Database>(
        self,
        pool: Pool<DB>,
        schema: &str,
        settings: &Settings,
    ) -> Result<(), Failure> {
        let service = settings
            .apply(Omnibox::builder(pool, self.kafka.over(settings)?))
            .schema(schema)
            .relay_with(omnibox::Relay::new(&self.name))
            .build()
            .await?;
        // Until here nothing is in flight, and a signal may end the process at once.
        let stop = omnibox::shutdown_signal().map_err(Failure::Signals)?;
        let stats = service.stats();
        tracing::info!(name = self.name, schema, "started; one process of this name leads at a time");
        service.run_until(stop).await?;
        tracing::info!(relayed = stats.relayed(), "stopped");
        Ok(())
    }
}
