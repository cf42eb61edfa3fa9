"""Plays the workers: `python replay.py GRAPH` runs a staged graph and prints its counters."""

import collections
import json
import sys
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment


def replay(graph):
    for environment in graph.components.environments.values():
        environment.urn = EmbeddedPythonEnvironment().to_runner_api_parameter(None)[0]
        environment.ClearField("payload")
        environment.ClearField("dependencies")
    result = FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
    counters = collections.Counter()
    for counter in result.metrics().query()["counters"]:
        if counter.key.metric.namespace == "albert_prep":
            counters[counter.key.metric.name] += counter.result
    return counters


if __name__ == "__main__":
    counters = replay(beam_runner_api_pb2.Pipeline.FromString(Path(sys.argv[1]).read_bytes()))
    print(json.dumps({"counters": counters, "package": sys.modules["albert_prep"].__file__}))
