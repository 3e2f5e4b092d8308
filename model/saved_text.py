"""Text files as people save them. `>` in Windows PowerShell writes UTF-16, and Notepad may add a BOM."""


def encoding_of(start: bytes) -> str:
    return "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
