"""Compiles the record loops. Without a C compiler the same source runs as plain Python."""

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = cythonize(
    [Extension("tinylog_raft.records._loops", ["tinylog_raft/records/_loops.py"])],
    build_dir="build",
)
for extension in extensions:
    extension.optional = True  # cythonize() drops this when it is set beforehand.

setup(ext_modules=extensions)
