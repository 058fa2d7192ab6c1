"""The docs, the dashboard and the Prometheus rule name only what exists."""

import json
import re
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from pabal.alerts import gauges
from pabal.alerts.readings import Condition
from pabal.alerts.rules import Facts
from pabal.consumer.metrics import ConsumerCollector
from pabal.infra import metrics
from pabal.settings import Settings
from pabal.settings.alerts import AlertSettings

ROOT = Path(__file__).parents[2]
METRICS = (ROOT / "docs/reference/metrics.md").read_text()
ALERTS = (ROOT / "docs/reference/alerts.md").read_text()
RULE = (ROOT / "deploy/prometheus/rules.yml").read_text()


def real_metrics():
    """The name of each as scraped, with its type, labels and meaning."""
    declared = [m for m in vars(metrics).values() if isinstance(m, MetricWrapperBase)]
    families = [(m.describe()[0], m._labelnames) for m in declared]
    timings = [m for m in vars(metrics).values() if isinstance(m, metrics.Timings)]
    for source in (
        *(each.collect() for each in timings),
        gauges.leader_gauges(Settings(), Facts(), [], 0),
        ConsumerCollector().collect(),
    ):
        families += [(family, family._labelnames) for family in source]
    return {
        f.name + "_total" * (f.type == "counter"): (f.type, labels, f.documentation.rstrip("."))
        for f, labels in families
    }


def reference_rows():
    return [
        f"| `{name}` | {kind} | {', '.join(labels)} | {documentation} |"
        for name, (kind, labels, documentation) in real_metrics().items()
    ]


def test_the_reference_lists_every_metric_as_it_is():
    assert re.findall(r"^\| `pabal_.*", METRICS, re.MULTILINE) == reference_rows()


def test_the_docs_have_every_setting():
    pages = ALERTS + (ROOT / "docs/operations/monitoring.md").read_text()
    assert [name for name in AlertSettings.__struct_fields__ if name not in pages] == []


def test_queries_use_real_names_and_labels():
    series = {
        name: set() for name in ("process_cpu_seconds_total", "process_resident_memory_bytes")
    }
    for name, (kind, labels, _) in real_metrics().items():
        series |= {f"{name}_bucket": {*labels, "le"}} if kind == "histogram" else {name: {*labels}}
    dashboard = json.loads((ROOT / "deploy/grafana/pabal.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries = [f"{target['expr']} {target.get('legendFormat', '')}" for target in targets]
    queries += [
        each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"
    ]
    queries += re.findall(r"expr: (.*)", RULE)
    assert len(queries) > 20
    for query in queries:
        names = re.findall(r"\b(?:pabal|process)_\w+", query)
        grouped = " ".join(re.findall(r"by \((.*?)\)", query)).replace(",", "").split()
        used = {*grouped, *re.findall(r"(\w+)[=!]", query), *re.findall(r"{{(\w+)}}", query)}
        assert names, query
        for name in names:
            assert used <= series[name] | {"job", "instance"}, query


def test_every_alert_and_link_has_its_entry_in_the_runbook():
    runbook = (ROOT / "docs/operations/runbook.md").read_text()
    headings = re.findall(r"^#+ (.*)", runbook, re.MULTILINE)
    anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
    anchors |= set(re.findall(r'<a id="([\w-]+)">', runbook))
    linked = re.findall(r"runbook\.md#([\w-]+)", RULE + ALERTS)
    linked += re.findall(r"\]\(#([\w-]+)\)", runbook)
    assert {*Condition, "pabal-down"} <= set(linked) <= anchors
