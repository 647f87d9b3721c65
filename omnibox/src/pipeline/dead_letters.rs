//! Copies dead messages to a topic.

use std::fmt;

use super::{DeadLetter, Step};
use crate::{HandlerResult, Record, Transport, transport::Publisher};

/// The most bytes of the reason that travel, so that a record that fitted the broker still does.
const MAX_REASON: usize = 1024;

/// A [`Step`] that sends a copy of each dead message to a topic, at least once.
///
/// The copy has the record's key, value and headers, and `dead_topic`, `dead_queue`, `dead_id`, `dead_attempts`
/// and `dead_reason`. The message stays in the database too. Until the copy is acknowledged it counts as waiting.
/// A copy that the broker refuses for good is sent with an empty value, and the header `dead_value_omitted`.
///
/// ```
/// # use omnibox::{Group, Kafka, pipeline::DeadLetters};
/// let group = Group::new("billing").step(DeadLetters::new(Kafka::new("kafka-1:9092"), "billing.dead"));
/// ```
pub struct DeadLetters {
    publisher: Box<dyn Publisher>,
    topic: String,
}

impl DeadLetters {
    /// To a topic of a broker, such as `Kafka`.
    pub fn new(transport: impl Into<Transport>, topic: impl Into<String>) -> Self {
        Self::from_publisher(transport.into(), topic)
    }

    /// To a publisher of your own, as records of this topic.
    pub fn from_publisher(publisher: impl Publisher, topic: impl Into<String>) -> Self {
        Self { publisher: Box::new(publisher), topic: topic.into() }
    }
}

#[async_trait::async_trait]
impl Step for DeadLetters {
    async fn dead(&self, letter: &DeadLetter<'_>) -> HandlerResult {
        let short = |text: &str| text[..text.floor_char_boundary(MAX_REASON)].to_owned();
        let copy = Record { topic: self.topic.as_str().into(), layout: None, ..letter.record.clone() }
            .with_header("dead_topic", letter.record.topic())
            .with_header("dead_queue", letter.queue.name())
            .with_header("dead_id", short(letter.id))
            .with_header("dead_attempts", letter.attempts.to_string())
            .with_header("dead_reason", short(letter.reason));
        match self.publisher.publish(&copy).await {
            // A record may be dead of its size. The letter then only points to the stored message.
            Err(error) if error.is_permanent() && copy.value.is_some() => {
                self.publisher
                    .publish(
                        &Record { value: Some(Vec::new()), ..copy }.with_header("dead_value_omitted", "true"),
                    )
                    .await
            }
            sent => sent,
        }
    }
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").field("topic", &self.topic).finish_non_exhaustive()
    }
}
