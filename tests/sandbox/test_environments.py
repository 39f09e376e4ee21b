"""Getting a project's own tests to run."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import fleet_agent
from fleet_agent.sandbox.protocol import File
from fleet_agent.sandbox.requirements import declared
from tests.support import CALC, FIX, committed

SRC = {"src/calc.py": CALC["calc.py"], "tests/test_calc.py": CALC["test_calc.py"]}
EXTENSION = """
    #include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
    PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
    """


def environment(folder, *paths):
    """A project's .venv. It borrows our pytest, so that nothing is downloaded."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    packages = next((folder / ".venv").glob("lib/*/site-packages"))
    ours = Path(pytest.__file__).parent.parent
    borrowed = ("pytest", "pytest-*", "_pytest", "pluggy*", "iniconfig", "packaging", "pygments", "py.py")
    subprocess.run(["cp", "-r", *(path for name in borrowed for path in ours.glob(name)), packages], check=True)
    (packages / "project.pth").write_text("".join(f"{path}\n" for path in paths))
    return packages


def test_an_editable_install_imports_the_patched_copy(repo, script):
    folder = repo({"code/calc.py": "import helper\n" + CALC["calc.py"], "tests/test_calc.py": CALC["test_calc.py"]})
    (environment(folder, folder / "code") / "helper.py").write_text("")
    script(FIX)
    assert fleet_agent.fix(folder).status == "solved"


def test_an_installed_copy_does_not_hide_the_source(repo, script):
    folder = repo(SRC)
    (environment(folder) / "calc.py").write_text("def add(a, b): return a + b\ndef double(a): return 2 * a\n")
    script(FIX)
    assert fleet_agent.fix(folder).status == "solved"


def test_a_missing_dependency_is_an_environment_fault(repo):
    result = fleet_agent.fix(
        repo(CALC | {"calc.py": "import left_pad_for_python\n" + CALC["calc.py"]}), model="unused/model"
    )
    assert (result.exit_code, result.attempts) == (3, 0)
    assert "left_pad_for_python" in result.error and "Install" in result.error


def test_the_copy_has_uncommitted_work_links_and_extensions_but_no_secrets(repo):
    test = """
        import os, socket, fast, untracked

        def test_copy():
            assert open("data.txt").read() == open("link.txt").read() == "edited"
            assert not any(map(os.path.lexists, ["secret.key", ".env", "outside.txt"]))

        def test_loopback():
            with socket.create_server(("127.0.0.1", 0)) as server:
                socket.create_connection(server.getsockname()).close()
        """
    folder = repo({"test_copy.py": test, "data.txt": "committed", ".gitignore": "*.key\n*.so\n", "fast.c": EXTENSION})
    (folder / "link.txt").symlink_to("data.txt")
    (folder / "outside.txt").symlink_to(repo({"private": "x"}, "elsewhere") / "private")
    committed(folder)
    repo({"data.txt": "edited", "untracked.py": "", "secret.key": "x", ".env": "TOKEN=x"})
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "fast.c", "-o", "fast.so"],
        cwd=folder,
        check=True,
    )
    result = fleet_agent.fix(folder, model="unused/model")
    assert result.status == "nothing_to_fix", result
    assert "outside.txt" in result.warnings[0]


def test_addopts_cannot_hide_a_result(repo, script):
    script({"add": ["return a * b - 1", "return a + b"]})
    result = fleet_agent.fix(repo(SRC | {"pytest.ini": "[pytest]\naddopts = -x -q --pdb\n"}))
    assert (result.status, result.attempts) == ("solved", 2)


def test_docker_builds_an_image_from_what_is_declared_and_keeps_it(repo, script, engine, monkeypatch, tmp_path):
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    with zipfile.ZipFile(wheels / "helper-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("helper.py", "")
        wheel.writestr("helper-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: helper\nVersion: 1.0\n")
        wheel.writestr("helper-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("helper-1.0.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    manifest = f"[dependency-groups]\ntest = ['helper']  # {os.urandom(8).hex()}\n"
    folder = repo(SRC | {"pyproject.toml": manifest, "tests/conftest.py": "import helper"})
    script(FIX)
    first = fleet_agent.fix(folder, apply=True)
    assert first.status == "solved", first
    tag = first.sandbox.removeprefix("docker (").removesuffix(")")
    image = engine.images.get(tag)
    assert not any("PIP_" in entry for entry in image.attrs["Config"]["Env"] or ())
    second = fleet_agent.fix(folder)
    assert (second.status, second.sandbox, engine.images.get(tag).id) == ("nothing_to_fix", first.sandbox, image.id)
    engine.images.remove(tag, force=True)


def test_a_failing_setup_step_is_named(repo, engine):
    result = fleet_agent.fix(repo(CALC), sandbox={"kind": "docker", "setup": "echo no luck; false"})
    assert result.exit_code == 3 and "no luck" in result.error


def test_docker_asked_for_and_absent_is_an_environment_fault(repo):
    result = fleet_agent.fix(repo(CALC), sandbox="docker")
    assert result.exit_code == 3 and "--sandbox local" in result.error


def test_declared_needs():
    project = {"name": "p", "dependencies": ["a"], "optional-dependencies": {"test": ["b", "p[x]"], "docs": ["c"]}}
    groups = {"test": ["d", {"include-group": "more"}], "more": ["e", {"include-group": "test"}]}
    names = ("requirements.txt", "requirements-test.txt", "docs/requirements.txt")
    files = {name: File(0o100644, b"") for name in names} | {".python-version": File(0o100644, b"3.10.4\n")}
    needs = declared(files, {"project": project, "dependency-groups": groups})
    assert (needs.requirements, needs.files, needs.python) == (("a", "b", "d", "e"), names[:2], "==3.10.*")
