"""One picker shared by a pool of threads, with blocking I/O and no event loop."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

from peerpick import Picker


def fetch(picker, path):
    """Return the mirror that answered, and its answer."""
    untried = picker.peers
    while True:
        try:
            # Leaving the block times the attempt, or counts an OSError against the mirror.
            with (
                picker.pick(among=untried) as lease,
                urlopen(lease.peer + path, timeout=picker.timeout) as response,
            ):
                return lease.peer, response.read()
        except OSError:
            untried.remove(lease.peer)
            if not untried:
                raise


def main(mirrors):
    picker = Picker(mirrors, timeout=2.0)
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda number: fetch(picker, f"file-{number}"), range(200))
        for mirror, files in Counter(mirror for mirror, _ in answers).most_common():
            print(files, mirror)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit("give some mirrors' URLs, such as `simnet serve steady` prints"))
