"""Test hosts: a login host and two nodes, each in network, UTS, mount and PID namespaces.

They share the machine's files, as a cluster shares a home folder, but have their own users, host
names and /run, which also takes their temporary files. Every process descends from one keeper, and
ends with it.
"""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

from support import eventually, run, started

ADDRESSES = {"login": "198.18.0.1", "node1": "198.18.0.2", "node2": "198.18.0.3"}
NODES = ["node1", "node2"]

COMPARE = ["--model", "mlp", "--steps", "4", "--repeats", "1"]
ENDLESS = ["train", "--model", "mlp", "--steps", "100000000", "--timeout", "300s"]

UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child"]
# The first process of a PID namespace has to reap orphans, which a waiting shell does.
BOOT = """set -e
hostname "$1"
mount -t sysfs sysfs /sys
for folder in /run /dev/shm; do mount -t tmpfs -o mode=755 tmpfs $folder; done
for file in hosts passwd shadow; do mount --bind "$2/$file" /etc/$file; done
ip link set lo up
echo ready
sleep infinity & wait
"""


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Host:
    def __init__(self, name, folder, stack, inside=None):
        self.name, self.folder, self.stack = name, folder, stack
        self.environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "TMPDIR": "/run",
        }
        outer = inside.enter if inside else ["setpriv", "--pdeathsig", "KILL"]
        boot = [*outer, *UNSHARE, "sh", "-c", BOOT, "boot", name, folder]
        keeper = stack.enter_context(started(*boot, stdout=subprocess.PIPE, env=self.environment))
        assert keeper.stdout.readline() == "ready\n", f"cannot make the namespaces of {name}"
        # nsenter forks, as unshare does.
        (self.pid,) = children(children(keeper.pid)[0] if inside else keeper.pid)
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--pid"]
        self.enter.append(f"--wdns={folder}")

    def run(self, *command, **options):
        return run(*self.enter, *command, env=self.environment, **options)

    def start(self, *command, log):
        """Starts a process that prints to `log`, and ends with the hosts at the latest."""
        with (self.folder / log).open("w") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = started(*self.enter, *command, env=self.environment, **options)
            return self.stack.enter_context(process)

    def await_listener(self, port):
        eventually(lambda: self.run("ss", "--no-header", "-tl", f"sport = {port}"))

    def processes(self):
        """Each running process's words, by its id on the real machine."""
        own = Path(f"/proc/{self.pid}/ns/pid").readlink()
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder / "ns/pid").readlink() == own:
                    found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")
        return found

    def find(self, *words):
        """The processes whose arguments start with these words."""
        return [
            pid for pid, all_ in self.processes().items() if tuple(all_[1:][: len(words)]) == words
        ]

    def kill(self, *words):
        (pid,) = self.find(*words)
        os.kill(pid, signal.SIGKILL)


class Hosts:
    def __init__(self, folder, stack):
        assert os.geteuid() == 0, "sshd and slurmd change users, so this test must run as root"
        self.folder = folder
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + names)
        (folder / "passwd").write_text(
            f"root:x:0:0::{folder}:/bin/sh\n"
            "sshd:*:100:65534::/run/sshd:/usr/sbin/nologin\n"
            "nobody:*:65534:65534::/:/usr/sbin/nologin\n"
        )
        (folder / "shadow").write_text("root:*:::::::\n")

        self.login = Host("login", folder, stack)
        self.login.run("ip", "link", "add", "eth0", "up", "type", "bridge")
        self.nodes = [Host(name, folder, stack, inside=self.login) for name in NODES]
        for node in self.nodes:
            # From outside the login host's PID namespace, where the node's id has its meaning.
            ip = ["nsenter", f"--target={self.login.pid}", "--net", "ip", "link", "add", node.name]
            run(*ip, "up", "master", "eth0", "type", "veth", "peer", "eth0", "netns", node.pid)
            node.run("ip", "link", "set", "eth0", "up")
        self.all = [self.login, *self.nodes]
        for host in self.all:
            host.run("ip", "address", "add", f"{ADDRESSES[host.name]}/24", "dev", "eth0")

    def start_sshd(self):
        """On the nodes."""
        keys = self.folder / ".ssh"
        keys.mkdir()
        for key in ("id_ed25519", "host_key"):
            self.login.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / key)
        (keys / "known_hosts").write_text("node* " + (keys / "host_key.pub").read_text())
        (keys / "sshd_config").write_text(
            f"HostKey {keys}/host_key\nAuthorizedKeysFile {keys}/id_ed25519.pub\nStrictModes no\n"
            "SetEnv TMPDIR=/run\n"
        )
        for node in self.nodes:
            node.run("mkdir", "/run/sshd")
            node.start("/usr/sbin/sshd", "-De", "-f", keys / "sshd_config", log=f"{node.name}.log")
            node.await_listener(22)

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def await_training(self, log):
        eventually(lambda: "samples/s" in self.read(log), timeout=120)

    def leftovers(self):
        programs = {"gradsync", "gradsync-torch", "mpirun", "prterun", "prted", "srun", "ssh"}
        programs |= {"orterun", "orted"}
        return [
            (host.name, *words[:4])
            for host in self.all
            for words in host.processes().values()
            if Path(words[0]).name in programs
        ]

    def assert_nothing_left(self):
        with contextlib.suppress(AssertionError):
            eventually(lambda: not self.leftovers(), timeout=30)
        assert self.leftovers() == []


@contextlib.contextmanager
def hosts_in(folder):
    with contextlib.ExitStack() as stack:
        yield Hosts(folder, stack)


def hosts_by_run(document):
    """Of a result whose runs all succeeded: how many hosts had a worker, and how many were used."""
    runs = json.loads(document)["runs"]
    assert all(run["status"] == "ok" and run["samples_per_second"] > 0 for run in runs), runs
    return {run["id"]: (run["worker_hosts"], run["hosts"]) for run in runs}
