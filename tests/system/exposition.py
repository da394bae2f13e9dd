"""Reads one process's metrics without a Prometheus."""

import re
import urllib.request

from support import eventually

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def said(log, pattern):
    """Waits for a process to write a line to its log, and gives the pattern's group."""
    return eventually(lambda: re.search(pattern, log.read_text()))[1]


def metrics_url(log):
    return said(log, r"metrics are at (\S+)")


def values(url, name, **labels):
    """Of the series of this name that have all these labels."""
    with DIRECT.open(url, timeout=30) as response:
        lines = response.read().decode().splitlines()
    return [
        float(line.split()[-1])
        for line in lines
        if re.match(rf"gradsync_{name}[{{ ]", line)
        and all(re.search(rf'[{{,]{key}="{value}"', line) for key, value in labels.items())
    ]
