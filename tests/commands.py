"""Running the product from tests."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

from albert_prep.cli.main import execute
from albert_prep.pipeline.runners import options

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "configs" / "sample.txt"


def command_line(*words, **flags):
    """The words, and then each flag that is not None."""
    return [*map(str, words), *(f"--{k}={v}" for k, v in flags.items() if v is not None)]


def run_in_turn(job, *_):
    """Stands in for Beam, which only schedules the steps, and takes 90% of a small job's time."""
    before = None
    for stage in job.stages:
        before = stage.finish(results_of(stage, before), before)


def results_of(stage, before):
    return [each for task in range(stage.tasks) for each in stage.run(task, before, lambda _: None)]


def status_of(*words, with_beam=False, **flags):
    """Runs a command in this process.

    A job gets its usual threads or processes, but no Beam graph unless it asks for one. The public
    functions, the released jobs, and commands that are processes of their own all have the graph.
    """
    arguments = command_line(*words, **flags)
    if with_beam or arguments[:1] not in (["run"], ["tokenize"]):
        return execute(arguments)
    with mock.patch.object(options.load_runner("local_graph"), "_run_graph", run_in_turn):
        return execute(arguments)


def succeed(*words, **flags):
    """Runs a command in this process, and expects it to end well."""
    assert status_of(*words, **flags) == 0


def start(*words, env=None, **flags):
    """Starts a command as a process of its own."""
    program = [sys.executable, "-c", "from albert_prep.cli.main import main; main()"]
    pipe = subprocess.PIPE
    arguments = [*program, *command_line(*words, **flags)]
    return subprocess.Popen(arguments, stdout=pipe, stderr=pipe, text=True, env=env)


def files_in(folder):
    """Every file below a folder, hidden ones too, by relative path."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def shards_in(folder):
    """The bytes of each shard, by name."""
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob("*.tfrecord*"))}
