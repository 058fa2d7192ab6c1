// Only compiled: each marked line must be an error, and every other line must not.
import createClient from "openapi-fetch";
import type { components, paths } from "./pabal.js";

const pabal = createClient<paths>();

pabal.GET("/v1/messages", { params: { query: { limit: 10, status: "failed" } } });
pabal.GET("/v1/templates", { params: { query: { archived: true } } });
pabal.PATCH("/v1/users/{user}", {
  params: { path: { user: "kim" } },
  body: { phone: null, carrier: null, attributes: { age: 31, city: null } },
});
// @ts-expect-error
pabal.GET("/v1/messages", { params: { query: { limit: "10" } } });
// @ts-expect-error
pabal.GET("/v1/messages", { params: { query: { status: "lost" } } });

type Message = components["schemas"]["MessageRequest"];
export const push: Message = { channel: "push", to: [], fcm: { android: { priority: "high" } } };
// @ts-expect-error
export const fax: Message = { channel: "fax", to: [] };
// @ts-expect-error
export const toNobody: Message = { channel: "sms" };
