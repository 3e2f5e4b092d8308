"""A reader and a judge of Seatbelt profiles, which shares nothing with the code that writes them.

It knows only the words below, and refuses any other. Each was seen in a profile that runs on real Macs:
Apple's system.sb and application.sb, WebKit's GPUProcess.sb.in, Chromium's common.sb and gpu.sb, and Codex's
seatbelt policies. Those in OTHERS were seen only in other projects' profiles.
"""

import re

OPERATIONS = {
    *("default", "process-fork", "signal", "process-info*", "sysctl-read", "sysctl-write", "nvram*"),
    *("mach-lookup", "ipc-posix-sem", "iokit-open", "iokit-get-properties", "pseudo-tty", "system-fcntl"),
    *("file-read*", "file-read-data", "file-read-metadata", "file-map-executable"),
    *("file-write*", "file-write-data", "file-write-create", "file-write-unlink", "file-ioctl"),
    *("network-outbound", "system-socket"),
}
OTHERS = {
    *("process-exec*", "file-link", "file-clone", "file-write-setugid", "file-write-acl", "ipc-posix-shm*"),
    *("network-bind", "network-inbound"),
}
_EXACT = {
    *("literal", "global-name", "xpc-service-name", "sysctl-name", "iokit-connection", "extension"),
    *("iokit-user-client-class", "target", "vnode-type", "socket-domain", "fcntl-command"),
}
_PREFIXES = {"sysctl-name-prefix", "xpc-service-name-prefix", "ipc-posix-name-prefix"}
_TOKEN = re.compile(r'\s+|;[^\n]*|([()])|#"([^"]*)"|"((?:[^"\\]|\\.)*)"|([^\s()";#]+)', re.DOTALL)


class Text(str):
    """A string, as opposed to a symbol."""


def read(source: str) -> list:
    stack: list[list] = [[]]
    position = 0
    while position < len(source):
        token = _TOKEN.match(source, position)
        assert token, f"no token at {source[position:][:20]!r}"
        position = token.end()
        bracket, pattern, string, symbol = token.groups()
        if bracket == "(":
            stack.append([])
        elif bracket:
            form = stack.pop()
            stack[-1].append(form)
        elif pattern is not None or string is not None:
            stack[-1].append(Text(re.sub(r"\\(.)", r"\1", string) if pattern is None else pattern))
        elif symbol:
            stack[-1].append(symbol)
    (forms,) = stack
    return forms


class Sandbox:
    """Made from the command line of `sandbox-exec`."""

    def __init__(self, argv: list[str]) -> None:
        words, self.parameters = iter(argv[1:]), {}
        for flag in words:
            if flag == "--":
                break
            assert flag in ("-p", "-D")
            if flag == "-p":
                self.text = next(words)
            else:
                name, value = next(words).split("=", 1)
                assert name not in self.parameters
                self.parameters[name] = value
        self.argv = list(words)
        version, *forms = read(self.text)
        assert version == ["version", "1"]
        self.rules = []
        for verdict, *rest in forms:
            operations = [each for each in rest if isinstance(each, str)]
            assert verdict in ("allow", "deny") and operations == rest[: len(operations)] != []
            assert set(operations) <= OPERATIONS | OTHERS, operations
            self.rules.append((verdict, operations, rest[len(operations) :]))
            for each in self.rules[-1][2]:
                self._matches(each, {})

    def allows(self, operation: str, path: str | None = None, **facts: str) -> bool:
        """Sources differ on whether the last rule wins, or the narrowest. The two must agree."""
        facts = {name.replace("_", "-"): value for name, value in facts.items()}
        if path is not None:
            facts["literal"] = path
        matching = [
            (_narrowness(name), order, verdict)
            for order, (verdict, names, filters) in enumerate(self.rules)
            for name in names
            if name in (operation, "default") or (name.endswith("*") and operation.startswith(name[:-1]))
            if not filters or any(self._matches(each, facts) for each in filters)
        ]
        last, narrowest = max(matching, key=lambda rule: rule[1]), max(matching)
        assert last[2] == narrowest[2], f"{operation} on {facts} depends on the order of rules"
        return last[2] == "allow"

    def _matches(self, form: list, facts: dict[str, str]) -> bool:
        head, *arguments = form
        if head == "require-all":
            return all([self._matches(each, facts) for each in arguments])  # noqa: C419
        if head == "require-not":
            (inner,) = arguments
            return not self._matches(inner, facts)
        if head in ("local", "remote"):
            kind, where = arguments
            assert kind in ("unix-socket", "tcp4")
            if kind == "unix-socket":
                return self._matches(where, facts) and facts.get(head) == kind
            assert re.fullmatch(r"(localhost|\*):(\d+|\*)", where)
            return facts.get(head) == f"{kind} {where}"
        values = [self._value(each) for each in arguments]
        assert values
        path = facts.get("literal", "")
        if head == "subpath":
            assert all(each == "/" or (each[0] == "/" and each[-1] != "/") for each in values)
            return any(f"{path}/".startswith(f"{each.rstrip('/')}/") for each in values if path)
        if head == "regex":
            return any(re.search(each, path) for each in values)
        if head in _PREFIXES:
            name = facts.get(head.removesuffix("-prefix"))
            return name is not None and name.startswith(tuple(values))
        assert head in _EXACT, head
        return facts.get(head) in values

    def _value(self, form: str | list) -> str:
        if isinstance(form, str):
            return form
        head, name = form
        assert head == "param" and isinstance(name, Text)
        return self.parameters[name]


def _narrowness(operation: str) -> int:
    return 0 if operation == "default" else 1 if operation.endswith("*") else 2
