import ntpath
import os

import pytest

from moorage.model.errors import MoorageError
from moorage.model.settings import Settings, parse_settings


def test_a_file_as_notepad_saves_it_reads_like_a_clean_one():
    saved = (
        b'\xef\xbb\xbfretention = "1d"\r\n\r\n[node]\r\nmemory = "1.5g"\r\nshare_read = "/data"\r\ncpus = 3'
    )
    expected = Settings(retention=86400, node_memory=3 << 29, node_share_read=("/data",), node_cpus=3)
    assert parse_settings(saved, "f") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("retention = 7d", "f is not valid TOML"),
        pytest.param("lease = " + ("{" + "a." * 30 + "a = ") * 40 + "1" + "}" * 40, "too deeply", id="deep"),
        pytest.param("lease = 0x" + "f" * 5000, "more than 64 bits", id="huge"),
        ("lease = 0.1", "f: lease: it must be at least a second"),
        ("node = 3", "there is no setting node"),
        ("node.cpus = true", "f: node.cpus: 'True' is not a number"),
        ("node.name = 'a b'", "cannot be a name"),
        ("node.share_read = ['data']", "must be an absolute path"),
        ("node.share_net = ['10.0.0.1']", "has no port"),
        ("backup.folder = '~no-such-user/backups'", "must be an absolute path"),
        ("backup.keep = 0", "a whole number from 1"),
        ("owner.idle = 'soon'", "f: owner.idle"),
    ],
)
def test_a_mistake_names_the_file_the_setting_and_the_cause(text, cause):
    with pytest.raises(MoorageError, match=cause):
        parse_settings(text.encode(), "f")


def test_settings_that_windows_powershell_wrote_are_read():
    assert parse_settings("[node]\r\ncpus = 3\r\n".encode("utf-16"), "config.toml").node_cpus == 3


def test_a_node_on_windows_can_share_a_folder_on_a_drive(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "isabs", ntpath.isabs)
        found = parse_settings(rb"node.share_read = ['D:\data', 'C:/tools']", "f")
    assert found.node_share_read == ("D:\\data", "C:/tools")
