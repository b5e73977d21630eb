"""Keep the best K of N BitTorrent seeders connected, beside libtorrent's own choice of K.

Everything runs on loopback. Each seeder has its own 127.0.0.x (which macOS must be given as an
alias), because a peer is dropped by filtering its address.
"""

import hashlib
import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import libtorrent as lt

from peerpick import Picker

ROUND = 2.0  # seconds; a new connection needs most of one to get going
SLOWEST, FASTEST = 25_000, 750_000  # bytes a second
PIECE, PIECES = 1 << 18, 1 << 13


def by_peerpick(session, torrent, ports, keep, rounds, seed):
    """Yield, for each round, the bytes that each connected seeder sent."""
    picker = Picker(ports, seed=seed)
    totals = {}
    for _ in range(rounds):
        leases = picker.pick_many(keep)
        allowed = lt.ip_filter()
        allowed.add_rule("0.0.0.0", "255.255.255.255", 1)
        for lease in leases:
            allowed.add_rule(lease.peer, lease.peer, 0)
        session.set_ip_filter(allowed)
        for lease in leases:
            torrent.connect_peer((lease.peer, ports[lease.peer]))
        received, totals = measure_round(torrent, totals)
        for lease in leases:
            if size := received.get(lease.peer):
                # Any ceiling that is high enough will do: the policy is free of scale.
                lease.success(reward=min(1.0, size / 1e9))
            else:
                lease.failure()
        yield received


def by_libtorrent(session, torrent, ports, keep, rounds, seed):
    for seeder in ports.items():
        torrent.connect_peer(seeder)  # This only offers it; the connection limit still holds.
    totals = {}
    for _ in range(rounds):
        received, totals = measure_round(torrent, totals)
        yield received


def by_libtorrent_eagerly(session, *arguments):
    """After its first 90 s, it replaces its worst peer every 8 s, not every five minutes."""
    session.apply_settings({"peer_turnover_interval": 8})
    return by_libtorrent(session, *arguments)


def measure_round(torrent, before):
    time.sleep(ROUND)
    totals = {peer.ip[0]: peer.total_download for peer in torrent.get_peer_info()}
    # A total that fell belongs to a new connection.
    earlier = {peer: total for peer, total in before.items() if total <= totals.get(peer, 0)}
    return {peer: total - earlier.get(peer, 0) for peer, total in totals.items()}, totals


def join_swarm(address, folder, flags=0):
    """A session that talks to nothing but loopback, with a torrent of 2 GiB of zeros."""
    features = "dht", "lsd", "upnp", "natpmp", "ip_notifier", "incoming_utp", "outgoing_utp"
    session = lt.session(
        {f"enable_{feature}": False for feature in features}
        | {"listen_interfaces": f"{address}:0", "outgoing_interfaces": address}
        | {"dht_bootstrap_nodes": "", "min_reconnect_time": 1, "tick_interval": 100}
        | {"seeding_outgoing_connections": False}  # or a dropped seeder would call back
    )
    info = {"name": b"zeros", "length": PIECE * PIECES, "piece length": PIECE}
    info["pieces"] = hashlib.sha1(bytes(PIECE)).digest() * PIECES
    options = lt.load_torrent_buffer(lt.bencode({"info": info}))
    options.save_path = str(folder)
    options.flags = flags | lt.torrent_flags.apply_ip_filter | lt.torrent_flags.disable_pex
    return session, session.add_torrent(options)


def download(chooser, rates, keep, rounds, seed):
    """Return, for each round, the bytes downloaded so far and the connected seeders' rates."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "zeros").open("wb") as file:
            file.truncate(PIECE * PIECES)
        sessions, ports = [], {}
        for address, rate in rates.items():
            session, torrent = join_swarm(address, folder, lt.torrent_flags.seed_mode)
            torrent.set_upload_limit(rate)  # A session's limit would not apply to loopback.
            sessions.append(session)
            ports[address] = session.listen_port()
        session, torrent = join_swarm("127.0.0.1", Path(folder, "copy"))
        torrent.set_max_connections(keep)
        progress, kept = [], []
        for received in chooser(session, torrent, ports, keep, rounds, seed):
            progress.append(torrent.status().total_payload_download)
            kept.append(sorted(rates[peer] for peer in received))
        del session, torrent, sessions  # They must stop writing before the folder goes.
    return {"bytes": progress, "kept": kept}


@click.command()
@click.option("--seeders", type=click.IntRange(3, 64), default=12)
@click.option("--keep", type=click.IntRange(min=2), default=3)
@click.option("--rounds", type=click.IntRange(1, 100), default=20)
@click.option("--seed", default=0)
@click.option("--json", "as_json", is_flag=True)
def main(seeders, keep, rounds, seed, as_json):
    rates = [round(SLOWEST * (FASTEST / SLOWEST) ** (i / (seeders - 1))) for i in range(seeders)]
    best = rates[-keep:]
    random.Random(seed).shuffle(rates)
    limits = {f"127.0.0.{number}": rate for number, rate in enumerate(rates, start=2)}
    choosers = {"peerpick": by_peerpick, "libtorrent": by_libtorrent}
    if keep >= 6:  # Under a lower limit, libtorrent never replaces a peer.
        choosers["libtorrent, eager"] = by_libtorrent_eagerly
    with ThreadPoolExecutor(len(choosers)) as threads:  # Each has a swarm of its own.
        runs = threads.map(lambda c: download(c, limits, keep, rounds, seed), choosers.values())
        results = dict(zip(choosers, runs, strict=True))
    if as_json:
        return print(json.dumps({"best": best} | results))
    print(f"the best {keep} seeders can send {sum(best) / 1e6:.2f} MB/s")
    for name, result in results.items():
        mean, kept = result["bytes"][-1] / (rounds * ROUND), sum(result["kept"][-1])
        print(f"{name}: {mean / 1e6:.2f} MB/s, ending with seeders that can send {kept / 1e6:.2f}")
    return None


if __name__ == "__main__":
    main()
