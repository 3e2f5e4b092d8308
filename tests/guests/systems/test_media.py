"""What is wrong with a user's files is said before an install starts."""

import random

import pytest

from moorage.guests.vm.macos import hardware
from moorage.guests.vm.macos import medium as macos
from moorage.guests.vm.windows import medium as windows
from moorage.model.errors import FieldError
from moorage.model.guests import MEDIUM_FILE
from tests.guests.systems.media import HOME, PRO, SERVER, SMC_KEY, macos_files, windows_files

KEY = "ABCDE-12345-FGHIJ-67890-KLMNO"


def readers(files, **replaced):
    def reader(source):
        def read(offset, size):
            if isinstance(source, bytes | bytearray):
                return bytes(source[offset : offset + size])
            with open(source, "rb") as file:
                file.seek(offset)
                return file.read(size)

        return read

    return {name: reader(source) for name, source in (files | replaced).items() if source is not None}


@pytest.fixture(scope="module")
def retail(tmp_path_factory):
    return windows_files(tmp_path_factory.mktemp("retail"), HOME, PRO)


@pytest.mark.parametrize(
    ("options", "index", "key"),
    [
        ({}, 2, "W269N-WFGWX-YVC9B-4J6C9-T83GX"),
        ({"edition": "home", "product-key": KEY.lower()}, 1, KEY),
        ({"edition": "Windows 11 Pro", "product-key": KEY}, 2, KEY),
        ({"edition": "1", "product-key": KEY}, 1, KEY),
    ],
)
def test_an_edition_is_chosen_by_name_or_number_and_is_pro_otherwise(retail, options, index, key):
    selection = windows.select(readers(retail), options)
    assert (selection.edition.index, selection.edition.language, selection.key) == (index, "de-DE", key)


@pytest.mark.parametrize(
    ("options", "replaced", "said"),
    [
        (
            {"edition": "Ultimate"},
            {},
            "no one edition called 'Ultimate'.*1: Windows 11 Home; 2: Windows 11 Pro",
        ),
        ({"edition": "Home"}, {}, "Windows 11 Home cannot be installed unattended with no --product-key"),
        ({"product-key": f"{KEY}</Key>"}, {}, "five groups"),
        ({"colour": "red"}, {}, "no option 'colour'"),
        ({}, {"git.exe": None}, "needs --git"),
        ({}, {"node.msi": b"<html>"}, "--node is another kind of file"),
        ({}, {MEDIUM_FILE: b""}, "not the image of a disc"),
    ],
)
def test_a_wrong_windows_request_is_refused(retail, options, replaced, said):
    with pytest.raises(FieldError, match=said):
        windows.select(readers(retail, **replaced), options)


@pytest.mark.parametrize(
    ("editions", "options", "said"),
    [
        ([], {}, "has no sources/install.wim"),
        ([PRO], {"udf": False}, "some other disc"),
        ([PRO], {"uefi": False}, "cannot start an x64 machine by UEFI"),
        ([PRO | {"ARCH": "12"}], {}, "no Windows for x64"),
        ([PRO | {"VERSION/BUILD": "7601"}], {}, "older than"),
        ([SERVER, SERVER | {"name": "Core"}], {}, "several editions"),
    ],
)
def test_a_wrong_iso_is_refused(tmp_path, editions, options, said):
    with pytest.raises(FieldError, match=said):
        windows.select(readers(windows_files(tmp_path, *editions, **options)), {})


def test_an_evaluation_in_an_esd_file_takes_no_key(tmp_path):
    files = readers(windows_files(tmp_path, SERVER, image="install.esd"))
    assert windows.select(files, {}).key == ""
    with pytest.raises(FieldError, match="takes no --product-key"):
        windows.select(files, {"product-key": KEY})


def test_a_download_that_broke_off_is_refused(retail):
    whole = retail[MEDIUM_FILE].read_bytes()
    with pytest.raises(FieldError, match="not downloaded to its end"):
        windows.select(readers(retail, medium=whole[: whole.index(b"MSWIM") + 1024]), {})


def test_damage_to_any_part_that_is_read_gives_a_plain_error_and_a_bounded_read(retail):
    whole, parts, chance, refused = bytearray(retail[MEDIUM_FILE].read_bytes()), [], random.Random(7), 0

    def read(offset, size):
        assert size <= windows.MAX_READ_BYTES
        parts.append((offset, min(size, 420)))
        return bytes(whole[offset : offset + size])

    windows.editions(read)
    for offset, size in sorted(set(parts)) * 20:
        before = whole[offset : offset + size]
        for _ in range(size // 20 + 1):
            whole[offset + chance.randrange(size)] = chance.choice([0, 255, chance.randrange(256)])
        try:
            windows.editions(read)
        except FieldError:
            refused += 1
        whole[offset : offset + size] = before
    assert refused


@pytest.mark.parametrize(
    ("replaced", "said"),
    [
        ({MEDIUM_FILE: b"koly" * 999}, "hdiutil convert"),
        ({MEDIUM_FILE: bytes(1024) + b"H+"}, "recovery image needs a network"),
        ({"opencore.img": b"QFI\xfb" + bytes(999)}, "qemu-img convert"),
        ({"smc.key": b'"\n[device]\ndriver = "x'.ljust(64, b"x")}, "64 characters"),
        ({"tools.dmg": None}, "needs --tools"),
    ],
)
def test_wrong_macos_files_are_refused(tmp_path, replaced, said):
    files = macos_files(tmp_path)
    assert macos.select(readers(files), {}) == SMC_KEY
    with pytest.raises(FieldError, match=said):
        macos.select(readers(files, **replaced), {})


@pytest.mark.parametrize(
    ("arch", "maker", "flags", "said"),
    [
        ("x86_64", "Apple Inc.\n", "avx avx2 bmi2", ""),
        ("x86_64", "Apple Inc.\n", "avx avx512_avx2x", "AVX2"),
        ("x86_64", "Dell Inc.\n", "avx avx2", "licence"),
        ("x86_64", None, "avx avx2", "licence"),
        ("aarch64", "Apple Inc.\n", "", "Intel"),
    ],
)
def test_macos_needs_an_intel_mac_with_avx2(tmp_path, arch, maker, flags, said):
    for name, text in ("sys/class/dmi/id/sys_vendor", maker), ("proc/cpuinfo", f"flags\t: {flags}\n"):
        if text:
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(text)
    lack = hardware.lacks(arch, tmp_path)
    assert said in lack and bool(lack) == bool(said)
