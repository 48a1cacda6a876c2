"""Start a Ray cluster, score `in` to `out` on it while killing a worker, and stop the cluster.

Run it only under `unshare -n`: a Ray head asks cloud metadata addresses at start. It prints the
run's summary. Usage: python ray_scenario.py MODEL KILLS
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SET_INTERFACE_FLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49


def kill_a_busy_worker():
    for process in Path("/proc").glob("[0-9]*"):
        try:
            ours = (process / "ns/net").readlink() == Path("/proc/self/ns/net").readlink()
            if ours and (process / "cmdline").read_bytes().startswith(b"ray::Actor.score"):
                os.kill(int(process.name), signal.SIGKILL)
                return True
        except OSError:
            continue
    return False


def main(model, kills):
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
        start = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--port=6399"]
        start += ["--num-cpus=2", "--include-dashboard=false", f"--temp-dir={home}/ray"]
        start.append(f"--object-store-memory={2**28}")
        head = subprocess.Popen(start, stdout=sys.stderr, cwd=home, start_new_session=True)
        try:
            while not Path(home, "ray", "ray_current_cluster").exists() and head.poll() is None:
                time.sleep(0.1)
            command = [sys.executable, "-m", "scorer", "run", "in", "-o", "out", "-m", model]
            run = subprocess.Popen([*command, "--ray=127.0.0.1:6399", "--threads=1", "--json"])
            seen = set()
            while run.poll() is None:
                segments = set(Path(".out.score").glob("*.journal/[!.]*"))
                if kills and segments - seen and kill_a_busy_worker():
                    kills, seen = kills - 1, segments
                time.sleep(0.05)
        finally:
            head.terminate()
            head.wait()
    sys.exit(run.returncode)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
