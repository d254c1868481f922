"""A copy of the compiled codec with AddressSanitizer, built outside the checkout."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "tinylog_raft/records/_loops.py"


def build(directory):
    """Returns the variables with which a process can load it."""
    import atheris

    for suffix in (".py", ".pxd"):
        shutil.copy(SOURCE.with_suffix(suffix), directory)
    flags = ["-fPIC", "-O1", "-g", "-fwrapv", f"-I{sysconfig.get_path('include')}"]
    for command in (
        [sys.executable, "-m", "cython", "_loops.py"],
        ["gcc", "-c", "-fsanitize=address", *flags, "_loops.c"],
        # Linked to no sanitizer: beside gcc's own, atheris would see no coverage.
        ["gcc", "-shared", "_loops.o", "-o", "_loops.so"],
    ):
        subprocess.run(command, cwd=directory, check=True)
    return {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1:quarantine_size_mb=64",
        "PYTHONMALLOC": "malloc",  # Python's own pools would hide overruns of small objects.
    }


def load(directory):
    return import_file(directory / "_loops.so")


def import_file(path):
    spec = importlib.util.spec_from_file_location("_loops", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
