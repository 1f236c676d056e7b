"""The package and the repository: installs, and files that come from the code."""

import ast
import importlib.util
import shutil
import subprocess
import sys

from harness import ROOT


def imports():
    for path in (ROOT / "a3c_ps").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield path, node.module
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


def test_one_file_uses_tensorflow_internals():
    users = {path.name for path, module in imports() if module.startswith("tensorflow.python")}
    assert users == {"remote.py"}


def test_generated_files_are_current():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "scripts/generate.py")
    generate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generate)
    for path, text in generate.generated().items():
        assert (ROOT / path).read_text() == text, "Run scripts/generate.py"


def test_the_wheel_installs_and_trains_outside_the_checkout(lab):
    """It is built from the files that the Dockerfile copies."""
    source, site = lab.path / "source", lab.path / "site"
    source.mkdir()
    for line in (ROOT / "k8s/Dockerfile").read_text().splitlines():
        for name in line.split()[1:-1] if line.startswith("COPY") else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", lab.path, source], check=True)
    (wheel,) = lab.path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", site, wheel], check=True)
    installed = {path.relative_to(site) for path in (site / "a3c_ps").rglob("*.py")}
    assert installed == {path.relative_to(ROOT) for path in (ROOT / "a3c_ps").rglob("*.py")}

    flags = ("--env=pong", "--max_steps=320", "--input_norm_steps=40", "--eval_max_steps=20")
    program = lab.spawn(site / "bin/a3c-ps", "launch", *flags, env={"PYTHONPATH": str(site)})
    assert program.wait() == 0, program.stderr
    assert "Video: runs/a3c-pong-s0/videos/" in program.stdout
