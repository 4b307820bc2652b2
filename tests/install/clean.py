"""Installing as a user would, into a clean environment outside the checkout. It needs a package index."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import millpond as mp

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MILLPOND", "GIT_"))}


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), env=CLEAN, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def repository():
    """What git knows of the checkout as it is now, committed or not."""
    for name in run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (target := Path("clone", name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target)
    for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run("git", "-C", "clone", "-c", "user.name=test", "-c", "user.email=test@localhost", *step)
    return Path("clone").absolute()


def wheel():
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", repository())
    shutil.rmtree("clone")
    return next(Path("dist").glob("*.whl")).absolute()


def git_url():
    return f"git+{repository().as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_install(source):
    venv.create("clean", symlinks=True)
    python, command = Path("clean/bin/python").absolute(), Path("clean/bin/millpond").absolute()
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", source())
    installed = set(re.findall(r"(?m)^[\w-]+", run(*pip, "list", "--format", "freeze").lower()))
    assert not installed & {"ray", "pandas", "polars", "s3fs"}

    (package,) = Path("clean").glob("lib/*/site-packages/millpond")
    assert shipped(package) == shipped(ROOT / "src/millpond") > {"py.typed"}
    assert run(command, "--version") == run(python, "-m", "millpond", "--version") == f"millpond {mp.__version__}\n"
    assert "--memory" in run(command, "completion", "zsh")
    assert "Peak memory" in run(command, "demo", "--rows", "1000000", "--scratch", "scratch")

    assert "'millpond[s3] @ " in run(command, "sql", "SELECT 1", "-o", "s3://bucket/out/", status=2)
    assert "'millpond[ray] @ " in run(command, "sql", "SELECT 1", "--address", "127.0.0.1:1", status=2)
    program = (python, "-c", "import millpond as mp; print(mp.range(3).to_polars().height)")
    run(*pip, *shlex.split(run(*program, status=1).rpartition("Add it with: pip ")[2]), "--no-compile")
    assert run(*program) == "3\n"


def shipped(package):
    return {str(path.relative_to(package)) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}
