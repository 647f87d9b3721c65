//! Ways of writing a handler that must compile, and join the right set.

use omnibox::{Event, EventSchema, HandlerResult, Handlers, Outbox, State, event_handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, Sqlite};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "moved", version = 1)]
#[serde(tag = "way", rename_all = "snake_case")]
enum Moved {
    In { cents: i64 },
    Out { cents: i64 },
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "counted", version = 1)]
#[serde(transparent)]
struct Counted(u32);

/// The functions' own names, in the order of their routes.
fn names<S, DB>(handlers: &Handlers<S, DB>) -> Vec<String> {
    let table = format!("{handlers:#?}");
    table.lines().filter_map(|route| Some(route.split('`').nth(1)?.rsplit("::").next()?.into())).collect()
}

#[test]
fn aliases_patterns_and_any_order() {
    type Movement = Event<Moved>;
    type Tx<'a, 'c> = &'a mut sqlx::PgTransaction<'c>;
    type Limit = State<i64>;
    type Outcome = Result<(), std::io::Error>;

    omnibox::handlers!(database = Postgres, state = i64,);

    #[event_handler(version = 1, event_type = "moved", topic = "a")]
    async fn aliased(_: Outbox, State(_limit): Limit, _tx: Tx<'_, '_>, _event: Movement) -> Outcome {
        Ok(())
    }

    #[event_handler(topic = "b", event_type = "counted", version = 1)]
    pub(crate) async fn r#match(mut event: Event<Counted>, _: &mut sqlx::PgConnection) -> anyhow::Result<()> {
        event = event.with_attempt(2);
        anyhow::bail!("{}", event.0)
    }

    assert_eq!(names(&handlers()), ["aliased", "match"]);
}

#[test]
fn what_is_compiled_out_claims_no_route() {
    omnibox::handlers!(database = Sqlite);

    #[cfg(not(test))]
    #[event_handler(topic = "a", event_type = "counted", version = 1)]
    async fn gated_above(_: Event<Missing>) -> HandlerResult {}

    #[event_handler(topic = "a", event_type = "counted", version = 1)]
    #[cfg(not(test))]
    async fn gated_below(_: Event<Missing>) -> HandlerResult {}

    #[cfg_attr(test, event_handler(topic = "a", event_type = "counted", version = 1))]
    async fn kept(_: Event<Counted>) -> HandlerResult {
        Ok(())
    }

    assert_eq!(names(&handlers()), ["kept"]);
}

#[test]
fn a_macro_can_write_handlers_for_topics_that_read_alike() {
    omnibox::handlers!(database = Sqlite);

    macro_rules! count {
        ($name:ident, $topic:expr, $version:literal, $event:ty) => {
            #[event_handler(topic = $topic, event_type = "counted", version = $version)]
            async fn $name(_: $event) -> HandlerResult {
                Ok(())
            }
        };
    }

    // The names are those of the expansion's own variables.
    count!(handler, "a-b", 1, Event<Counted>);
    count!(supply, "a.b", 1, Event<Counted>);
    count!(declaration, "a_b", 1, Event<Counted>);

    assert_eq!(names(&handlers()), ["handler", "supply", "declaration"]);
}

mod groups {
    use super::*;

    omnibox::handlers!(database = Sqlite);
    omnibox::handlers!(name = Billing, state = i64, database = Postgres);
    omnibox::handlers!(name = Shipping, state = String, database = Sqlite);

    #[event_handler(set = Billing, topic = "a", event_type = "counted", version = 1)]
    async fn bill(event: Event<Counted>, State(limit): State<i64>) -> HandlerResult {
        if i64::from(event.0) > limit { Err("over the limit".into()) } else { Ok(()) }
    }

    mod child {
        use super::*;

        #[event_handler(set = super::Shipping, topic = "a", event_type = "counted", version = 1)]
        async fn ship(_: Event<Counted>, _: State<String>) -> HandlerResult {
            Ok(())
        }

        #[event_handler(topic = "a", event_type = "counted", version = 1)]
        async fn inherited(_: Event<Counted>) -> HandlerResult {
            Ok(())
        }
    }

    mod apart {
        use super::*;

        omnibox::handlers!(database = Postgres);

        #[event_handler(topic = "a", event_type = "counted", version = 1)]
        async fn own(_: Event<Counted>) -> HandlerResult {
            Ok(())
        }
    }

    #[test]
    fn sets_in_one_crate_share_a_route_but_not_their_handlers() {
        assert_eq!(names(&Billing::handlers()), ["bill"]);
        assert_eq!(names(&Shipping::handlers()), ["ship"]);
        assert_eq!(names(&handlers()), ["inherited"]);
        assert_eq!(names(&apart::handlers()), ["own"]);
    }

    #[tokio::test]
    async fn a_handler_stays_an_ordinary_function() {
        assert!(bill(Event::new(Counted(5)), State(5)).await.is_ok());
        assert_eq!(bill(Event::new(Counted(6)), State(5)).await.unwrap_err().to_string(), "over the limit");
    }
}

#[test]
fn a_route_may_come_from_constants_and_from_the_payload() {
    mod names {
        pub(super) const TOPIC: &str = "a";
    }
    const PAID: &str = "paid";

    #[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
    #[event(topic = names::TOPIC, event_type = PAID, version = 2, starts_anew)]
    struct Paid;

    omnibox::handlers!(database = Sqlite);

    #[event_handler]
    async fn bare(_: Event<Paid>) -> HandlerResult {
        Ok(())
    }

    #[event_handler(source = "shop")]
    async fn sourced(_: Event<Paid>) -> HandlerResult {
        Ok(())
    }

    #[event_handler(topic = names::TOPIC)]
    async fn placed(_: Event<Counted>) -> HandlerResult {
        Ok(())
    }

    #[event_handler(topic = names::TOPIC, event_type = PAID, version = any)]
    async fn older(_: &mut sqlx::SqliteTransaction<'_>, _: Event<Paid>) -> HandlerResult {
        Ok(())
    }

    #[event_handler(topic = "dead", event_type = any, version = any)]
    async fn boxed(_: Event<Box<Paid>>) -> HandlerResult {
        Ok(())
    }

    let mut found = names(&handlers());
    found.sort();
    assert_eq!(found, ["bare", "boxed", "older", "placed", "sourced"]);
    let bare =
        format!("{:#?}", handlers()).lines().find(|route| route.contains("::bare`")).unwrap().to_owned();
    assert!(bare.contains(r#""paid" version 2"#) && bare.contains(r#""a""#), "{bare}");
}
