"""Built-in alerting, which needs no monitoring system and survives an outage of any back end.

1. Every process posts a report of its own health (`reporter`, `local_metrics`). Reports are
   written to both Redis and the database (`shared_state`), so either may be the one that failed.
2. Of the processes with the alerts role, the longest-running is the leader (`leader_election`).
3. Each round (`stage`), the leader adds its own measurements (`cluster_metrics`) to the reports,
   and evaluates them into healthy or unhealthy readings (`rules`, `vendor_rules`).
4. Readings that last open and close incidents (`incidents`), of which each receiver, such as
   PagerDuty, is notified (`notifier`, `receivers`).

Incidents, and who has been notified of each, are in the shared state too, so that a new leader
can close them.
"""
