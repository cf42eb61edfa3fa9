"""Running the product from tests."""

import subprocess
import sys
from pathlib import Path

from albert_prep.cli.main import execute

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "configs" / "sample.txt"


def command_line(*words, **flags):
    """The words, and then each flag that is not None."""
    return [*map(str, words), *(f"--{k}={v}" for k, v in flags.items() if v is not None)]


def succeed(*words, **flags):
    """Runs a command in this process."""
    assert execute(command_line(*words, **flags)) == 0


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
