import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Runs Confluent's Parallel Consumer once for each line of input: TOPIC COUNT FAILING.
 *
 * <p>The group is named like the topic. Records whose value is FAILING fail. After COUNT attempts it
 * closes, which commits, and prints a JSON list of the offsets that it finished.
 */
public class Consume {
  public static void main(String[] arguments) throws Exception {
    var input = new Scanner(System.in);
    while (input.hasNext()) {
      consume(arguments[0], input.next(), input.nextInt(), input.next());
    }
  }

  static void consume(String broker, String topic, int count, String failing) throws Exception {
    Map<String, Object> properties =
        Map.of(
            "bootstrap.servers", broker,
            "group.id", topic,
            "enable.auto.commit", false,
            "auto.offset.reset", "earliest",
            "fetch.max.wait.ms", 50);
    var text = new StringDeserializer();
    var options =
        ParallelConsumerOptions.<String, String>builder()
            .consumer(new KafkaConsumer<>(properties, text, text))
            .ordering(ParallelConsumerOptions.ProcessingOrder.UNORDERED)
            .maxConcurrency(2)
            // Failed records count as buffered, and a full buffer would stop the fetching.
            .messageBufferSize(count + 1000)
            .retryDelayProvider(context -> Duration.ofHours(1))
            .build();
    var finished = new ConcurrentLinkedQueue<Long>();
    var attempts = new CountDownLatch(count);
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(topic));
    processor.poll(
        context -> {
          var record = context.getSingleConsumerRecord();
          attempts.countDown();
          if (record.value().equals(failing)) {
            throw new PCRetriableException("left unfinished");
          }
          finished.add(record.offset());
        });
    attempts.await(90, TimeUnit.SECONDS);
    processor.closeDontDrainFirst();
    System.out.println(finished);
  }
}
