import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.AppInfoParser;

/** Runs the Java client for scripts/compat. driver.py describes what it reads and writes. */
public class JavaDriver {
    private static final Duration PATIENCE = Duration.ofSeconds(30);

    private final String bootstrap;

    JavaDriver(String bootstrap) {
        this.bootstrap = bootstrap;
    }

    public static void main(String[] arguments) throws Exception {
        var driver = new JavaDriver(arguments[0]);
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var replies = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply;
            try {
                reply = Collections.singletonMap("result", driver.run(json.readTree(line)));
            } catch (Exception error) {
                reply = Map.of("error", error.toString());
            }
            replies.println(json.writeValueAsString(reply));
        }
    }

    private Object run(JsonNode request) throws Exception {
        var topic = request.path("topic").asText();
        var partition = new TopicPartition(topic, request.path("partition").asInt());
        return switch (request.get("operation").asText()) {
            case "version" -> AppInfoParser.getVersion();
            case "create_topic" -> createTopic(topic, request.get("partitions").asInt());
            case "produce" -> produce(topic, request);
            case "consume" ->
                consume(partition, request.get("offset").asLong(), request.get("count").asInt());
            case "offset_range" -> offsetRange(partition);
            case "offset_for_time" -> offsetForTime(partition, request.get("timestamp").asLong());
            default -> throw new IllegalArgumentException("unknown operation in " + request);
        };
    }

    private Void createTopic(String name, int partitions) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", bootstrap))) {
            var topic = new NewTopic(name, Optional.of(partitions), Optional.empty());
            return admin.createTopics(List.of(topic)).all().get();
        }
    }

    private Void produce(String topic, JsonNode request) throws Exception {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", bootstrap, "compression.type", request.get("codec").asText());
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        try {
            var sent = new ArrayList<Future<?>>();
            for (var it : request.get("records")) {
                var key = it.get("key").textValue();
                var record = new ProducerRecord<>(topic, key, it.get("value").textValue());
                for (var header : request.get("headers")) {
                    var value = header.get(1).asText().getBytes(UTF_8);
                    record.headers().add(header.get(0).asText(), value);
                }
                sent.add(producer.send(record));
            }
            for (var acknowledgement : sent) {
                acknowledgement.get(PATIENCE.toSeconds(), SECONDS);
            }
            return null;
        } finally {
            producer.close(Duration.ofSeconds(1));
        }
    }

    private KafkaConsumer<String, String> consumer() {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap);
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    private List<Object> consume(TopicPartition partition, long offset, int count) {
        var consumed = new ArrayList<Object>();
        var deadline = Instant.now().plus(PATIENCE);
        try (var consumer = consumer()) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            while (consumed.size() < count && Instant.now().isBefore(deadline)) {
                consumer.poll(Duration.ofSeconds(1)).forEach(it -> consumed.add(convert(it)));
            }
        }
        return consumed.subList(0, Math.min(count, consumed.size()));
    }

    private static List<Object> convert(ConsumerRecord<String, String> it) {
        var headers = Arrays.stream(it.headers().toArray())
            .map(header -> List.of(header.key(), new String(header.value(), UTF_8)))
            .toList();
        return Arrays.asList(it.offset(), it.timestamp(), it.key(), it.value(), headers);
    }

    private List<Long> offsetRange(TopicPartition partition) {
        try (var consumer = consumer()) {
            var start = consumer.beginningOffsets(List.of(partition)).get(partition);
            return List.of(start, consumer.endOffsets(List.of(partition)).get(partition));
        }
    }

    private Long offsetForTime(TopicPartition partition, long timestamp) {
        try (var consumer = consumer()) {
            var found = consumer.offsetsForTimes(Map.of(partition, timestamp)).get(partition);
            return found == null ? null : found.offset();
        }
    }
}
