from pathlib import Path

import pytest

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.node.config import Config, load_config

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text=b"", environment=None, **flags):
        path = tmp_path / "node.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(flags, environment or {}, str(path))

    return load


def test_the_single_node_example_shows_the_defaults():
    config = load_config({}, {}, str(ROOT / "configs/single-node.toml"))
    assert config == Config(data_dir=str(Path.home() / "tinylog-data"))


def test_the_three_node_example_serves_each_of_its_peers():
    peers = tuple(f"log{n}.example.com:9092" for n in (1, 2, 3))
    for peer in peers:
        config = load_config({"advertise": peer}, {}, str(ROOT / "configs/three-nodes.toml"))
        assert (config.address, config.peers, config.auto_create_topics) == (peer, peers, False)


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in Config.__struct_fields__ if f"| `{name}` |" not in page] == []


def test_a_flag_wins_over_a_variable_which_wins_over_the_file(load):
    text = 'data_dir = "/file"\nlisten = "127.0.0.1:1"\nlog_level = "error"'
    environment = {"TINYLOG_DATA_DIR": "/variable", "TINYLOG_LISTEN": "127.0.0.1:2"}
    config = load(text, environment, data_dir="/flag", listen=None)
    assert (config.data_dir, config.listen, config.log_level) == ("/flag", "127.0.0.1:2", "error")


def test_variables_are_read_as_people_write_them(load):
    environment = {
        "TINYLOG_DATA_DIR": "~/data",
        "TINYLOG_PEERS": "127.0.0.1:9092, [::1]:9093,",
        "TINYLOG_AUTO_CREATE_TOPICS": "False",
        "TINYLOG_INSECURE": "1",
        "TINYLOG_LOG_LEVEL": "DEBUG",
        "TINYLOG_LISTEN": "",
        "TINYLOG_PORT": "tcp://10.0.0.1:9092",
    }
    assert load(environment=environment) == Config(
        data_dir=str(Path.home() / "data"),
        peers=("127.0.0.1:9092", "[::1]:9093"),
        auto_create_topics=False,
        insecure=True,
        log_level="debug",
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(load, tmp_path, encoding):
    config = load('# é\r\ndata_dir = "données"\r\n'.encode(encoding))
    assert config.data_dir == str(tmp_path / "données")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('data-dir = "d"', "no setting 'data-dir'; did you mean data_dir?"),
        ('LISTEN = "d"', "did you mean listen?"),
        ("peer = []", "did you mean peers?"),
        ("[node]", "there are data_dir, listen"),
        ("listen = 9092", "node.toml: listen cannot be 9092; it must be an address"),
        ('insecure = "maybe"', "insecure cannot be 'maybe'; it must be true or false"),
        ('log_level = "loud"', "it must be debug, info, warning or error"),
        ("peers = [1]", "it must be a list of addresses"),
        ('runtime_dir = "a\\u0000b"', "it must be a path"),
        ("listen = 127.0.0.1:9092", "not valid TOML: .*line 1"),
        pytest.param("peers = " + "[" * 5000, "not valid TOML", id="deep"),
        (b"# \xe9", "save it as UTF-8"),
        ('listen = "9092"', "not an address"),
        ('listen = "127.0.0.1:65536"', "not an address"),
        ('advertise = "a..b:9092"', "no valid host name"),
        ('listen = "0.0.0.0:9092"\ninsecure = true', "give --advertise"),
        ('listen = "0.0.0.0:9092"\nadvertise = "a:9092"', "pass --insecure"),
        ('peers = "127.0.0.1:9092,127.0.0.1:9092"', "twice"),
    ],
)
def test_a_bad_setting_says_what_is_wrong(load, text, reason):
    with pytest.raises(InvalidSettingError, match=reason.replace("?", r"\?")):
        load(text, data_dir="d")


def test_an_empty_value_leaves_the_default(load):
    assert load('runtime_dir = ""\nlisten = ""', data_dir="d") == Config(data_dir="d")


def test_a_bad_variable_is_named(load):
    with pytest.raises(InvalidSettingError, match="TINYLOG_INSECURE cannot be 'yes'"):
        load(environment={"TINYLOG_INSECURE": "yes"}, data_dir="d")


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(InvalidSettingError, match="--data-dir"):
        load_config({}, {}, None)
    with pytest.raises(InvalidSettingError, match=r"cannot read .*absent: No such file"):
        load_config({}, {}, str(tmp_path / "absent"))
