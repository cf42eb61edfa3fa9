"""Counts the requests of a whole job against the tests' stand-ins for buckets.

python -m benchmarks.bucket_requests
"""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

from albert_prep import storage
from albert_prep.base.observer import Observer
from albert_prep.cache import reader
from albert_prep.cache.chunks import writer
from albert_prep.cli.main import execute
from albert_prep.pipeline.runners import local as local_runner
from albert_prep.records import layout
from albert_prep.stages import dataset
from albert_prep.stages.loop import StageLoop, run_on_thread
from albert_prep.storage import local
from tests.remote import jobs, servers

DOCUMENTS = 60_000  # 75 MB, enough for two partitions
ONE_WORKER = "--direct_num_workers=1"
KINDS = {
    "listing": r"prefix=",
    "input text": r"/text/",
    "done marker": r"/done/",
    "claim": r"claim-",
    "upload marker": r"\.partial",
    "chunk": r"\.parquet",
    "shard": r"\.tfrecord",
    "other": "",
}


def count(relay, inputs):
    """Requests by what they are about and their method, and the numbers of chunks and shards."""
    bucket, counts = relay.new_bucket(), Counter()
    jobs.upload(inputs, f"{bucket}/in")

    def note(request):
        # Cloud Storage takes the name of a new object in the body.
        named = re.search(rb'"name": "([^"]*)"', request.body[:500])
        about = unquote(request.path) + (named[1].decode() if named else "")
        kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, about))
        counts[kind, request.method] += 1
        return relay.forward(request)

    relay.meddle = note
    flags = [*jobs.flags(f"{bucket}/in"), f"--output_dir={bucket}/out", "--dupe_factor=2"]
    with jobs.started([*flags, "--max_seq_length=512", ONE_WORKER]) as process:
        jobs.finish(process)
    relay.meddle = None
    return counts, list(storage.list_files(f"{bucket}/out"))


def count_loads(inputs):
    """Reads for each partition that a task loads, with a 10 TB job's proportions in miniature.

    The files are on a disk, which passes for a bucket: the stand-ins are too slow for so many.
    """
    reads, out = Counter(), f"{inputs}/out"

    def run_counted(stage, *arguments):
        with mock.patch.object(storage, "read_range", wraps=storage.read_range) as read_range:
            results = run_on_thread(stage, *arguments)
        reads[stage.name] += read_range.call_count
        return results

    def run_in_turn(job, *_):
        StageLoop(1, Observer(), run_counted).run(job.stages)

    with (
        mock.patch.multiple(storage, backend=lambda _: local, is_remote=f"{out}/cache".__eq__),
        mock.patch.multiple(writer, GROUP_TOKENS=700, CHUNK_TOKENS=40_000),
        mock.patch.object(layout, "PARTITION_TOKENS", 256 * 1000),
        mock.patch.object(reader, "OPEN_REMOTE_CHUNKS", 20),
        mock.patch.object(dataset, "LEAST_INPUT_BYTES", 0),
        mock.patch.object(local_runner, "run", run_in_turn),
    ):
        assert execute(["run", *jobs.flags(inputs), f"--output_dir={out}", ONE_WORKER]) == 0
    assert execute(["verify", out]) == 0
    loads = len(list(Path(out).glob("*.tfrecord")))
    return (reads["Indexing blocks"] + reads["Writing records"]) / loads


def main():
    os.environ.update(servers.offline_variables())
    servers.go_offline()
    with tempfile.TemporaryDirectory() as folder:
        jobs.write_inputs(Path(folder), DOCUMENTS)
        print(f"Reads for each load, with the block index: {count_loads(folder):.0f}")
        for scheme in ["gs", "s3"]:
            with servers.stand_in(scheme) as relay:
                os.environ.update(relay.variables)
                counts, files = count(relay, folder)
            for suffix in [".parquet", ".tfrecord"]:
                sizes = [file.size for file in files if file.path.endswith(suffix)]
                print(f"{scheme}: {len(sizes)} {suffix} files of {sum(sizes):,} bytes")
            for (kind, method), number in sorted(counts.items()):
                print(f"  {kind:<16}{method:<8}{number:>6,}")


if __name__ == "__main__":
    main()
