"""What a node refuses to start with, and `tinylog user`."""

import asyncio
import stat

import pytest

from tests.security.secured import make_files
from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.node.config import load_config
from tinylog_raft.security.policy import load_security
from tinylog_raft.security.users import Users

WIDE = {"listen": "0.0.0.0:9092", "advertise": "a:9092"}
EXTERNAL = {"external_listen": "0.0.0.0:9192", "external_advertise": "a:9192"}
PEERS = {"peers": "127.0.0.1:9092,127.0.0.1:9093"}


def config(**flags):
    return load_config({"data_dir": "data"} | flags, {}, None)


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (WIDE, "pass --insecure"),
        (EXTERNAL, "0.0.0.0:9192 could read"),
        (WIDE | {"tls_cert": "c", "tls_key": "k"}, "pass --insecure"),
        (PEERS | {"users_file": "u"}, "--cluster-secret-file"),
        (PEERS | {"users_file": "u", "insecure": True}, "--cluster-secret-file"),
        ({"tls_cert": "c"}, "both --tls-cert and --tls-key"),
        ({"tls_ca": "c"}, "both --tls-cert and --tls-key"),
        ({"external_listen": "0.0.0.0:9192"}, "give --external-advertise"),
        ({"external_advertise": "a:9192"}, "needs --external-listen"),
        ({"rebuild_after": "soon"}, "must be a duration"),
        ({"move_rate": 0}, "above zero"),
    ],
)
def test_refused_settings(flags, refusal):
    with pytest.raises(InvalidSettingError, match=refusal):
        config(**flags)


@pytest.mark.parametrize("flag", ["insecure", "users_file", "cluster_secret_file"])
def test_what_allows_listening_beyond_loopback(flag):
    assert config(**WIDE, **{flag: "true"}).exposed == "0.0.0.0:9092"


def test_quantities():
    assert (config().rebuild_after, config().move_rate) == (600, 16 << 20)
    given = config(rebuild_after="1500ms", move_rate="1MiB")
    assert (given.rebuild_after, given.move_rate) == (1.5, 1 << 20)


@pytest.mark.parametrize(
    ("name", "content", "refusal"),
    [
        ("tls_cert", "hunter2", "not a PEM certificate and its key"),
        ("tls_key", "hunter2", "not a PEM certificate and its key"),
        ("tls_ca", "hunter2", "holds no PEM certificate"),
        ("cluster_secret_file", "hunter2" + "\n" * 20, "shorter than 16 bytes"),
        ("users_file", "kim:hunter2", "not a users file"),
        ("users_file", 'kim = "hunter2"', "entry 1 .* hashed password"),
        ("users_file", '[kim]\nrole = "read"\nSCRAM-SHA-256 = "hunter2"', "hashed password"),
    ],
)
def test_a_bad_file_is_named_but_not_quoted(tmp_path, name, content, refusal):
    paths = {setting: str(path) for setting, path in vars(make_files(tmp_path)).items()}
    (tmp_path / name).write_text(content)
    with pytest.raises(InvalidSettingError, match=refusal) as error:
        load_security(**paths)
    assert paths[name] in str(error.value)
    assert "hunter2" not in str(error.value).replace(str(tmp_path), "")
    (tmp_path / name).unlink()
    with pytest.raises(InvalidSettingError, match=f"cannot read .*/{name}: No such file"):
        load_security(**paths)


def test_the_user_command(tinylog, tmp_path):
    path = tmp_path / "users"
    tinylog.env["TINYLOG_USERS_FILE"] = str(path)

    def role_with(password):
        user = asyncio.run(Users(path).log_in("kim@example.com", password))
        return user and user.role

    tinylog("user", "add", "kim@example.com", input=" hunter2 \r\n")
    assert role_with(b" hunter2 ") == "read"
    assert "hunter2" not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o640)
    tinylog("user", "alter", "kim@example.com", "--role", "admin", "--new-password", input="new")
    assert (role_with(b" hunter2 "), role_with(b"new")) == (None, "admin")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640

    before = path.read_text()
    assert "already has" in tinylog.fails("user", "add", "kim@example.com", input="a")
    assert "letters" in tinylog.fails("user", "add", 'a"]', input="a")
    assert "a password is" in tinylog.fails("user", "add", "lee")
    assert "hunter2" not in tinylog.fails("user", "add", "lee", "hunter2", returncode=2)
    assert "--force" in tinylog.fails("user", "remove", "kim@example.com", returncode=2)
    assert path.read_text() == before
    listed = tinylog("user", "list", "--json").json()
    assert listed == {"users": [{"name": "kim@example.com", "role": "admin"}]}
    tinylog("user", "remove", "kim@example.com", "--force")
    assert role_with(b"new") is None
