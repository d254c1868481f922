from tinylog_raft.testing.damage import cut_tail, flip_bit


def test_a_flip_is_mended_only_when_the_file_changes_there(tmp_path):
    segment = tmp_path / "0.log"
    segment.write_bytes(bytes(100))
    flip = flip_bit(segment, position=50, bit=3)
    assert segment.read_bytes() == bytes(50) + b"\x08" + bytes(49)
    assert cut_tail(segment, 49) == 49
    assert not flip.is_mended()
    segment.write_bytes(bytes(100))
    assert flip.is_mended()


def test_damage_stays_inside_the_file(tmp_path):
    segment = tmp_path / "0.log"
    segment.write_bytes(bytes(10))
    assert flip_bit(segment, position=10, bit=0) is None
    assert cut_tail(segment, 1000) == 10
    assert segment.read_bytes() == b""
