"""Score `in` to `out` on a Ray cluster with no free core, while killing a worker.

Two cores are set free once the run has asked for some. Run this only under `unshare -n`: a Ray
head asks cloud metadata addresses at start. It prints the run's summary, and leaves what it saw in
`seen.json`. Usage: python ray_scenario.py MODEL [OPTION...]
"""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

SET_INTERFACE_FLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49
GROUP_ROWS = 600
ADDRESS = "127.0.0.1:6399"


def workers_on_shares():
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            ours = (process / "ns/net").readlink() == Path("/proc/self/ns/net").readlink()
            if ours and (process / "cmdline").read_bytes().startswith(b"ray::Actor.score_share"):
                found.append(int(process.name))
    return found


def wait_for_demand(run):
    """Return the resources that an autoscaler would be asked for."""
    from ray._raylet import GcsClient
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

    cluster = GcsClient(ADDRESS)
    while run.poll() is None:
        reply = GetClusterResourceStateReply.FromString(cluster.get_cluster_resource_state())
        if requests := reply.cluster_resource_state.pending_resource_requests:
            return dict(requests[0].request.resources_bundle)
        time.sleep(0.2)
    return None


def kill_one_of_two(run):
    """Wait until two workers are each part of the way through a share, and kill one."""
    while run.poll() is None:
        names = [path.stem for path in Path(".out.score").glob("*.journal/[!.]*")]
        ranges = [[int(row) for row in name.split("-")[1:]] for name in names]
        open_ends = {stop for _, stop in ranges if stop % GROUP_ROWS}
        open_ends -= {start for start, _ in ranges}
        if len(open_ends) == 2 and len(workers := workers_on_shares()) == 2:
            os.kill(workers[0], signal.SIGKILL)
            return sorted(open_ends)
        time.sleep(0.02)
    return None


def main(model, *options):
    if Path("/proc/self/ns/net").readlink() == Path(f"/proc/{os.getppid()}/ns/net").readlink():
        sys.exit("This must run in a network namespace of its own.")
    fcntl.ioctl(
        socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING)
    )
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(16).hex())
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        start += ["--port=6399", "--num-cpus=2", "--include-dashboard=false"]
        start += [f"--temp-dir={home}/ray", f"--object-store-memory={2**28}"]
        head = subprocess.Popen(start, stdout=sys.stderr, cwd=home, start_new_session=True)
        try:
            while not Path(home, "ray", "ray_current_cluster").exists() and head.poll() is None:
                time.sleep(0.1)
            import ray  # It reads the settings above as it is imported.

            ray.init(ADDRESS, log_to_driver=False)
            every_core = ray.util.placement_group([{"CPU": 2}])
            assert every_core.wait(60)
            command = [sys.executable, "-m", "scorer", "run", "in", "-o", "out", "-m", model]
            command += options
            run = subprocess.Popen([*command, f"--ray={ADDRESS}", "--threads=1", "--json"])
            seen = {"demand": wait_for_demand(run)}
            ray.util.remove_placement_group(every_core)
            ray.shutdown()
            seen["rows_reached"] = kill_one_of_two(run)
            Path("seen.json").write_text(json.dumps(seen))
            run.wait()
        finally:
            head.terminate()
            head.wait()
    sys.exit(run.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
