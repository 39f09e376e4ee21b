"""No registry is needed: the default image, with this machine's Node in it, stands for the official one."""

import io
import json
import shutil
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from fleet_agent.sandbox import choice
from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE
from fleet_agent.sandbox.environments.toolchain_images import image_recipe
from tests.runners.conftest import need
from tests.support import lay_out

TEST = 'require("node:test")("halves", () => require("node:assert").equal(require("./half")(8), 4));'


@pytest.mark.parametrize(
    ("command", "files", "base", "install"),
    [
        ("jest", {"package.json": b"{}", "pnpm-lock.yaml": b"", ".nvmrc": b"v20.1"}, "node:20", "--frozen-lockfile"),
        ("make test", {"go.mod": b"go 1.21\ntoolchain go1.23.4"}, "golang:1.23", "go mod download"),
        ("cargo test", {"Cargo.toml": b"", "rust-toolchain.toml": b'channel = "1.80"'}, "rust:1.80", "cargo fetch"),
    ],
)
def test_the_image_follows_the_projects_version_and_lock(command, files, base, install):
    found = image_recipe(command, files)
    assert found.base == base and install in found.install


def test_a_python_project_keeps_its_image_though_it_has_a_package_json():
    assert image_recipe("mypy .", {"package.json": b"{}", "a.py": b""}) is None


@pytest.fixture
def node_image(engine, monkeypatch):
    need("npm")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(Path(shutil.which("node")).resolve(), "bin/node")
        archive.add(Path(shutil.which("npm")).resolve().parents[1], "lib/npm")
        link = tarfile.TarInfo("bin/npm")
        link.type, link.linkname = tarfile.SYMTYPE, "../lib/npm/bin/npm-cli.js"
        archive.addfile(link)
    container = engine.containers.create(DEFAULT_IMAGE, "true")
    container.put_archive("/usr/local", buffer.getvalue())
    image = container.commit()
    container.remove()
    monkeypatch.setattr(choice, "image_recipe", lambda *given: replace(image_recipe(*given), base=image.id))
    yield
    for built in engine.images.list("fleet-agent-project"):
        if built.attrs.get("Parent") == image.id:
            built.remove(force=True)
    if image.id in [other.id for other in engine.images.list(all=True)]:
        image.remove(force=True)


def test_docker_installs_what_the_lock_names(node_image, repo, opened, tmp_path):
    library = {"package.json": '{"name": "divide", "version": "1.0.0"}', "index.js": "module.exports = (a, b) => a / b"}
    package = {"scripts": {"test": "node --test"}, "dependencies": {"divide": "file:divide-1.0.0.tgz"}}
    half = 'module.exports = (n) => require("divide")(n, 3);\n'
    folder = repo({"package.json": json.dumps(package), "half.js": half, "half.test.js": TEST})
    for command in (["pack", lay_out(tmp_path / "divide", library)], ["install", "--package-lock-only"]):
        subprocess.run(["npm", *command, "--offline", "--silent"], cwd=folder, check=True)

    project = opened(folder, sandbox="docker")
    assert list(project.failing) == ["half.test.js::halves"] and not (folder / "node_modules").exists()
    assert project.judge("half.js", "3", "2").clears
