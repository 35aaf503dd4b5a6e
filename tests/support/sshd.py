"""Devices on loopback: a real sshd that lands on this machine or in an arm64 root, behind a cable that can be cut."""

import contextlib
import getpass
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support import parts
from tests.support.parts import call, need

# sshd needs /run/sshd when it runs as root, and takes no root that lies below a folder that all may write to.
_IN_OWN_MOUNTS = """
set -e
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/device
if [ -n "$1" ]; then
    mount --bind "$1" /run/device
    mount --rbind /dev /run/device/dev
    mount --rbind /proc /run/device/proc
    mount --bind "$1/proc/cpuinfo" /run/device/proc/cpuinfo
fi
shift && exec "$@"
"""
# A subreaper adopts orphans, so that all that sshd starts stays below it. The setting survives exec.
_ADOPTING = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); os.execvp(sys.argv[1], sys.argv[1:])"


class Cable:
    """Relays a loopback port, and counts what goes to the device."""

    def __init__(self, device_port):
        self.sent, self.breaks_after, self.bytes_per_second = 0, None, None
        self._device_port, self._ends = device_port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def connections(self):
        return len(self._ends) // 2

    def cut(self):
        for end in list(self._ends):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for end in (self._listener, *self._ends):
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._device_port))
                self._ends += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(source, sink, sink is far), daemon=True).start()

    def _relay(self, source, sink, outward):
        with contextlib.suppress(OSError):
            while chunk := source.recv(2**18):
                sink.sendall(chunk)
                self.sent += len(chunk) * outward
                if outward and self.bytes_per_second:
                    time.sleep(len(chunk) / self.bytes_per_second)
                if self.breaks_after is not None and self.sent >= self.breaks_after:
                    self.breaks_after = None
                    self.cut()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@dataclass
class Device:
    name: str
    home: Path  # as this machine sees it
    config: Path
    cable: Cable
    sshd: subprocess.Popen

    @property
    def flags(self):
        return ["--host", self.name, "--ssh-config", self.config]

    def ssh(self, command, **options):
        return call("ssh", "-F", self.config, self.name, command, **options)

    def sessions(self):
        return [pid for pid in _descendants(self.sshd.pid) if _name(pid).startswith("sshd")]

    def programs(self):
        """All that logins have started and that still runs, also after its connection has gone."""
        return [pid for pid in _descendants(self.sshd.pid) if not _name(pid).startswith("sshd")]

    def kill_programs(self):
        """As a power cut ends them."""
        _kill(self.programs())


@contextlib.contextmanager
def serving_ssh(folder, *, name="device", root=None, python=None):
    """A device whose python3 is `python`; or, inside `roots.binfmt()`, one that is the arm64 `root`."""
    folder.mkdir(parents=True, exist_ok=True)
    home = root / "root" if root else folder / "home"
    home.mkdir(exist_ok=True)
    for key in ("host_key", "user_key"):
        call(need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["ChrootDirectory /run/device"] if root else [f'SetEnv "HOME={home}" "PATH={_path_with(python, folder)}"']
    settings = [f"ListenAddress 127.0.0.1:{port}", f'HostKey "{folder}/host_key"', "PidFile none", "StrictModes no"]
    settings += [f'AuthorizedKeysFile "{folder}/user_key.pub"', "AuthenticationMethods publickey", "PermitUserRC no"]
    (folder / "sshd_config").write_text("\n".join([*settings, *where, ""]))
    sshd = ["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
    if not Path(sshd[0]).exists():
        parts.unavailable("openssh-server")
    private = ["unshare", "-m", "sh", "-c", _IN_OWN_MOUNTS, "-", root or ""] if os.geteuid() == 0 else []
    with (
        subprocess.Popen([sys.executable, "-c", _ADOPTING, *private, *sshd]) as server,
        contextlib.closing(Cable(port)) as cable,
    ):
        try:
            _wait_for(server, folder / "sshd.log")
            yield Device(name, home, _client_config(folder, name, cable.port), cable, server)
        finally:
            _kill([*_descendants(server.pid), server.pid])


def _path_with(python, folder):
    (folder / "bin").mkdir()
    (folder / "bin/python3").symlink_to(python or parts.python())
    return f"{folder}/bin:/usr/bin:/bin"


def _client_config(folder, name, port):
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    settings = ["HostName 127.0.0.1", f"Port {port}", f"User {getpass.getuser()}", f'IdentityFile "{folder}/user_key"']
    settings += ["IdentityAgent none", f'UserKnownHostsFile "{folder}/known_hosts"', "GlobalKnownHostsFile none"]
    (folder / "ssh_config").write_text("\n  ".join([f"Host {name}", *settings]) + "\n")
    return folder / "ssh_config"


def _wait_for(server, log):
    while not (log.exists() and "Server listening" in log.read_text()):
        assert server.poll() is None, log.exists() and log.read_text()
        time.sleep(0.02)


def _descendants(ancestor):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(status.parent.name)] = int(status.read_bytes().rpartition(b")")[2].split()[1])
    found = [ancestor]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def _name(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text()
    return "sshd"


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
