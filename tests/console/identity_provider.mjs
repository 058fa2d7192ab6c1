// An OpenID Connect provider that shares no code with Pabal, with a login page that takes any name.
// An account named "kim+ops+help" is kim@example.com, in the groups ops and help.

import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";

const [library, issuer, client] = process.argv.slice(2);
const { default: Provider } = await import(library);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const LOGIN_PAGE = `<!doctype html><link rel="icon" href="data:,">
<form><label>Account <input name="account"></label>
<button>Continue</button><button name="deny" value="yes">Deny</button></form>`;

const provider = new Provider(issuer, {
  clients: [JSON.parse(client)],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for-tests"] },
  pkce: { required: () => true },
  claims: { email: ["email"], profile: ["groups"] },
  // Its own pages would load fonts from the internet.
  features: { devInteractions: { enabled: false } },
  renderError(context, error) {
    context.body = error;
  },
  findAccount(_, accountId) {
    const [name, ...groups] = accountId.split("+");
    return { accountId, claims: () => ({ sub: accountId, email: `${name}@example.com`, groups }) };
  },
});

async function logIn(request, response, answers) {
  const accountId = answers.get("account");
  if (answers.has("deny"))
    return provider.interactionFinished(request, response, { error: "access_denied" });
  if (!accountId) return response.setHeader("Content-Type", "text/html").end(LOGIN_PAGE);
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const serveProtocol = provider.callback();
createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  if (pathname.startsWith("/interaction/")) logIn(request, response, searchParams);
  else serveProtocol(request, response);
}).listen(new URL(issuer).port, "127.0.0.1");
