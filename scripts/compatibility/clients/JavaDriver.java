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
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.internals.AppInfoParser;

/** Runs the Java client for scripts/compat. driver.py describes what it reads and writes. */
public class JavaDriver {
    private static final Duration PATIENCE = Duration.ofSeconds(30);

    /** The settings that every client gets. */
    private Map<String, Object> connection;

    /** The open share consumers, by the names that the requests give them. */
    private final Map<String, KafkaShareConsumer<String, String>> members = new HashMap<>();

    JavaDriver(String bootstrap) {
        connection = Map.of("bootstrap.servers", bootstrap);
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
            case "connect_with" -> connectWith(request.get("settings"));
            case "produce" -> produce(topic, request);
            case "consume" -> consume(partition, request);
            case "offset_range" -> offsetRange(partition);
            case "offset_for_time" -> offsetForTime(partition, request.get("timestamp").asLong());
            case "consume_in_group" -> consumeInGroup(topic, request);
            case "share_join" -> joinShareGroup(topic, request);
            case "share_poll" -> pollShare(member(request));
            case "share_acknowledge" -> acknowledge(member(request), partition, request);
            case "share_commit" -> commitShare(member(request));
            case "share_close" -> {
                members.remove(request.get("member").asText()).close();
                yield null;
            }
            default -> {
                try (var admin = Admin.create(connection)) {
                    yield administer(admin, partition, request);
                }
            }
        };
    }

    private Void connectWith(JsonNode settings) {
        connection = new HashMap<>();
        settings.properties().forEach(it -> connection.put(it.getKey(), it.getValue().asText()));
        // The client reads a token only from a place that this property lists.
        System.setProperty(
            "org.apache.kafka.sasl.oauthbearer.allowed.urls",
            settings.path("sasl.oauthbearer.token.endpoint.url").asText());
        return null;
    }

    private static Object administer(Admin admin, TopicPartition partition, JsonNode request)
            throws Exception {
        var topic = partition.topic();
        var group = request.path("group").asText();
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var found = new HashMap<String, Object>();
        return switch (request.get("operation").asText()) {
            case "create_topic" -> {
                var count = Optional.of(request.get("partitions").asInt());
                var created = new NewTopic(topic, count, Optional.empty());
                yield admin.createTopics(List.of(created)).all().get();
            }
            case "partition_counts" -> {
                admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get()
                    .forEach((name, it) -> found.put(name, it.partitions().size()));
                yield found;
            }
            case "add_partitions" -> {
                var total = NewPartitions.increaseTo(request.get("total").asInt());
                yield admin.createPartitions(Map.of(topic, total)).all().get();
            }
            case "set_setting" -> {
                var entry = new ConfigEntry(request.get("key").asText(), request.get("value").asText());
                var change = new AlterConfigOp(entry, AlterConfigOp.OpType.SET);
                yield admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
            }
            case "settings" -> {
                admin.describeConfigs(List.of(resource)).all().get().get(resource).entries()
                    .forEach(it -> found.put(it.name(), it.value()));
                yield found;
            }
            case "delete_records" -> {
                var before = RecordsToDelete.beforeOffset(request.get("offset").asLong());
                yield admin.deleteRecords(Map.of(partition, before)).all().get();
            }
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "tier_offsets" -> {
                var specs = Map.of(
                    "earliest", OffsetSpec.earliest(),
                    "earliest-local", OffsetSpec.earliestLocal(),
                    "latest-tiered", OffsetSpec.latestTiered());
                for (var it : specs.entrySet()) {
                    var offsets = admin.listOffsets(Map.of(partition, it.getValue()));
                    found.put(it.getKey(), offsets.partitionResult(partition).get().offset());
                }
                yield found;
            }
            case "groups" -> admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
            case "group_state" ->
                admin.describeConsumerGroups(List.of(group)).all().get().get(group).groupState();
            case "committed" ->
                admin.listConsumerGroupOffsets(group).all().get().get(group).get(partition).offset();
            case "delete_group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
            default -> throw new IllegalArgumentException("unknown operation in " + request);
        };
    }

    private List<String> consumeInGroup(String topic, JsonNode request) {
        var settings = new HashMap<>(connection);
        settings.put("group.id", request.get("group").asText());
        settings.put("auto.offset.reset", "earliest");
        switch (request.get("protocol").asText()) {
            case "cooperative" ->
                settings.put("partition.assignment.strategy", List.of(CooperativeStickyAssignor.class));
            case "consumer" -> settings.put("group.protocol", "consumer");
            default -> { }
        }
        var values = new ArrayList<String>();
        var deadline = Instant.now().plus(PATIENCE);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(topic));
            while (values.size() < request.get("count").asInt() && Instant.now().isBefore(deadline)) {
                consumer.poll(Duration.ofSeconds(1)).forEach(it -> values.add(it.value()));
            }
            try {
                consumer.commitSync();
            } catch (CommitFailedException stale) {
                // A heartbeat that raises the member's epoch can overtake the commit.
                consumer.poll(Duration.ofSeconds(1)).forEach(it -> values.add(it.value()));
                consumer.commitSync();
            }
        }
        return values;
    }

    private KafkaShareConsumer<String, String> member(JsonNode request) {
        return members.get(request.get("member").asText());
    }

    private Void joinShareGroup(String topic, JsonNode request) {
        var settings = new HashMap<>(connection);
        request.get("settings").properties()
            .forEach(it -> settings.put(it.getKey(), it.getValue().asText()));
        var text = new StringDeserializer();
        var member = new KafkaShareConsumer<>(settings, text, text);
        members.put(request.get("member").asText(), member);
        member.subscribe(List.of(topic));
        return null;
    }

    private static List<Object> pollShare(KafkaShareConsumer<String, String> member) {
        var polled = new ArrayList<Object>();
        for (var it : member.poll(Duration.ofMillis(50))) {
            var count = it.deliveryCount().orElseThrow();
            polled.add(List.of(it.partition(), it.offset(), it.value(), count));
        }
        return polled;
    }

    private static Void acknowledge(
            KafkaShareConsumer<String, String> member, TopicPartition partition, JsonNode request) {
        var offset = request.get("offset").asLong();
        var record = new ConsumerRecord<>(partition.topic(), partition.partition(), offset, "", "");
        member.acknowledge(record, AcknowledgeType.valueOf(request.get("outcome").asText()));
        return null;
    }

    private static List<String> commitShare(KafkaShareConsumer<String, String> member) {
        var errors = member.commitSync(PATIENCE).values().stream().flatMap(Optional::stream);
        return errors.map(it -> Errors.forException(it).name()).toList();
    }

    private Void produce(String topic, JsonNode request) throws Exception {
        var settings = new HashMap<>(connection);
        settings.put("compression.type", request.get("codec").asText());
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
        return new KafkaConsumer<>(connection, new StringDeserializer(), new StringDeserializer());
    }

    private List<Object> consume(TopicPartition partition, JsonNode request) {
        var settings = new HashMap<>(connection);
        if (request.get("committed").asBoolean()) {
            settings.put("isolation.level", "read_committed");
        }
        var count = request.get("count").asInt();
        var consumed = new ArrayList<Object>();
        var deadline = Instant.now().plus(PATIENCE);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, request.get("offset").asLong());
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
