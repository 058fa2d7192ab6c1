import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/**
 * Lets a broker take MSK's tokens, which are presigned URLs, beside unsigned JWTs.
 * The access key's id is the principal. The signature is not verified.
 */
public class MskTokens extends OAuthBearerUnsecuredValidatorCallbackHandler {
    private static final Pattern PRESIGNED = Pattern.compile(
        "https://kafka\\.ap-northeast-2\\..*Action=kafka-cluster:Connect"
            + ".*X-Amz-Credential=(\\w+)/\\d{8}/ap-northeast-2/kafka-cluster/.*X-Amz-Signature=.*");

    private record Token(
        String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback asked)
                || asked.tokenValue().contains(".")) {
            super.handle(callbacks);
            return;
        }
        String url = new String(Base64.getUrlDecoder().decode(asked.tokenValue()));
        Matcher parts = PRESIGNED.matcher(URLDecoder.decode(url, StandardCharsets.UTF_8));
        long now = System.currentTimeMillis();
        if (parts.matches()) {
            asked.token(new Token(asked.tokenValue(), Set.of(), now + 900_000, parts.group(1), now));
        } else {
            asked.error("invalid_token", null, null);
        }
    }
}
