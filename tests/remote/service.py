"""A stand-in for the Dataflow service. It keeps what is submitted, and runs none of it."""

import json

from tests.remote.servers import Reply, Server

JOB_ID = "2026-01-01_00_00_00-42"


class Dataflow(Server):
    """Tests set `state`, `errors` and `counters` to decide what becomes of a job."""

    def __init__(self):
        super().__init__()
        self.jobs, self.errors, self.counters = [], [], {}
        self.state, self.refusal, self.has_twin = "JOB_STATE_RUNNING", None, False

    @property
    def flags(self):
        return [
            "--runner=DataflowRunner",
            "--project=test-project",
            "--region=us-central1",
            f"--dataflow_endpoint=http://localhost:{self.server_port}",
            "--no_auth",
        ]

    def answer(self, request):
        last = request.path.partition("?")[0].rpartition("/")[2]
        if request.method == "POST":
            if self.refusal:
                return Reply(403, {}, json.dumps({"error": {"message": self.refusal}}).encode())
            job = json.loads(request.body)
            self.jobs.append(job)
            fields = {"id": JOB_ID, "name": job["name"], "currentState": "JOB_STATE_PENDING"}
            fields["clientRequestId"] = "earlier" if self.has_twin else job["clientRequestId"]
        elif last == "messages":
            about = {"time": "2026-01-01T00:00:00Z", "messageImportance": "JOB_MESSAGE_ERROR"}
            fields = {"jobMessages": [{**about, "messageText": text} for text in self.errors]}
        elif last == "metrics":
            fields = {"metrics": list(self._metrics())}
        else:
            fields = {"id": JOB_ID, "currentState": self.state}
        return Reply(200, {"Content-Type": "application/json"}, json.dumps(fields).encode())

    def _metrics(self):
        for name, count in self.counters.items():
            for tentative in ({}, {"tentative": "true"}):
                context = {"namespace": "albert_prep", "step": "s1", **tentative}
                yield {
                    "name": {"origin": "user", "name": name, "context": context},
                    "scalar": count,
                }
