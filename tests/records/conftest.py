import importlib.util
import os
from pathlib import Path

import pytest

from tinylog_raft.records import _loops, codec, validate


@pytest.fixture(scope="session")
def plain_loops():
    source = Path(codec.__file__).with_name("_loops.py")
    spec = importlib.util.spec_from_file_location("plain_loops", source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def compiled_loops():
    if not _loops.COMPILED:
        assert os.environ.get("CI") != "true", "the codec was not compiled"
        pytest.skip("the codec was installed without a C compiler")
    return _loops


@pytest.fixture(scope="module", params=["compiled_loops", "plain_loops"])
def each_codec(request):
    loops = request.getfixturevalue(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "_loops", loops)
        patch.setattr(validate, "_loops", loops)
        yield
