// Apache Kafka's own producer.
//
// BROKERS TOPIC transact commit:0,1 abort:2 …    sends those steps of key `a`, in a transaction for each argument
// BROKERS TOPIC place KEYS                       sends a record for each key of a JSON array, and prints its partition

import module java.base;

import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import tools.jackson.databind.json.JsonMapper;

void main(String[] args) throws Exception {
    var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0]));
    var topic = args[1];
    switch (args[2]) {
        case "transact" -> transact(settings, topic, List.of(args).subList(3, args.length));
        case "place" -> place(settings, topic, JsonMapper.shared().readValue(args[3], String[].class));
        default -> throw new IllegalArgumentException(args[2]);
    }
}

KafkaProducer<String, String> producer(Map<String, Object> settings) {
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
}

void transact(Map<String, Object> settings, String topic, List<String> transactions) {
    settings.put("transactional.id", topic);
    try (var producer = producer(settings)) {
        producer.initTransactions();
        for (var transaction : transactions) {
            var parts = transaction.split(":");
            producer.beginTransaction();
            for (var n : parts[1].split(",")) {
                var record = new ProducerRecord<>(topic, "a", "{\"key\": \"a\", \"n\": %s}".formatted(n));
                record.headers().add("event_type", "step".getBytes(StandardCharsets.UTF_8));
                producer.send(record);
            }
            // An abort drops what is still unsent, and the broker would never have those records.
            producer.flush();
            if (parts[0].equals("commit")) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
    }
}

void place(Map<String, Object> settings, String topic, String[] keys) throws Exception {
    try (var producer = producer(settings)) {
        for (var key : keys) {
            IO.println(producer.send(new ProducerRecord<>(topic, key, "{}")).get().partition());
        }
    }
}
