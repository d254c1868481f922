import java.io.*;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/**
 * Writes numbered records to one topic after another, with Kafka's client on its default settings.
 * It answers each line of stdin with a line of JSON:
 *
 *   open BROKERS TOPIC PARTITIONS STYLE RECORD_BYTES PRODUCERS READERS   null, once all are connected
 *   run SECONDS RECORDS_MAX   the nanoseconds taken, and the records acknowledged in them
 *   close                     the records acknowledged since `open`, and how many were read back
 */
public class Loads {
    static final long TIMEOUT_NS = 120_000_000_000L;
    static final Duration POLL = Duration.ofMillis(100);
    static final ExecutorService threads = Executors.newCachedThreadPool();

    enum Style { UNKEYED, KEYED, FLUSH_EACH, FLUSH_ROUND }

    public static void main(String[] arguments) throws Exception {
        // A failure on any thread ends the program, so that the caller never waits for an answer.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        var lines = new BufferedReader(new InputStreamReader(System.in));
        Load load = null;
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("open")) {
                load = new Load(words);
            }
            System.out.println(switch (words[0]) {
                case "run" -> load.run(Double.parseDouble(words[1]), Long.parseLong(words[2]));
                case "close" -> load.close();
                default -> "null";
            });
        }
        System.exit(0);
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    static class Load {
        final Map<String, Object> settings;
        final List<TopicPartition> partitions;
        final Style style;
        final byte[] filler;
        final List<Writer> writers = new ArrayList<>();
        final List<Reader> readers = new ArrayList<>();
        final List<Future<?>> tailing = new ArrayList<>();
        final AtomicLong sent = new AtomicLong();
        final LongAdder acknowledged = new LongAdder();
        volatile boolean isClosed;

        Load(String[] words) throws Exception {
            settings = Map.of("bootstrap.servers", words[1]);
            partitions = IntStream.range(0, Integer.parseInt(words[3]))
                .mapToObj(index -> new TopicPartition(words[2], index)).toList();
            style = Style.valueOf(words[4]);
            filler = new byte[Integer.parseInt(words[5])];
            new Random(0).nextBytes(filler);
            for (int number = 0; number < Integer.parseInt(words[6]); number++) {
                writers.add(new Writer(number % partitions.size()));
            }
            // Connecting, getting a producer id and each partition's first write are not timed.
            onEachWriter(Writer::flushRound);
            for (int number = 0; number < Integer.parseInt(words[7]); number++) {
                var reader = new Reader();
                readers.add(reader);
                tailing.add(threads.submit(reader::tail));
            }
            awaitReaders();
        }

        List<Long> run(double seconds, long recordsMax) throws Exception {
            long before = acknowledged.sum(), began = System.nanoTime();
            onEachWriter(writer -> writer.write(began + (long) (seconds * 1e9), before + recordsMax));
            awaitReaders();
            return List.of(System.nanoTime() - began, acknowledged.sum() - before);
        }

        List<Long> close() throws Exception {
            isClosed = true;
            for (var each : tailing) {
                each.get();
            }
            onEachWriter(writer -> writer.producer.close());
            return List.of(acknowledged.sum(), new Reader().readToEnd());
        }

        void onEachWriter(java.util.function.Consumer<Writer> work) throws Exception {
            for (var each : writers.stream().map(writer -> threads.submit(() -> work.accept(writer))).toList()) {
                each.get();
            }
        }

        void awaitReaders() throws Exception {
            long deadline = System.nanoTime() + TIMEOUT_NS;
            while (readers.stream().anyMatch(reader -> reader.count < acknowledged.sum())) {
                if (System.nanoTime() > deadline) {
                    throw new TimeoutException("a tailing reader did not get every record");
                }
                Thread.sleep(1);
            }
        }

        class Writer {
            final KafkaProducer<byte[], byte[]> producer =
                new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            // `send` copies a value into its batch, so one array serves for all records.
            final ByteBuffer value = ByteBuffer.wrap(filler.clone());
            final Callback count = (metadata, error) -> {
                if (error != null) {
                    fail(error);
                }
                acknowledged.increment();
            };
            final int ownPartition;

            Writer(int ownPartition) {
                this.ownPartition = ownPartition;
            }

            void write(long deadline, long sentMax) {
                do {
                    switch (style) {
                        case UNKEYED, KEYED -> send(null);
                        case FLUSH_EACH -> {
                            send(ownPartition);
                            producer.flush();
                        }
                        case FLUSH_ROUND -> flushRound();
                    }
                } while (System.nanoTime() < deadline && sent.get() < sentMax);
                producer.flush();
            }

            void flushRound() {
                partitions.forEach(each -> send(each.partition()));
                producer.flush();
            }

            void send(Integer partition) {
                byte[] numbered = value.putLong(0, sent.getAndIncrement()).array();
                byte[] key = style == Style.KEYED ? Arrays.copyOf(numbered, Long.BYTES) : null;
                producer.send(new ProducerRecord<>(partitions.get(0).topic(), partition, key, numbered), count);
            }
        }

        /** Reads from the beginning, and counts the records. Each must be intact and new. */
        class Reader {
            final KafkaConsumer<byte[], byte[]> consumer =
                new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            final BitSet seen = new BitSet();
            volatile long count;

            Reader() {
                consumer.assign(partitions);
                consumer.seekToBeginning(partitions);
            }

            void tail() {
                try (consumer) {
                    while (!isClosed) {
                        poll();
                    }
                } catch (RuntimeException error) {
                    fail(error);
                }
            }

            long readToEnd() {
                try (consumer) {
                    var ends = consumer.endOffsets(partitions);
                    long deadline = System.nanoTime() + TIMEOUT_NS;
                    while (System.nanoTime() < deadline && partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                        poll();
                    }
                    return count;
                }
            }

            void poll() {
                var records = consumer.poll(POLL);
                for (var record : records) {
                    byte[] value = record.value();
                    long number = ByteBuffer.wrap(value).getLong();
                    if (number < 0 || number >= sent.get()
                        || !Arrays.equals(value, Long.BYTES, value.length, filler, Long.BYTES, filler.length)) {
                        throw new IllegalStateException("a record came back that differs from every record written");
                    }
                    if (seen.get((int) number)) {
                        throw new IllegalStateException("record number " + number + " came back twice");
                    }
                    seen.set((int) number);
                }
                count += records.count();
            }
        }
    }
}
