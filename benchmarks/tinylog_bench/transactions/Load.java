import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/**
 * Runs transactions back to back, with Kafka's client on its default settings.
 * Its arguments are the brokers, the topic, its number of partitions, and the most producers to use.
 * It answers each line of stdin with a line of JSON:
 *
 *   run PRODUCERS WITH_OFFSETS SECONDS   the time taken, and each transaction's two latencies
 *   count                                how many records a read_committed consumer gets
 */
public class Load {
    static final byte[] VALUE = new byte[100];
    static String brokers;
    static final List<TopicPartition> partitions = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        brokers = arguments[0];
        for (int index = 0; index < Integer.parseInt(arguments[2]); index++) {
            partitions.add(new TopicPartition(arguments[1], index));
        }
        var workers = new ArrayList<Worker>();
        for (int number = 0; number < Integer.parseInt(arguments[3]); number++) {
            workers.add(new Worker("bench-" + number));
        }
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split(" ");
            System.out.println(words[0].equals("count") ? count() : run(
                workers.subList(0, Integer.parseInt(words[1])), Boolean.parseBoolean(words[2]), Double.parseDouble(words[3])));
        }
    }

    static String run(List<Worker> workers, boolean withOffsets, double seconds) throws Exception {
        var threads = Executors.newFixedThreadPool(workers.size());
        long began = System.nanoTime(), deadline = began + (long) (seconds * 1e9);
        var running = workers.stream().map(each -> threads.submit(() -> each.run(withOffsets, deadline))).toList();
        threads.shutdown();
        var latencies = new ArrayList<List<Long>>();
        for (var each : running) {
            latencies.addAll(each.get());
        }
        return "[" + (System.nanoTime() - began) + ", " + latencies + "]";
    }

    static String count() {
        try (var consumer = consumer(Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed"));
             var uncommitted = consumer(Map.of("bootstrap.servers", brokers))) {
            var ends = uncommitted.endOffsets(partitions);
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            long records = 0, deadline = System.nanoTime() + 60_000_000_000L;
            while (System.nanoTime() < deadline && partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                records += consumer.poll(Duration.ofMillis(100)).count();
            }
            return String.valueOf(records);
        }
    }

    static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> settings) {
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static class Worker {
        final KafkaProducer<byte[], byte[]> producer;
        final ConsumerGroupMetadata group;
        long offset;

        Worker(String name) {
            Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "transactional.id", name);
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            producer.initTransactions();
            try (var consumer = consumer(Map.of("bootstrap.servers", brokers, "group.id", name))) {
                group = consumer.groupMetadata();
            }
        }

        /** Returns the nanoseconds that each commit took, and those of its whole transaction. */
        List<List<Long>> run(boolean withOffsets, long deadline) {
            var latencies = new ArrayList<List<Long>>();
            do {
                long began = System.nanoTime();
                producer.beginTransaction();
                for (var each : partitions) {
                    producer.send(new ProducerRecord<>(each.topic(), each.partition(), null, VALUE));
                }
                if (withOffsets) {
                    producer.sendOffsetsToTransaction(Map.of(partitions.get(0), new OffsetAndMetadata(++offset)), group);
                }
                long committing = System.nanoTime();
                producer.commitTransaction();
                long ended = System.nanoTime();
                latencies.add(List.of(ended - committing, ended - began));
            } while (System.nanoTime() < deadline);
            return latencies;
        }
    }
}
