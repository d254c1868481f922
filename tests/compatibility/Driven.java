import java.io.*;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** Makes the call that each line of stdin names, and prints "OK" and its result, or the error. */
public class Driven {
    static final Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
    static final Map<String, KafkaConsumer<String, String>> consumers = new HashMap<>();

    public static void main(String[] arguments) throws IOException {
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split(" ");
            try {
                System.out.println("OK " + call(words[0], words[1], Arrays.copyOfRange(words, 2, words.length)));
            } catch (Exception error) {
                System.out.println(error + ", caused by " + error.getCause());
            }
        }
    }

    static Object call(String verb, String handle, String[] words) throws Exception {
        var producer = producers.get(handle);
        var consumer = consumers.get(handle);
        switch (verb) {
            case "producer" -> {
                producers.put(handle, new KafkaProducer<>(settings(words), new StringSerializer(), new StringSerializer()));
                producers.get(handle).initTransactions();
            }
            case "consumer" -> consumers.put(
                handle, new KafkaConsumer<>(settings(words), new StringDeserializer(), new StringDeserializer()));
            case "subscribe" -> consumer.subscribe(List.of(words));
            case "begin" -> producer.beginTransaction();
            case "send" -> producer.send(new ProducerRecord<>(words[0], 0, words[1], words[2])).get();
            case "offset" -> producer.sendOffsetsToTransaction(
                Map.of(new TopicPartition(words[1], 0), new OffsetAndMetadata(Long.parseLong(words[2]))),
                consumers.get(words[0]).groupMetadata());
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "poll" -> {
                var values = new StringJoiner(" ");
                consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
                return values;
            }
            case "position" -> {
                return consumer.assignment().stream().mapToLong(consumer::position).sum();
            }
            default -> throw new IllegalArgumentException(verb);
        }
        return "";
    }

    static Properties settings(String[] pairs) throws IOException {
        var settings = new Properties();
        settings.load(new StringReader(String.join("\n", pairs)));
        return settings;
    }
}
