"""A DLL with no code, whose one export is another DLL's. The layout is that of Microsoft's "PE Format"."""

import struct

_FILE_ALIGNMENT, _SECTION_ALIGNMENT = 0x200, 0x1000


def forwarding_dll(dll: str, export: str, target: str) -> bytes:
    """For x64. `target` is like `advapi32.SystemFunction036`."""
    start = _SECTION_ALIGNMENT
    addresses, names, ordinals, dll_at = start + 40, start + 44, start + 48, start + 50
    export_at = dll_at + len(dll) + 1
    target_at = export_at + len(export) + 1  # An address within the export directory is a forwarder.
    section = struct.pack("<12x7I", dll_at, 1, 1, 1, addresses, names, ordinals)
    section += struct.pack("<IIH", target_at, export_at, 0) + f"{dll}\0{export}\0{target}\0".encode()

    optional = struct.pack("<H22xQII", 0x20B, 0x1_8000_0000, _SECTION_ALIGNMENT, _FILE_ALIGNMENT)
    optional += struct.pack("<H6xH6xII4xHH", 6, 6, 2 * _SECTION_ALIGNMENT, _FILE_ALIGNMENT, 3, 0x160)
    optional += struct.pack("<4Q4xI", 1 << 20, 4096, 1 << 20, 4096, 16)
    optional += struct.pack("<II120x", start, len(section))
    head = struct.pack("<2s58xI4sHH12xHH", b"MZ", 64, b"PE", 0x8664, 1, len(optional), 0x2022) + optional
    head += struct.pack("<8s4I12xI", b".edata", len(section), start, *[_FILE_ALIGNMENT] * 2, 0x4000_0040)
    return head.ljust(_FILE_ALIGNMENT, b"\0") + section.ljust(_FILE_ALIGNMENT, b"\0")
