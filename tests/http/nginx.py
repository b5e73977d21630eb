"""A real nginx on loopback, for tests and benchmarks."""

import socket
import subprocess
import time
from contextlib import contextmanager


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def nginx(program, folder, *servers):
    """Serves `folder/www`, and yields each server's port. `{port}` in its block stands for that."""
    ports = free_ports(len(servers))
    blocks = [
        f"server {{ {block.replace('{port}', f'127.0.0.1:{port}')} }}"
        for block, port in zip(servers, ports, strict=True)
    ]
    scratch = [f"{k}_temp_path tmp;" for k in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
        f"root www; sendfile on; keepalive_requests 1000000; {' '.join([*scratch, *blocks])} }}"
    )
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", folder / "errors"]
    with subprocess.Popen(command) as process:
        try:
            while not (folder / "nginx.pid").exists():
                assert process.poll() is None, (folder / "errors").read_text()
                time.sleep(0.01)
            yield ports
        finally:
            process.kill()
