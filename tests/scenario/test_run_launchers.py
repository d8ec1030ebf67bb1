"""`gcscache run` warns when it wraps a launcher whose workers would not reach the daemon, and runs it all the same."""

import contextlib
import os
import subprocess

import pytest

RAY_REMEDY = "gcscache run -- ray start --block"


@pytest.fixture
def warning(cache, tmp_path):
    """What `run` says about a command, whose program is a stand-in in an environment that has Ray."""
    (tmp_path / "env/lib/python3.13/site-packages/ray").mkdir(parents=True)
    programs = tmp_path / "env/bin"
    programs.mkdir()

    def run(program, *arguments, **variables):
        (programs / program).write_text("#!/bin/sh\necho ran\n")
        (programs / program).chmod(0o755)
        variables |= {"PATH": f"{programs}:{os.environ['PATH']}", "RAY_TMPDIR": str(tmp_path)}
        result = cache.command("run", "--", program, *arguments, environment=variables)
        assert (result.returncode, result.stdout) == (0, "ran\n")
        return result.stderr

    return run


@contextlib.contextmanager
def raylet(tmp_path, **variables):
    """What `ray start` leaves on a node. tests/clients/test_recipes.py has the real one."""
    (tmp_path / "ray").mkdir(exist_ok=True)
    (tmp_path / "ray/ray_current_cluster").write_text("127.0.0.1:6379")
    program = tmp_path / "ray/raylet"
    program.write_text("#!/bin/sh\necho up\nread -r _\n")
    program.chmod(0o755)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, f"--temp_dir={tmp_path}/ray"], env=variables, **pipes) as process:
        process.stdout.readline()
        yield


def test_launchers_of_other_nodes_are_told_to_go_outside(warning):
    for program in ("srun", "mpirun", "mpiexec"):
        assert f"Write instead: {program} [FLAG...] gcscache run -- COMMAND" in warning(program, "-n2", "python")
    assert "write in its script: srun gcscache run -- COMMAND" in warning("sbatch", "job.sh")
    assert warning("torchrun", "srun") == ""


def test_ray_cluster_elsewhere_is_warned_of(warning):
    assert RAY_REMEDY in warning("ray", "job", "submit")
    assert RAY_REMEDY in warning("python", RAY_ADDRESS="ray://head.invalid:10001")
    assert warning("python", RAY_ADDRESS="local") == warning("ray", "start", RAY_ADDRESS="auto") == ""


def test_ray_cluster_on_this_node_is_warned_of_unless_it_was_started_under_run(cache, warning, tmp_path):
    with raylet(tmp_path):
        assert RAY_REMEDY in warning("python")
        assert cache.command("run", "true", environment={"RAY_TMPDIR": str(tmp_path)}).stderr == ""
    assert warning("python") == "", "its note is stale"

    with raylet(tmp_path, STORAGE_EMULATOR_HOST=cache.url):
        assert warning("python") == warning("python", RAY_ADDRESS="auto") == warning("ray", "job", "submit") == ""
