//! `omnibox doctor`

use omnibox::admin::Severity;
use serde_json::json;

use crate::{console::Console, failure::Failure, kafka::KafkaArguments};

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// Check the grants of the role that services log in as [default: the present role]
    #[arg(long)]
    role: Option<String>,
    /// Exit with 7 on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    kafka: KafkaArguments,
}

impl Doctor {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let kafka = self.kafka.if_given(&console.settings);
        let with_topics = kafka.is_some();
        let findings = console.admin().await?.doctor(self.role.as_deref(), kafka.map(Into::into)).await?;
        console.answer(json!({"findings": findings, "topics_checked": with_topics}), || {
            let mut lines = Vec::new();
            for finding in &findings {
                let severity = if finding.severity == Severity::Error { "error" } else { "warning" };
                lines.extend([
                    format!("{severity}: {}", finding.problem),
                    format!("  cure: {}", finding.cure),
                ]);
            }
            lines.extend(
                findings.is_empty().then(|| "Nothing was found. For lag, see `omnibox status`.".into()),
            );
            lines.extend(
                (!with_topics).then(|| "Topics were not checked: set KAFKA_BROKERS for that.".into()),
            );
            lines
        })?;
        if findings.iter().any(|finding| self.strict || finding.severity == Severity::Error) {
            Err(Failure::NeedsAttention)
        } else {
            Ok(())
        }
    }
}
