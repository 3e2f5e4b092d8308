"""Reading a module from a folder or an archive."""

import io
import os
import shutil
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest

from moorage.actors.coordinator.record.modules import inspect
from moorage.model import modules
from moorage.model.errors import UsageError
from moorage.model.files import Entry, encode_manifest
from moorage.runtime.blobs import BlobStore
from moorage.web.client.module_files import read_module
from tests.modules.folders import declaration, write_module


def tar_with(folder, name, **fields):
    with tarfile.open(path := folder / "module.tar.gz", "w:gz") as archive:
        for each, data, more in ("module.toml", declaration().encode(), {}), (name, b"", fields):
            info = tarfile.TarInfo(each)
            info.size = len(data)
            for field, value in more.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(data))
    return str(path)


def zip_with(folder, name, mode=stat.S_IFREG):
    with zipfile.ZipFile(path := folder / "module.zip", "w") as archive:
        archive.writestr("module.toml", declaration())
        info = zipfile.ZipInfo(name)
        info.external_attr = mode << 16
        archive.writestr(info, "/etc")
    return str(path)


def test_the_same_files_are_the_same_version_in_a_folder_a_tar_and_a_zip(tmp_path):
    folder = write_module(tmp_path, "tally", files={"bin/run": "#!/bin/sh\n", ".gitignore": "*.key"})
    plain = read_module(str(folder))
    for debris in "__pycache__/a.pyc", ".git/config", "._bin":
        (folder / debris).parent.mkdir(exist_ok=True)
        (folder / debris).touch()
    (folder / "module.toml").chmod(0o600)
    for kind, inside in ("gztar", "tally"), ("zip", "tally"), ("tar", "."):
        packed = shutil.make_archive(tmp_path / "m", kind, folder if inside == "." else tmp_path, inside)
        assert read_module(packed).digest == plain.digest
    (folder / "ignored.key").touch()
    assert read_module(str(folder / "module.toml")).digest == plain.digest
    assert {entry.path: entry.mode for entry in plain.entries}["bin/run"] == 0o755


@pytest.mark.parametrize("pack", [tar_with, zip_with])
@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "{}/out"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, pack, name):
    with pytest.raises(UsageError, match="leaves the module's folder"):
        read_module(pack(tmp_path, name.format(tmp_path)))


def test_links_devices_and_clashing_names_are_refused(tmp_path):
    for kind in tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.CHRTYPE:
        with pytest.raises(UsageError, match="plain files only"):
            read_module(tar_with(tmp_path, "link", type=kind, linkname="module.toml"))
    with pytest.raises(UsageError, match="plain files only"):
        read_module(zip_with(tmp_path, "link", stat.S_IFLNK))
    os.symlink(tmp_path, (folder := write_module(tmp_path, "tally")) / "link")
    with pytest.raises(UsageError, match="plain files only"):
        read_module(str(folder))
    for name, words in ("module.toml", "one path twice"), ("module.toml/x", "beneath a file"):
        with pytest.raises(UsageError, match=words):
            read_module(tar_with(tmp_path, name))


def test_too_much_is_refused_before_it_is_read_and_damage_is_named(tmp_path):
    with (write_module(tmp_path, "tally") / "sparse").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(UsageError, match="at most 256 MiB"):
        read_module(str(tmp_path / "tally"))
    with zipfile.ZipFile(many := tmp_path / "many.zip", "w") as archive:
        for number in range(modules.FILES + 1):
            archive.writestr(str(number), "")
    with pytest.raises(UsageError, match="at most 2,000 files"):
        read_module(str(many))
    os.truncate(cut := tar_with(tmp_path, "other"), 100)
    with pytest.raises(UsageError, match="nor a sound tar or zip"):
        read_module(cut)


def test_a_zip_that_is_damaged_at_any_byte_is_read_or_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "module.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("\xe9/module.toml", declaration())
    sound = path.read_bytes()
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + b"\xff" + sound[at + 1 :])
        with suppress(UsageError):
            read_module(str(path))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (Entry("../out", "folder"), "leaves"),
        (Entry("link", "link", "/etc"), "not a plain file"),
        (Entry("other", "file", size=1), "not of the size"),
    ],
)
def test_the_coordinator_checks_the_files_for_itself(tmp_path, entry, words):
    blobs = BlobStore(tmp_path, durable=False)
    own = blobs.add(declaration().encode())
    entries = [Entry("module.toml", "file", own.digest, own.size), entry._replace(source=own.digest)]
    with pytest.raises(UsageError, match=words):
        inspect(blobs, blobs.add(encode_manifest(entries)).digest)


def test_a_harmful_first_header_never_reaches_tarfile(tmp_path, monkeypatch):
    with tarfile.open(path := tmp_path / "module.tar", "w") as archive:
        (info := tarfile.TarInfo("module.toml")).pax_headers = {"comment": "1" * 4000}
        archive.addfile(info)
    monkeypatch.setattr(tarfile.TarInfo, "_proc_pax", lambda *_: pytest.fail("it was parsed"))
    with pytest.raises(UsageError, match="nor a sound tar"):
        read_module(str(path))
