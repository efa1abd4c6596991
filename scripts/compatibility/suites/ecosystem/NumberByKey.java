import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * A Flink job that copies each record "KEY ID", and appends how many records its key has had.
 *
 * <p>The arguments are the broker, the folder for checkpoints, the file that makes the job freeze,
 * and optionally the checkpoint to resume from.
 */
public final class NumberByKey {
    private static final int PARALLELISM = 2;

    public static void main(String[] arguments) throws Exception {
        var settings = settings(Path.of(arguments[1]));
        if (arguments.length > 3) {
            settings.setString("execution.state-recovery.path", arguments[3]);
        }
        var flink = StreamExecutionEnvironment.createLocalEnvironment(PARALLELISM, settings);
        flink.fromSource(source(arguments[0]), WatermarkStrategy.noWatermarks(), "input")
                .keyBy(it -> it.split(" ")[0], Types.STRING)
                .transform("number", Types.STRING, new Numbering(arguments[2]))
                .sinkTo(sink(arguments[0]));
        flink.execute();
    }

    private static Configuration settings(Path checkpoints) {
        return Configuration.fromMap(Map.of(
                "execution.checkpointing.interval", "1s",
                "execution.checkpointing.dir", checkpoints.toUri().toString(),
                "execution.checkpointing.externalized-checkpoint-retention",
                        "RETAIN_ON_CANCELLATION",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1",
                "rest.address", "127.0.0.1",
                "rest.bind-address", "127.0.0.1"));
    }

    private static KafkaSource<String> source(String bootstrap) {
        return KafkaSource.<String>builder()
                .setBootstrapServers(bootstrap)
                .setTopics("input")
                .setGroupId("numbering")
                // Not the group's offsets, so only a checkpoint can keep records from repeating.
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setValueOnlyDeserializer(new SimpleStringSchema())
                .build();
    }

    private static KafkaSink<String> sink(String bootstrap) {
        return KafkaSink.<String>builder()
                .setBootstrapServers(bootstrap)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix("numbering")
                // Flink asks for an hour, which exceeds the default transaction.max.timeout.ms.
                .setProperty("transaction.timeout.ms", "900000")
                .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
                        .setTopic("output")
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .build();
    }

    /**
     * Once the freeze file exists, stops its task after a checkpoint, whose id it prints.
     *
     * <p>The sink runs in the same task, so it never commits that checkpoint's transaction. A kill
     * at a random time would seldom fall between the two.
     */
    private static final class Numbering extends AbstractStreamOperator<String>
            implements OneInputStreamOperator<String, String> {
        private static final long serialVersionUID = 1;

        private final String freezeFile;
        private transient ValueState<Long> count;
        private transient boolean wroteSinceCheckpoint;

        Numbering(String freezeFile) {
            this.freezeFile = freezeFile;
        }

        @Override
        public void open() {
            count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
        }

        @Override
        public void processElement(StreamRecord<String> record) throws Exception {
            count.update(count.value() == null ? 1 : count.value() + 1);
            output.collect(record.replace(record.getValue() + " " + count.value()));
            wroteSinceCheckpoint = true;
        }

        @Override
        public void snapshotState(StateSnapshotContext checkpoint) throws Exception {
            super.snapshotState(checkpoint);
            if (wroteSinceCheckpoint && Files.exists(Path.of(freezeFile))) {
                System.out.println("frozen after " + checkpoint.getCheckpointId());
                // This is queued ahead of the notice that the checkpoint is complete.
                getContainingTask()
                        .getMailboxExecutorFactory()
                        .createExecutor(0)
                        .execute(() -> Thread.sleep(Long.MAX_VALUE), "freeze");
            }
            wroteSinceCheckpoint = false;
        }
    }
}
