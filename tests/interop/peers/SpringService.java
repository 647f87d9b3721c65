// A service on Spring Kafka, with JSON through Jackson.
//
// BROKERS TOPIC publish      sends step 0 as a plain object, and steps 1 and 2 twice each as messages with headers
// BROKERS TOPIC consume N    prints N events as a @KafkaListener is given them

import module java.base;

import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.kafka.support.converter.StringJacksonJsonMessageConverter;
import org.springframework.kafka.support.serializer.JacksonJsonSerializer;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.handler.annotation.Payload;
import org.springframework.messaging.support.MessageBuilder;
import tools.jackson.databind.json.JsonMapper;

public record Step(String key, long n) {}

@EnableKafka
public record Listener(String topic, CountDownLatch awaited) {
    @KafkaListener(topics = "#{__listener.topic()}", groupId = "#{__listener.topic()}.spring")
    public void on(
            @Payload Step step,
            @Header(KafkaHeaders.RECEIVED_KEY) String key,
            @Header("event_id") String id,
            @Header("event_type") String type,
            @Header("schema_version") String version,
            @Header("correlation_id") String correlation) {
        var seen = Map.of(
                "step", step, "key", key, "id", id, "type", type, "version", version, "correlation", correlation);
        IO.println(JsonMapper.shared().writeValueAsString(seen));
        awaited.countDown();
    }
}

void main(String[] args) throws Exception {
    switch (args[2]) {
        case "publish" -> publish(args[0], args[1]);
        case "consume" -> consume(args[0], new Listener(args[1], new CountDownLatch(Integer.parseInt(args[3]))));
        default -> throw new IllegalArgumentException(args[2]);
    }
}

void publish(String brokers, String topic) {
    var producers = new DefaultKafkaProducerFactory<>(
            Map.of("bootstrap.servers", brokers), new StringSerializer(), new JacksonJsonSerializer<Step>());
    var template = new KafkaTemplate<>(producers);
    template.send(topic, "a", new Step("a", 0)).join();
    for (var n : List.of(1, 2, 1, 2)) {
        var message = MessageBuilder.withPayload(new Step("a", n))
                .setHeader(KafkaHeaders.TOPIC, topic)
                .setHeader(KafkaHeaders.KEY, "a")
                .setHeader("event_id", "a-" + n)
                .setHeader("event_type", "step")
                .setHeader("schema_version", n);
        template.send(message.build()).join();
    }
    producers.destroy();
}

void consume(String brokers, Listener listener) throws InterruptedException {
    var containers = new ConcurrentKafkaListenerContainerFactory<String, String>();
    containers.setConsumerFactory(new DefaultKafkaConsumerFactory<>(
            Map.of("bootstrap.servers", brokers, "auto.offset.reset", "earliest"),
            new StringDeserializer(),
            new StringDeserializer()));
    containers.setRecordMessageConverter(new StringJacksonJsonMessageConverter());
    try (var context = new AnnotationConfigApplicationContext()) {
        context.registerBean(
                "kafkaListenerContainerFactory", ConcurrentKafkaListenerContainerFactory.class, () -> containers);
        context.registerBean(Listener.class, () -> listener);
        context.refresh();
        listener.awaited().await();
    }
}
