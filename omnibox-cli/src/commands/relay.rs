//! `omnibox relay`

use std::net::SocketAddr;

use omnibox::{Database, Omnibox, Settings};
use sqlx::Pool;

use crate::{
    console::Console,
    database::{Open, WithPool},
    failure::Failure,
    kafka::KafkaArguments,
    probes,
};

#[derive(clap::Args)]
pub(crate) struct Relay {
    /// Processes that use one name share one relay; each name sends every event
    #[arg(long, default_value = omnibox::Relay::DEFAULT_NAME)]
    name: String,
    /// Where /livez, /readyz and /metrics are served [default: 127.0.0.1:9464]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    kafka: KafkaArguments,
}

impl Relay {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        console.database.run(&console.settings, Open::Existing, self).await
    }
}

impl WithPool for Relay {
    type Output = ();

    async fn with<DB: Database>(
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
        let stop = omnibox::shutdown_signal().map_err(Failure::signals)?;
        probes::serve(self.listen, service.health()).await?;
        let stats = service.stats();
        tracing::info!(name = self.name, schema, "started; one process of this name leads at a time");
        service.run_until(stop).await?;
        tracing::info!(relayed = stats.relayed(), "stopped");
        Ok(())
    }
}
