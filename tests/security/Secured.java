import java.time.Duration;
import java.util.*;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** Arguments: brokers, the CA's file, a new topic. Each role's password is in its variable. */
public class Secured {
    static String[] given;

    static Map<String, Object> as(String user, String mechanism, String password) {
        String module = mechanism.equals("PLAIN") ? "plain.Plain" : "scram.Scram";
        return new HashMap<>(Map.of(
            "bootstrap.servers", given[0],
            "security.protocol", "SASL_SSL",
            "ssl.truststore.type", "PEM",
            "ssl.truststore.location", given[1],
            "sasl.mechanism", mechanism,
            "sasl.jaas.config", "org.apache.kafka.common.security." + module + "LoginModule required"
                + " username=\"" + user + "\" password=\"" + password + "\";"));
    }

    static Map<String, Object> as(String user, String mechanism) {
        byte[] password = Base64.getDecoder().decode(System.getenv("PASSWORD_" + user));
        return as(user, mechanism, new String(password, java.nio.charset.StandardCharsets.UTF_8));
    }

    static String create(Map<String, Object> settings) throws Exception {
        try (Admin admin = Admin.create(settings)) {
            admin.createTopics(List.of(new NewTopic(given[2], 1, (short) 3))).all().get();
            return "done";
        } catch (ExecutionException refusal) {
            return refusal.getCause().getClass().getSimpleName();
        }
    }

    static String write(Map<String, Object> settings) throws Exception {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            return "offset " + producer.send(new ProducerRecord<>(given[2], "hello")).get().offset();
        } catch (ExecutionException refusal) {
            return refusal.getCause().getClass().getSimpleName();
        }
    }

    static String read(Map<String, Object> settings) {
        settings.putAll(Map.of("group.id", given[2], "auto.offset.reset", "earliest"));
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(given[2]));
            String value = consumer.poll(Duration.ofSeconds(100)).iterator().next().value();
            consumer.commitSync();
            return value;
        }
    }

    public static void main(String[] arguments) throws Exception {
        given = arguments;
        System.out.println("a wrong password: " + create(as("admin", "SCRAM-SHA-256", "wrong")));
        System.out.println("a writer creates: " + create(as("write", "PLAIN")));
        System.out.println("an admin creates: " + create(as("admin", "PLAIN")));
        var withoutId = as("read", "SCRAM-SHA-256");
        withoutId.put("enable.idempotence", false);
        System.out.println("a reader writes: " + write(withoutId));
        System.out.println("a writer writes: " + write(as("write", "SCRAM-SHA-256")));
        System.out.println("a reader reads: " + read(as("read", "SCRAM-SHA-512")));
    }
}
