import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The same program as group_member.py. */
public class GroupMember {
    public static void main(String[] args) {
        var config = new HashMap<String, Object>();
        for (var pair : Arrays.copyOfRange(args, 1, args.length)) {
            config.put(pair.split("=")[0], pair.split("=")[1]);
        }
        var isStopped = new AtomicBoolean();
        new Thread(() -> isStopped.set(!new Scanner(System.in).hasNext())).start();
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(config, text, text)) {
            var listener = new ConsumerRebalanceListener() {
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    partitions.forEach(each -> System.out.println("assigned " + each.partition()));
                }

                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    partitions.forEach(each -> System.out.println("revoked " + each.partition()));
                }
            };
            if (args[0].startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(args[0]), listener);
            } else {
                consumer.subscribe(List.of(args[0]), listener);
            }
            while (!isStopped.get()) {
                var records = consumer.poll(Duration.ofMillis(100));
                records.forEach(record -> System.out.println("got " + record.value()));
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }
}
