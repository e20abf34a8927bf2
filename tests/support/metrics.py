"""Reading Prometheus's text format, from `status` or from --metrics."""

import http.client
import re

from support.waiting import wait_until

LABEL = r'\w+="(?:[^"\\\n]|\\["\\n])*"'
SAMPLE = rf"{{{LABEL}(?:,{LABEL})*}} \S+\n"
FAMILY = re.compile(rf"# HELP wal_c_(\w+) [^\n\\]+\n# TYPE wal_c_\1 (?:gauge|counter)\n((?:wal_c_\1{SAMPLE})+)")


def parse(text):
    """{name: value}. A sample with the label `condition` is named NAME:CONDITION."""
    families, figures = FAMILY.findall(text), {}
    assert FAMILY.sub("", text) == "" and len(dict(families)) == len(families)
    for family, samples in families:
        for sample in samples.splitlines():
            name = ":".join([family, *re.findall(r',condition="(\w+)"}', sample)])
            assert name not in figures
            figures[name] = float(sample.rpartition(" ")[2])
    return figures


def measure(walc, **options):
    return parse(walc("status", "--prometheus", **options).stdout)


def get(port, path="/metrics", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def await_metrics(port, condition):
    return wait_until(lambda: condition(figures := parse(get(port)[1])) and figures)
