"""1 GiB with SHA-256 from one local nginx: seconds and peak memory, beside aria2."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from downloads import PEERPICK, TUNED, installed_environment

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.http.nginx import nginx


def run(command, folder):
    """Seconds, and the peak resident memory in MiB."""
    # GNU time is in between because a child's peak would otherwise start from this process's own.
    measured = [shutil.which("time"), "-f%M", "-opeak", *command]
    started = time.perf_counter()
    subprocess.run(
        measured, cwd=folder, env=installed_environment(), check=True, capture_output=True
    )
    seconds = time.perf_counter() - started
    (folder / "f").unlink()
    return seconds, int((folder / "peak").read_text()) / 1024


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "www").mkdir()
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        with nginx(program, folder, "listen {port};") as [port]:
            for mebibytes, runs in ((128, 1), (1024, 5)):
                digest, block = hashlib.sha256(), os.urandom(1 << 20)
                with (folder / "www" / "f").open("wb") as file:
                    for _ in range(mebibytes):
                        file.write(block)
                        digest.update(block)
                    os.fsync(file.fileno())
                url, aria2 = f"http://127.0.0.1:{port}/f", ["aria2c", "--no-conf", "-q"]
                check = f"--checksum=sha-256={digest.hexdigest()}"
                commands = {
                    "peerpick": [PEERPICK, "get", url, f"--sha256={digest.hexdigest()}"],
                    "aria2 default": [*aria2, check, url],
                    "aria2 tuned": [*aria2, *TUNED.split(), check, url],
                }
                rounds = [[run(c, folder) for c in commands.values()] for _ in range(runs)]
                for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
                    seconds, peaks = zip(*results, strict=True)
                    print(
                        f"{mebibytes} MiB  {name:14} {median(seconds):.2f} s  {max(peaks):.0f} MiB"
                    )


if __name__ == "__main__":
    main()
