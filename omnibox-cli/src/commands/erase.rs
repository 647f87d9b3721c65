//! `omnibox erase`

use omnibox::{Admin, admin::Erased};
use serde_json::json;

use crate::{
    console::{Caution, Console},
    failure::Failure,
    filters::KeyArguments,
    text,
};

#[derive(clap::Args)]
#[command(
    after_help = "Events and messages that have not been sent or handled never will be. Marks and tombstones stay."
)]
pub(crate) struct Erase {
    #[command(flatten)]
    key: KeyArguments,
    /// Only what has this tenant's id
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    /// What any tenant has under this key, which is refused otherwise if several have it
    #[arg(long, conflicts_with = "tenant")]
    all_tenants: bool,
    #[command(flatten)]
    caution: Caution,
}

impl Erase {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (topic, key, admin, dry_run) =
            (&self.key.topic, self.key.key()?, console.admin().await?, self.caution.dry_run);
        let what = |Erased { events, delayed_events, stored_messages, .. }: &Erased| {
            let [events, delayed, stored] = [
                (events, "logged event"),
                (delayed_events, "delayed event"),
                (stored_messages, "stored message"),
            ]
            .map(|(count, noun)| text::count(*count, noun));
            format!("{events}, {delayed} and {stored}")
        };
        let erase = async |admin: &Admin| match &self.tenant {
            Some(tenant) => admin.erase_for_tenant(topic, &key, tenant).await,
            None if self.all_tenants => admin.erase_for_all_tenants(topic, &key).await,
            None => admin.erase(topic, &key).await,
        };
        let mut erased = None;
        if dry_run || !self.caution.yes {
            let found = erase(&admin.dry_run()).await?;
            if !dry_run {
                console.confirm(
                    &self.caution,
                    &format!("delete {} of this key for good, sent or not", what(&found)),
                )?;
            }
            erased = dry_run.then_some(found);
        }
        let erased = match erased {
            Some(found) => found,
            None => erase(&admin).await?,
        };
        let mut json = json!(erased);
        json["dry_run"] = dry_run.into();
        console.answer(json, || {
            let head = [
                format!("{} {}", if dry_run { "would erase" } else { "erased" }, what(&erased)),
                "Copies may remain in:".into(),
            ];
            head.into_iter().chain(erased.out_of_reach.iter().map(|place| format!("  - {place}")))
        })?;
        if erased.events + erased.delayed_events + erased.stored_messages == 0 {
            return Err(Failure::NotFound(
                "nothing of this key is stored here: check the spelling of the topic and the key".into(),
            ));
        }
        Ok(())
    }
}
