"""Chooses the provider for a delivery, within rate limits, and fails over from a faulty one.

Each send topic has a `Route`. A `PushRoute` has one provider, since a device token belongs to one.
A `ChannelRoute` shares a channel among its providers by weight. The send stage asks the route for a
`ProviderSlot`, makes one call in it, and reports the answer back.

Four things move traffic away from a provider:

- An operator's weights (`routing_table`), which every process follows within seconds.
- The circuit breaker (`breaker`), which reacts to failed calls, per lane and process.
- The receipt breaker (`receipt_breaker`), which reacts to failed or missing receipts, per carrier
  and across processes. It catches a provider that accepts messages and then loses them.
- The provider's own requests to slow down (`throttling`).

A provider with a fault of its own often blames each recipient, so refusals are compared with its
other answers before they are believed (`refusals`, `dead_token_guard`). Rate limits are shared by
all processes: `quota` counts messages, and `call_budget` counts API calls.

These invariants hold throughout:

- A provider of weight 0 gets nothing, not even a probe.
- Bad receipts move traffic to other providers, but never stop a channel.
- A recipient's opt-out or block is believed at once, and no other provider is tried.
- Every lane has its own slots, so a bulk backlog cannot take those of `realtime`.
- A delivery that waits for a slot keeps its worker, which leaves the backlog in the log.
"""
