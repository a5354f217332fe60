"""What is particular to `--runner FlinkRunner`: settings that come from the cluster, and the job's place in it."""

import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from shardmill.errors import ShardmillError, UsageError, printable
from shardmill.pipelines.launch import Launch

_TIMEOUT = 60


@dataclass(frozen=True)
class Cluster:
    """`url` is that of its REST interface."""

    url: str

    def fit(self, options: Any, launch: Launch) -> None:
        """Sets what the user left open. Beam would assume the newest Flink, and use one slot of it."""
        from apache_beam.options.pipeline_options import FlinkRunnerOptions, GoogleCloudOptions

        flink, named = options.view_as(FlinkRunnerOptions), options.view_as(GoogleCloudOptions)
        overview = self._ask("overview", "flink-version")
        version = ".".join(overview["flink-version"].split(".")[:2])
        if not flink.flink_job_server_jar and not any(arg.startswith("--flink_version") for arg in launch.beam_args):
            if version not in flink.PUBLISHED_FLINK_VERSIONS:
                raise UsageError(
                    f"the cluster runs Flink {printable(version)}, and this Beam has job servers only for "
                    f"{', '.join(flink.PUBLISHED_FLINK_VERSIONS)}\nGive one with --flink_job_server_jar."
                )
            flink.flink_version = version
        if flink.parallelism < 1:
            flink.parallelism = overview.get("slots-available") or overview.get("slots-total") or -1
        flink.flink_master = self.url
        named.job_name = f"{named.job_name or 'shardmill'}-{uuid.uuid4().hex[:8]}"  # by which `find_job` knows it

    def find_job(self, options: Any, has_ended: Callable[[], bool]) -> str | None:
        """Flink's id for the job, as soon as the job server has handed it over. None if it never did."""
        name = options.get_all_options()["job_name"]
        while True:
            is_last_look = has_ended()
            found = [job["jid"] for job in self._ask("jobs/overview", "jobs")["jobs"] if job["name"] == name]
            if found or is_last_look:
                return str(found[0]) if found else None
            time.sleep(0.5)

    def cancel(self, job_id: str) -> None:
        self._ask(f"jobs/{job_id}?mode=cancel", method="PATCH")

    def page_of(self, job_id: str) -> str:
        return f"{self.url}/#/job/{job_id}/overview"

    def cancel_command(self, job_id: str) -> str:
        return f"flink cancel -m {urlsplit(self.url).netloc} {job_id}"

    def _ask(self, path: str, expected: str = "", method: str = "GET") -> dict[str, Any]:
        import http.client  # slow to load, and most jobs never need them
        import urllib.request

        try:
            request = urllib.request.Request(f"{self.url}/v1/{path}", method=method)
            with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
                answer = dict(json.load(response))
            if expected and expected not in answer:
                raise ValueError
            return answer
        except (ValueError, TypeError, http.client.HTTPException):
            cause = "it is another kind of server"
        except OSError as error:
            cause = printable(str(getattr(error, "reason", error)))
        raise ShardmillError(
            f"no Flink cluster answers at {printable(self.url)}: {cause}\n"
            "--flink_master is the host and port of Flink's web interface, such as flink.example:8081."
        )


def cluster_of(launch: Launch) -> Cluster | None:
    """None for other runners, where Beam starts a Flink of its own, and where another job server knows the cluster."""
    options = launch.beam_options() if launch.is_flink else {}
    master = options.get("flink_master", "[auto]").strip()
    if master in ("[auto]", "[local]") or options["job_endpoint"]:
        return None
    try:
        parts = urlsplit(master if "://" in master else f"http://{master}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError
        # Flink's own port, unless a whole URL was given.
        port = "" if parts.port or "://" in master else ":8081"
    except ValueError:
        raise UsageError("--flink_master is not an address: expected HOST or HOST:PORT") from None
    return Cluster(f"{parts.scheme}://{parts.netloc}{port}{parts.path.rstrip('/')}")
