"""Machines made of Linux namespaces, on a network that has no link to the host.

The namespaces have no names and need no root. Each lasts as long as a process that waits on a pipe from this one, so
they go, with all that runs in them, however the tests end.
"""

import itertools
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil

_SEND_LISTENER = """\
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


def has_namespaces():
    probe = "unshare --map-root-user --net --mount --pid --fork --mount-proc ip link add type veth"
    return subprocess.run(probe, shell=True, capture_output=True, check=False).returncode == 0


class Namespaces:
    """A network stack, mounts and process ids of their own."""

    def __init__(self, *unshare):
        command = [*unshare, "--net", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._holder.stdout.readline()
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def enter(self, *kinds):
        """Return the words that put a command in some of the namespaces."""
        return ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", *kinds]

    def run(self, *command, kinds=("--net",), **options):
        subprocess.run([*self.enter(*kinds), *map(str, command)], check=True, **options)

    def kill(self):
        """End the first process, at which the kernel kills all others."""
        if self._holder.returncode is None:
            self._holder.communicate()


class Machine(Namespaces):
    def __init__(self, switch, number, folder):
        super().__init__(*switch.enter(), "unshare")
        self.name, self.folder, self.address = folder.name, folder, f"10.0.0.{number}"
        self._processes = []
        port = f"port{number}"
        switch.run(
            "ip",
            "link",
            "add",
            "name",
            port,
            "up",
            "master",
            "switch",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            self.pid,
        )
        self.run(
            "ip",
            "-batch",
            "-",
            input=f"link set lo up\nlink set eth0 up\naddr add {self.address}/24 dev eth0\n".encode(),
        )
        # Cover the other machines' folders. This machine's own is reached as the working folder meanwhile.
        hide = 'cd "$1" && mount -t tmpfs none "$2" && mkdir "$1" && mount --no-canonicalize --bind . "$1"'
        (folder / "tmp").mkdir(parents=True)
        self.run("sh", "-c", hide, "sh", folder, folder.parent, kinds=["--mount"])

    def command(self, *words, **variables):
        """Return a command that runs on this machine, in its folder, with none of the tests' environment."""
        variables = {"HOME": self.folder, "TMPDIR": self.folder / "tmp"} | variables
        settings = [f"{name}={value}" for name, value in variables.items()]
        inside = [*self.enter("--net", "--mount", "--pid"), "env", "--ignore-environment", f"--chdir={self.folder}"]
        return [*inside, *settings, *map(str, words)]

    def start(self, log, *words, **variables):
        with (self.folder / log).open("w") as file:
            self._processes.append(subprocess.Popen(self.command(*words, **variables), stdout=file, stderr=file))

    def listen(self, port):
        """Return a socket that listens on the machine's loopback."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.run(sys.executable, "-I", "-S", "-c", _SEND_LISTENER, port, stdin=theirs)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def kill(self):
        super().kill()
        for process in self._processes:
            process.wait()


class Network(ExitStack):
    """A switch. As a context manager, it kills its machines at the end."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._numbers = folder, itertools.count(1)
        self._switch = Namespaces("unshare", "--map-root-user")
        self.callback(self._switch.kill)
        self._switch.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")

    def add_machine(self, role):
        number = next(self._numbers)
        machine = Machine(self._switch, number, self._folder / f"{role}-{number}")
        self.callback(machine.kill)
        return machine
