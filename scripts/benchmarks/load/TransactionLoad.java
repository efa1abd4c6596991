import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Commits small transactions with Kafka's own producer, as fast as they are answered.
 *
 * <p>One JVM serves every run, so that it stays warm. It answers each line with a line:
 *
 * <pre>
 * run ADDRESS TOPIC PRODUCERS PARTITIONS SECONDS   commits a second, and their p50 and p99 in ms
 * sync ADDRESS TOPIC                               "done", once every topic has flush.messages=1
 * </pre>
 */
public final class TransactionLoad {
    private static final int RECORDS = 4;
    private static final byte[] VALUE = new byte[100];
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    private final String address;
    private final List<TopicPartition> partitions;

    private TransactionLoad(String address, String topic, int count) {
        this.address = address;
        this.partitions =
                IntStream.range(0, count).mapToObj(it -> new TopicPartition(topic, it)).toList();
    }

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("sync")) {
                syncEveryTopic(words[1], words[2]);
                System.out.println("done");
            } else {
                var load = new TransactionLoad(words[1], words[2], Integer.parseInt(words[4]));
                int producers = Integer.parseInt(words[3]);
                System.out.println(load.run(producers, Double.parseDouble(words[5])));
            }
        }
    }

    /** A topic's own flush.messages would leave out the coordinator's log. */
    private static void syncEveryTopic(String address, String topic) throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", address))) {
            var brokers = new ConfigResource(ConfigResource.Type.BROKER, "");
            var entry = new ConfigEntry("log.flush.interval.messages", "1");
            var change = new AlterConfigOp(entry, AlterConfigOp.OpType.SET);
            admin.incrementalAlterConfigs(Map.of(brokers, List.of(change))).all().get();
            long deadline = System.nanoTime() + PATIENCE.toNanos();
            while (!syncs(admin, topic) || !syncs(admin, "__transaction_state")) {
                if (System.nanoTime() > deadline) {
                    throw new IllegalStateException("flush.messages=1 has not reached the topics");
                }
                Thread.sleep(20);
            }
        }
    }

    private static boolean syncs(Admin admin, String topic) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var settings = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        return settings.get("flush.messages").value().equals("1");
    }

    private String run(int count, double seconds) throws Exception {
        var producers = IntStream.range(0, count).mapToObj(this::producer).toList();
        ExecutorService threads = Executors.newFixedThreadPool(count);
        try (var reader = reader()) {
            reader.assign(partitions);
            reader.endOffsets(partitions).forEach(reader::seek);
            // The first transaction finds the coordinator and opens the connections.
            for (var producer : producers) {
                producer.initTransactions();
                transact(producer);
            }

            long start = System.nanoTime();
            long end = start + (long) (seconds * 1e9);
            List<Callable<List<Long>>> loops = new ArrayList<>();
            producers.forEach(it -> loops.add(() -> transactUntil(it, end)));
            List<Long> nanos = new ArrayList<>();
            for (Future<List<Long>> loop : threads.invokeAll(loops)) {
                nanos.addAll(loop.get());
            }
            double rate = nanos.size() * 1e9 / (System.nanoTime() - start);

            readBack(reader, (long) RECORDS * (nanos.size() + count));
            nanos.sort(null);
            return rate + " " + millis(nanos, 0.5) + " " + millis(nanos, 0.99);
        } finally {
            threads.shutdownNow();
            producers.forEach(it -> it.close(PATIENCE));
        }
    }

    private KafkaProducer<byte[], byte[]> producer(int index) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "transactional.id", "load-" + index);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> reader() {
        Map<String, Object> settings =
                Map.of(
                        "bootstrap.servers", address,
                        "isolation.level", "read_committed",
                        "fetch.max.wait.ms", 10);
        var bytes = new ByteArrayDeserializer();
        return new KafkaConsumer<>(settings, bytes, bytes);
    }

    private List<Long> transactUntil(KafkaProducer<byte[], byte[]> producer, long end) {
        List<Long> nanos = new ArrayList<>();
        for (long began; (began = System.nanoTime()) < end; ) {
            transact(producer);
            nanos.add(System.nanoTime() - began);
        }
        return nanos;
    }

    private void transact(KafkaProducer<byte[], byte[]> producer) {
        producer.beginTransaction();
        for (int record = 0; record < RECORDS; record++) {
            TopicPartition target = partitions.get(record % partitions.size());
            producer.send(new ProducerRecord<>(target.topic(), target.partition(), null, VALUE));
        }
        producer.commitTransaction();
    }

    private static void readBack(KafkaConsumer<byte[], byte[]> reader, long committed) {
        long read = 0;
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (read < committed && System.nanoTime() < deadline) {
            read += reader.poll(Duration.ofMillis(100)).count();
        }
        if (read != committed) {
            throw new IllegalStateException("read " + read + " records of " + committed);
        }
    }

    private static double millis(List<Long> sortedNanos, double quantile) {
        return sortedNanos.get((int) (sortedNanos.size() * quantile)) / 1e6;
    }
}
