"""The .msi, from moorage.wxs: by WiX on Windows, and elsewhere by wixl."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from moorage import __version__
from moorage.installers import programs
from moorage.installers.packages import payload
from moorage.installers.packages.build import HERE, STEP_SECONDS, SYSTEM_HERE, Build, need
from moorage.model.errors import MoorageError

_NAMESPACE = "http://schemas.microsoft.com/wix/2006/wi"
_WIX = f"{{{_NAMESPACE}}}"
# The bits of a custom action's type, from msidefs.h.
_EXE_FROM_PACKAGE = 0x12
_ACTION_BITS = {
    ("Return", "ignore"): 0x40,
    ("Execute", "deferred"): 0x400,
    ("Execute", "rollback"): 0x500,
    ("Impersonate", "no"): 0x800,
    ("HideTarget", "yes"): 0x2000,
}
# Migrate features, and take the highest version as included.
_UPGRADE_SAME_VERSION = 0x1 | 0x200


def make(build: Build) -> Path:
    if SYSTEM_HERE == "windows":
        need(str(_wix("candle")), "install WiX 3.14: choco install wixtoolset")
    elif build.arch == "arm64":
        raise MoorageError("wixl cannot make an .msi for ARM64; build that one on Windows, with WiX 3.14")
    else:
        need("wixl", "install wixl and msitools")
        need("msibuild", "install msitools")
    payload.assemble(build, root := build.scratch / "files")
    return pack(build, root)


def pack(build: Build, root: Path) -> Path:
    product = describe(build, root)
    file = build.scratch / f"moorage-{build.version}-{build.arch}.msi"
    (_by_wix if SYSTEM_HERE == "windows" else _by_wixl)(build, product, file)
    return file


def describe(build: Build, root: Path) -> Element:
    """The product of moorage.wxs, with a component for each folder under `root` that has files."""
    (product,) = ElementTree.parse(HERE / "moorage.wxs").getroot()
    product.set("Version", f"{__version__}.{build.revision}")
    (feature,), (top,) = product.iter(f"{_WIX}Feature"), product.findall(".//*[@Id='InstallFolder']")

    def named(kind: str, path: Path) -> str:
        name = path.relative_to(root).as_posix()
        return name if name == "python.exe" else kind + hashlib.sha256(name.encode()).hexdigest()[:32]

    def add(folder: Path, directory: Element) -> None:
        entries = sorted(folder.iterdir())
        if files := [path for path in entries if path.is_file()]:
            name = named("c", folder)
            guid = str(uuid.uuid5(uuid.UUID(product.attrib["UpgradeCode"]), build.arch + name)).upper()
            component = SubElement(directory, f"{_WIX}Component", Id=name, Guid=guid, Win64="yes")
            SubElement(feature, f"{_WIX}ComponentRef", Id=name)
            for path in files:
                source = str(path.relative_to(build.scratch))
                SubElement(component, f"{_WIX}File", Id=named("f", path), Name=path.name, Source=source)
            component[0].set("KeyPath", "yes")
        for path in entries:
            if path.is_dir():
                add(path, SubElement(directory, f"{_WIX}Directory", Id=named("d", path), Name=path.name))

    add(root, top)
    return product


def _save(build: Build, product: Element) -> str:
    ElementTree.register_namespace("", _NAMESPACE)
    (document := Element(f"{_WIX}Wix")).append(product)
    ElementTree.ElementTree(document).write(build.scratch / "moorage.wxs", "utf-8", xml_declaration=True)
    return "moorage.wxs"


def _wix(program: str) -> Path:
    folder = os.environ.get("WIX", r"C:\Program Files (x86)\WiX Toolset v3.14")
    return Path(folder, "bin", f"{program}.exe")


def _by_wix(build: Build, product: Element, file: Path) -> None:
    options = {"cwd": build.scratch, "seconds": STEP_SECONDS}
    programs.run(_wix("candle"), "-nologo", "-arch", build.arch, _save(build, product), **options)
    packing = "-dcl:low" if build.quick else "-dcl:high"
    programs.run(_wix("light"), "-nologo", "-spdb", packing, "-out", file, "moorage.wixobj", **options)


def _by_wixl(build: Build, product: Element, file: Path) -> None:
    queries = list(_take_what_wixl_lacks(product))
    programs.run(
        "wixl", "--arch=x64", "-o", file, _save(build, product), cwd=build.scratch, seconds=STEP_SECONDS
    )
    programs.run("msibuild", file, *(word for query in queries for word in ("-q", query)))


def _take_what_wixl_lacks(product: Element) -> Iterator[str]:
    """Take it out of the source, and yield the SQL that puts it into the package, as WiX would have."""

    def take(tag: str) -> list[tuple[Element, Element]]:
        found = [(parent, each) for parent in product.iter() for each in parent.findall(_WIX + tag)]
        for parent, each in found:
            parent.remove(each)
        return found

    for _, action in take("CustomAction"):
        kind = _EXE_FROM_PACKAGE + sum(_ACTION_BITS.get(each, 0) for each in action.items())
        name, program, words = (action.attrib[key] for key in ("Id", "FileKey", "ExeCommand"))
        yield _insert("CustomAction", Action=name, Type=kind, Source=program, Target=words)
    steps = [
        (step.attrib["Action"], step.text or "", int(step.attrib["Sequence"])) for _, step in take("Custom")
    ]
    steps += [("RemoveEnvironmentStrings", "1", 3300), ("WriteEnvironmentStrings", "1", 5200)]
    for name, condition, place in steps:
        yield _insert("InstallExecuteSequence", Action=name, Condition=condition, Sequence=place)

    yield (
        "CREATE TABLE `Environment` (`Environment` CHAR(72) NOT NULL, `Name` CHAR(255) NOT NULL LOCALIZABLE, "
        "`Value` CHAR(255) LOCALIZABLE, `Component_` CHAR(72) NOT NULL PRIMARY KEY `Environment`)"
    )
    for component, each in take(
        "Environment"
    ):  # Set at install, removed with it, the system's, and appended.
        name, value = f"=-*{each.attrib['Name']}", f"[~];{each.attrib['Value']}"
        yield _insert(
            "Environment",
            Environment=each.attrib["Id"],
            Name=name,
            Value=value,
            Component_=component.attrib["Id"],
        )

    properties = product.findall(f"{_WIX}Property")
    secure, hidden = (
        [each.attrib["Id"] for each in properties if each.attrib.pop(key, None)]
        for key in ("Secure", "Hidden")
    )
    for each in properties:
        if not ("Value" in each.attrib or len(each)):
            product.remove(each)
    secure += "WIX_DOWNGRADE_DETECTED", "WIX_UPGRADE_DETECTED"
    yield "DELETE FROM `Property` WHERE `Property` = 'SecureCustomProperties'"
    yield _insert("Property", Property="SecureCustomProperties", Value=";".join(secure))
    yield _insert("Property", Property="MsiHiddenProperties", Value=";".join(hidden))

    (upgrade,) = product.iter(f"{_WIX}MajorUpgrade")
    del upgrade.attrib["AllowSameVersionUpgrades"], upgrade.attrib["Schedule"]
    yield "DELETE FROM `Upgrade` WHERE `ActionProperty` = 'WIX_UPGRADE_DETECTED'"
    yield _insert(
        "Upgrade",
        UpgradeCode=f"{{{product.attrib['UpgradeCode']}}}",
        VersionMax=product.attrib["Version"],
        Attributes=_UPGRADE_SAME_VERSION,
        ActionProperty="WIX_UPGRADE_DETECTED",
    )
    yield "UPDATE `InstallExecuteSequence` SET `Sequence` = 1501 WHERE `Action` = 'RemoveExistingProducts'"


def _insert(table: str, **cells: str | int) -> str:
    values = (f"'{cell}'" if isinstance(cell, str) else str(cell) for cell in cells.values())
    return f"INSERT INTO `{table}` ({', '.join(f'`{name}`' for name in cells)}) VALUES ({', '.join(values)})"
