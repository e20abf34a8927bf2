"""A few of the events of `./dev soak`, so that it keeps working between its long runs."""

import collections
from random import Random

from soak.scenario import Scenario
from soak.weather import Weather
from support.marks import on_s3


@on_s3
def test_a_moment_of_the_soak(clusters, walc, archive):
    counts = collections.Counter()
    with Weather(archive.minio, Random(1), counts) as weather:
        scenario = Scenario(Random(1), clusters, walc.using(archive.via(weather.endpoint)), counts)
        for event in ("lose_node", "restore_lsn"):
            scenario.play(event)
        scenario.finish()
    assert any(name.startswith("store fault") for name in counts)
