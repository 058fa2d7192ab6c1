import com.eatthepath.pushy.apns.auth.ApnsVerificationKey;
import com.eatthepath.pushy.apns.server.MockApnsServerBuilder;
import com.eatthepath.pushy.apns.server.ValidatingPushNotificationHandlerFactory;
import java.io.File;
import java.security.NoSuchAlgorithmException;
import java.security.Provider;
import java.security.Security;
import java.time.Instant;
import java.util.Map;
import java.util.Set;

/** Runs pushy's validating APNs server. Prints its port, and serves until its input closes. */
public class MockApns {
    public static void main(String[] args) throws Exception {
        File folder = new File(args[0]);
        String teamId = args[1], keyId = args[2], topic = args[3];
        String liveToken = args[4], deadToken = args[5];
        Instant deadSince = Instant.ofEpochSecond(Long.parseLong(args[6]));

        Security.insertProviderAt(new StandardSignatures(), 1);
        var key = ApnsVerificationKey.loadFromPkcs8File(new File(folder, "public.pem"), teamId, keyId);
        var rules = new ValidatingPushNotificationHandlerFactory(
                Map.of(topic, Set.of(liveToken, deadToken)),
                Map.of(deadToken, deadSince),
                Map.of(keyId, key),
                Map.of(key, Set.of(topic)));
        var server = new MockApnsServerBuilder()
                .setServerCredentials(new File(folder, "server.pem"), new File(folder, "server.key"), null)
                .setHandlerFactory(rules)
                .setUseAlpn(true)
                .setMaxConcurrentStreams(50)
                .build();

        System.out.println(server.start(0).get());
        System.in.readAllBytes();
        System.exit(0);
    }

    /**
     * This release of pushy reads a token's signature as DER. A JWT's is the bare r and s (RFC 7518,
     * section 3.4), so its checks are pointed at the JDK's verifier for that form.
     */
    static class StandardSignatures extends Provider {
        StandardSignatures() {
            super("StandardSignatures", "1", "ES256 as JWTs spell it");
            var jdk = Security.getProvider("SunEC").getService("Signature", "SHA256withECDSAinP1363Format");
            putService(new Service(this, "Signature", "SHA256withECDSA", jdk.getClassName(), null, null) {
                @Override
                public Object newInstance(Object parameter) throws NoSuchAlgorithmException {
                    return jdk.newInstance(parameter);
                }
            });
        }
    }
}
