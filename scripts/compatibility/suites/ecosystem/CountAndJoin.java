import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * Counts each product's orders by the minute, and joins each order with its payment.
 *
 * <p>The arguments are the broker, the folder for state and the group's protocol. For each
 * partition of a store that it restores, it prints the store's name and the number of records.
 */
public final class CountAndJoin {
    private static final Duration MINUTE = Duration.ofMinutes(1);
    // Longer than any run, so that no record is late and the result has one right value.
    private static final Duration GRACE = Duration.ofHours(2);

    public static void main(String[] arguments) {
        var streams = new KafkaStreams(topology(), settings(arguments));
        streams.setGlobalStateRestoreListener(new Restorations());
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static Topology topology() {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        orders.groupBy((id, product) -> product)
                .windowedBy(TimeWindows.ofSizeAndGrace(MINUTE, GRACE))
                .count(Materialized.as("counts"))
                .toStream()
                .map((it, count) -> KeyValue.pair(it.key() + " " + it.window().start(), "" + count))
                .to("counts");
        orders.join(
                        payments,
                        (product, amount) -> product + " " + amount,
                        JoinWindows.ofTimeDifferenceAndGrace(MINUTE, GRACE),
                        StreamJoined.<String, String, String>as("paid"))
                .to("paid");
        return builder.build();
    }

    private static Properties settings(String[] arguments) {
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", "shop");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("state.dir", arguments[1]);
        settings.put("group.protocol", arguments[2]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Without a cache every step of a count is written, and so can be checked.
        settings.put("statestore.cache.max.bytes", 0);
        // The group gives up on a killed instance sooner than by default.
        if (arguments[2].equals("classic")) {
            settings.put("session.timeout.ms", 6000);
            settings.put("heartbeat.interval.ms", 1000);
        }
        return settings;
    }

    private static final class Restorations implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition changelog, String store, long from, long to) {}

        @Override
        public void onBatchRestored(TopicPartition changelog, String store, long at, long count) {}

        @Override
        public void onRestoreEnd(TopicPartition changelog, String store, long count) {
            System.out.println(store + " " + count);
        }
    }
}
