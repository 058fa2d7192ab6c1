import com.eatthepath.pushy.apns.ApnsClient;
import com.eatthepath.pushy.apns.ApnsClientBuilder;
import com.eatthepath.pushy.apns.DeliveryPriority;
import com.eatthepath.pushy.apns.PushType;
import com.eatthepath.pushy.apns.auth.ApnsSigningKey;
import com.eatthepath.pushy.apns.util.SimpleApnsPushNotification;
import java.io.File;
import java.net.URI;
import java.time.Instant;
import java.util.HexFormat;
import java.util.Random;
import java.util.concurrent.Semaphore;

/** Sends one payload to many tokens with pushy. It has no queue, retries or history. */
public class PushySender {
    public static void main(String[] args) throws Exception {
        URI url = URI.create(args[0]);
        String caFile = args[1], keyFile = args[2], teamId = args[3], keyId = args[4];
        String topic = args[5], payload = args[6];
        int count = Integer.parseInt(args[7]), inFlight = Integer.parseInt(args[8]);

        ApnsClient client = new ApnsClientBuilder()
                .setApnsServer(url.getHost(), url.getPort())
                .setTrustedServerCertificateChain(new File(caFile))
                .setSigningKey(ApnsSigningKey.loadFromPkcs8File(new File(keyFile), teamId, keyId))
                .setConcurrentConnections(inFlight / 100) // The vendor allows 100 streams on each.
                .build();
        Semaphore slots = new Semaphore(inFlight);
        Instant expiry = Instant.now().plusSeconds(3600);
        Random random = new Random(0);
        byte[] token = new byte[32];
        for (int n = 0; n < count; n++) {
            // Waking this thread for each single answer would be counted against pushy.
            if (n % 100 == 0) slots.acquire(Math.min(100, count - n));
            random.nextBytes(token);
            var push = new SimpleApnsPushNotification(
                    HexFormat.of().formatHex(token), topic, payload, expiry,
                    DeliveryPriority.IMMEDIATE, PushType.ALERT);
            client.sendNotification(push).whenComplete((answer, error) -> {
                if (error != null || !answer.isAccepted()) {
                    System.err.println(error != null ? error : answer);
                    System.exit(1);
                }
                slots.release();
            });
        }
        slots.acquire(inFlight);
        client.close().get();
    }
}
