"""The project's image, built on stand-in bases, and a compose project that ends with its test."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT, run

CACHE = Path(os.environ["CCACHE_DIR"]).parent
LOCALE_VARIABLES = "LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES"


class Compose:
    """`docker compose` at the repository's root, with no variable but those of each call."""

    def __call__(self, *arguments, status=0, **variables):
        environment = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST", "DOCKER_CONFIG")}
        environment |= {
            "COMPOSE_FILE": "compose.yaml:deploy/checks/stand-ins.yaml",
            "CACHE": str(CACHE),
            "DOCKER_BUILDKIT": "0",  # Debian has no buildx.
        }
        options = {"cwd": ROOT, "env": environment | variables, "status": status, "timeout": 3600}
        return run("docker-compose", *arguments, **options)

    def up(self, *options, status=0, **variables):
        """Returns once every container is healthy, or has been refused."""
        return self(*options, "up", "--detach", status=status, **variables)

    def down(self, *options):
        self("--profile", "*", "down", *options)

    def containers(self, *services):
        """What the engine knows of each container, running or not."""
        names = self("--profile", "*", "ps", "--all", "--quiet", *services).split()
        return json.loads(run("docker", "inspect", *names)) if names else []

    def log(self, *services):
        return self("--profile", "*", "logs", *services)

    def shell(self, service, script):
        return self("exec", "--no-tty", service, "sh", "-c", script)


def make_stand_ins(folder):
    debian = os.environ["DEBIAN_TAR"]
    run("docker", "import", debian, "imported-debian")
    # ccache knows the compiler by its path and by its time, which only this format keeps exactly.
    tree = folder / "tree.tar"
    cached = os.environ["CONDA_PREFIX"], CACHE / "ccache"
    packing = subprocess.run(["tar", "--create", "--format=posix", "--file", tree, *cached])
    assert packing.returncode <= 1  # 1 means that another build wrote to the cache meanwhile.
    run("tar", "--concatenate", "--file", tree, debian)
    # It also tells locales apart.
    locale = [f"--change=ENV {k}={v}" for k, v in os.environ.items() if k in LOCALE_VARIABLES]
    run("docker", "import", *locale, tree, "imported-debian-with-cache", timeout=1800)
    tree.unlink()
    recipe = Path(__file__).with_name("stand-ins.Dockerfile").read_text()
    for stage in ("base", "prometheus", "build"):
        run("docker", "build", "--target", stage, "--tag", f"stand-in-{stage}", "-", input=recipe)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    assert "gradsync-engine" in os.environ.get("DOCKER_HOST", ""), "run deploy/check instead"
    make_stand_ins(tmp_path_factory.mktemp("stand-ins"))
    project = Compose()
    project("up", "--no-start")  # Builds, as a user's first `up` does.
    project.down("--volumes")
    return "gradsync:local"


@pytest.fixture
def compose(image):
    project = Compose()
    yield project
    print(project.log())
    project.down("--volumes")
