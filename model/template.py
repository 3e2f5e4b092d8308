"""Fill an item into a command.

Each word is cut once into text and slots, and compiled to a format string, so an item costs one call per
slot. A value is never scanned again: braces in an item stay as they are.

Commands are full of braces that belong to other languages, so a pair is a placeholder only if the items
can fill it. The rest is left alone, unless it stands where only a column would: see `_check_names`.
"""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

from moorage.model.errors import UsageError

Item = str | list[str] | dict[str, Any]

_Change = Callable[[str], str]
_Getter = Callable[[Any, int], str]


def _without_extension(path: str) -> str:
    dot = path.rfind(".")
    return path[:dot] if dot > path.rfind("/") else path


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _folder(path: str) -> str:
    folder = path.rstrip("/").rpartition("/")[0].rstrip("/")
    return folder or ("/" if path.startswith("/") else ".")


# Longest first, so that `/.` is not read as `.`.
_MODIFIERS: dict[str, _Change] = {
    "//": _folder,
    "/.": lambda path: _without_extension(_base(path)),
    "/": _base,
    ".": _without_extension,
}

_BRACES = re.compile(r"\{(?P<inside>[^{}]*)\}")
_POSITION = re.compile(r"-?[1-9][0-9]{0,5}")
_NAME = re.compile(r"[^\W\d][\w-]*")
# A path, a URL or an option, with none of the spaces, quotes and brackets that code has.
_ORDINARY_WORD = re.compile(r"(?:[\w./:=,+@%~*?&#\[\]-]|\{[^{}]*\})+")
# Before a brace these mean the shell's `${x}`, curl's `%{x}`, git's `@{u}` and `^{tree}`, or a `{{x}}`.
_SIGILS = ("$", "%", "@", "^", "#", "{", "\\")
# What awk, JSON and brace expansion have between braces, and a column's name does not.
_CODE = re.compile(r'[";\n]|\$\w|,\S')
_AWK_STATEMENTS = frozenset({"print", "printf", "next", "nextfile", "exit", "getline"})
_COLUMNS_SHOWN = 30

# Stands for a slot while a script is scanned. No argument can hold it.
_HOLE = "\0"


class _Slot(NamedTuple):
    source: str
    # Places among the item's values, from 0. Empty for the job's number.
    positions: Sequence[int]
    modifier: str = ""


class _Place(Enum):
    """Where in a shell script a slot stands."""

    BARE = "outside quotes"
    SINGLE = "in single quotes"
    DOUBLE = "in double quotes"
    ARITHMETIC = "in $((...))"
    IGNORED = "in a comment or after a backslash"
    BACKTICKS = "in `...`"
    EXPANSION = "in ${...}"
    ESCAPES = "in $'...'"
    DOCUMENT = "in a here-document"
    UNKNOWN = "after quoting that shells read in different ways"


class Template:
    """A command, or an output pattern, compiled for the items of one batch."""

    def __init__(
        self,
        words: Sequence[str],
        *,
        columns: Collection[str] = (),
        lists: int = 1,
        marker: str | None = None,
        quote: Callable[[str], str] | None = None,
        append: bool = False,
        shell: bool = False,
    ) -> None:
        if marker == "":
            raise UsageError("-I needs the text that stands for the item, such as -I @.")
        if any(_HOLE in word for word in words):
            raise UsageError("The command holds a NUL character, which no program can be given. Remove it.")
        self.warnings: list[str] = []
        self._columns = list(columns)
        self._width = len(self._columns) or lists
        self._marker = None if marker == "{}" else marker
        self._shell = shell or quote is shlex.quote
        self._quote = quote
        self._getters: list[_Getter] = []
        self._formats: list[str] = []

        cut = [self._cut(word) for word in words]
        self._check_names(words)
        if self._shell:
            cut = [_drop_ignored(pieces) for pieces in cut]
        if append and not any(isinstance(piece, _Slot) for pieces in cut for piece in pieces):
            self._append(cut)
        self.fixed: tuple[str | None, ...] = tuple(word for pieces in cut for word in self._compile(pieces))

    def fill(self, item: Item, index: int) -> list[str]:
        """The words that are None in `fixed`, for the job numbered `index`."""
        source = [item] if isinstance(item, str) else item
        values = [get(source, index) for get in self._getters]
        return [text.format(*values) for text in self._formats]

    def _cut(self, word: str) -> list[str | _Slot]:
        pattern = _BRACES
        if self._marker:
            pattern = re.compile(f"{re.escape(self._marker)}|{_BRACES.pattern}")
        pieces: list[str | _Slot] = []
        taken = position = 0
        while match := pattern.search(word, position):
            slot = self._slot(match)
            if slot is None:
                # A marker may stand inside braces that are not ours, as in awk '{print @}'.
                position = match.start() + 1
            else:
                pieces += [word[taken : match.start()], slot]
                taken = position = match.end()
        return [*pieces, word[taken:]]

    def _slot(self, match: re.Match[str]) -> _Slot | None:
        source, inside = match[0], match["inside"]
        if inside is None:
            return _Slot(source, range(self._width))
        name, modifier = (inside, "") if inside in self._columns else _split_modifier(inside)
        if not name:
            return _Slot(source, range(self._width), modifier) if modifier or not self._marker else None
        if match.string.endswith("$", 0, match.start()) and not modifier:
            if name in self._columns:
                self._warn(f"${source} is left alone as a shell variable. For the column, write {source}.")
            return None
        if inside == "#":
            return _Slot(source, ())
        if name in self._columns:
            return _Slot(source, [self._columns.index(name)], modifier)
        if _POSITION.fullmatch(name):
            if self._marker and self._width == 1 and not modifier:
                return None
            number = int(name)
            if abs(number) <= self._width:
                return _Slot(source, [number - 1 if number > 0 else self._width + number], modifier)
            if modifier or source == match.string:
                values = "one value" if self._width == 1 else f"{self._width} values"
                self._warn(f"{source} is left alone, because each item has only {values}.")
        elif inside == "%" or (len(inside) > 2 and inside[0] == inside[-1] == "="):
            self._warn(f"{source} is left alone: Moorage has neither job slots nor Perl expressions.")
        return None

    def _check_names(self, words: Sequence[str]) -> None:
        """Refuse a name that can only be a missing column, and warn of one that may be."""
        if not self._columns:
            return
        if self._shell:
            words = [word for script in words for word in _shell_words(script)]
        programs: set[str] = set()
        for word in words:
            if self._marker:
                word = word.replace(self._marker, "_")
            for match in _BRACES.finditer(word):
                name = _split_modifier(match["inside"])[0]
                if not name or match["inside"] in self._columns or name in self._columns:
                    continue
                if word.endswith(_SIGILS, 0, match.start()) or _POSITION.fullmatch(name):
                    continue
                if name in _AWK_STATEMENTS or ("sed" in programs and len(name) == 1):
                    continue
                self._report_name(match, name, certain=not self._marker and not programs & {"jq", "yq"})
            programs.add(_base(word))

    def _report_name(self, match: re.Match[str], name: str, *, certain: bool) -> None:
        word, closest = match.string, _closest(name, self._columns)
        guess = f" Did you mean {{{closest}}}?" if closest else ""
        is_name = _NAME.fullmatch(name)
        if certain and is_name and _ORDINARY_WORD.fullmatch(word):
            shown = ", ".join(self._columns[:_COLUMNS_SHOWN])
            if len(self._columns) > _COLUMNS_SHOWN:
                shown += f" and {len(self._columns) - _COLUMNS_SHOWN} more"
            raise UsageError(
                f"There is no column {name!r} for {match[0]}. The columns are: {shown}.{guess} "
                "To pass these braces on as they are, pick another marker with -I, such as -I @@."
            )
        is_option_value = is_name and re.search(r"(?:^|\s)--[\w-]+[ =]$", word[: match.start()])
        if closest or is_option_value:
            self._warn(f"{match[0]} is not a column, so it is left alone.{guess}")

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def _append(self, cut: list[list[str | _Slot]]) -> None:
        slot = _Slot("{}", range(self._width))
        if not cut or not (self._shell or self._quote):
            cut.append(["", slot, ""])
            return
        text = "".join(map(str, cut[-1]))
        if self._shell:
            text = text.rstrip()
            if text.endswith((";", "&", "|", "\\")) or _places(f"{text} {_HOLE}") != [_Place.BARE]:
                raise UsageError(
                    "The item cannot be added to the end of this script as an argument. "
                    f"Write {self._marker or '{}'} where it belongs."
                )
        cut[-1] = [f"{text} ", slot, ""]

    def _compile(self, pieces: Sequence[str | _Slot]) -> list[str | None]:
        """The entries of `fixed` for one word."""
        if not any(isinstance(piece, _Slot) for piece in pieces):
            return ["".join(map(str, pieces))]
        places = iter(_places(_with_holes(pieces)) if self._shell else ())
        formats = [""]
        for piece in pieces:
            if isinstance(piece, str):
                formats[-1] += piece.replace("{", "{{").replace("}", "}}")
                continue
            quote = self._quote
            if self._shell:
                place = next(places)
                quote = _shell_quoter(piece, place)
                formats[-1] = _disarm(formats[-1], place)
            for count, position in enumerate(piece.positions or [None]):
                if count and quote:
                    formats[-1] += " "
                elif count:
                    formats.append("")
                formats[-1] += f"{{{len(self._getters)}}}"
                self._getters.append(self._getter(position, _MODIFIERS.get(piece.modifier), quote))
        self._formats += formats
        return [None] * len(formats)

    def _getter(self, position: int | None, modify: _Change | None, quote: _Change | None) -> _Getter:
        if position is None:
            return (lambda _, index: quote(str(index))) if quote else (lambda _, index: str(index))
        column = self._columns[position] if self._columns else None

        def get(item: Any, _: int) -> str:
            value = item[position] if column is None else item.get(column, "")
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if modify:
                text = modify(text)
            return quote(text) if quote else text

        return get


def named_columns(words: Sequence[str]) -> list[str]:
    """The names in braces that could be columns. Which of them must be is for `Template` to say."""
    names: dict[str, None] = {}
    for word in words:
        for match in _BRACES.finditer(word):
            name, modifier = _split_modifier(match["inside"])
            if word.endswith("$", 0, match.start()) and not modifier:
                continue
            if any(map(str.isalpha, name)) and name == name.strip() and not _CODE.search(name):
                names[name] = None
    return list(names)


def _split_modifier(inside: str) -> tuple[str, str]:
    for modifier in _MODIFIERS:
        if inside.endswith(modifier):
            return inside.removesuffix(modifier), modifier
    return inside, ""


def _closest(name: str, columns: Sequence[str]) -> str | None:
    # Imported here because only a mistake needs it, and this module is on the start-up path.
    from difflib import get_close_matches

    folded = {column.casefold(): column for column in columns}
    close = get_close_matches(name.casefold(), folded, n=1, cutoff=0.75)
    return folded[close[0]] if close else None


def _shell_words(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    # The lexer would start a comment at the `#` of `{#}`.
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:
        return [script]


def _with_holes(pieces: Sequence[str | _Slot]) -> str:
    return "".join(piece if isinstance(piece, str) else _HOLE for piece in pieces)


def _drop_ignored(pieces: Sequence[str | _Slot]) -> list[str | _Slot]:
    """Turn back into text the slots that the shell would not read: a value with a newline ends a comment."""
    places = iter(_places(_with_holes(pieces)))
    return [
        piece.source if isinstance(piece, _Slot) and next(places) is _Place.IGNORED else piece
        for piece in pieces
    ]


def _disarm(before: str, place: _Place) -> str:
    """Escape a last `$` or backslash, which would change the meaning of the quote that follows it."""
    if place is _Place.SINGLE or not before.endswith(("$", "\\")):
        return before
    last = re.findall(r"\\.|\$\$|.", before, re.DOTALL)[-1]
    return f"{before[:-1]}\\{last}" if len(last) == 1 else before


def _shell_quoter(slot: _Slot, place: _Place) -> _Change:
    # Even a plain value is quoted: bare, it could be a keyword, an assignment, or the 2 of `2>file`.
    if place is _Place.BARE:
        return lambda text: "'" + text.replace("'", "'\\''") + "'"
    if place is _Place.SINGLE:
        return lambda text: text.replace("'", "'\\''")
    if place is _Place.DOUBLE:
        return lambda text: "\"'" + text.replace("'", "'\\''") + "'\""
    if place is _Place.ARITHMETIC:
        return _whole_number
    raise UsageError(
        f"{slot.source} stands {place.value}, where a value cannot be quoted safely. "
        f'Start the script with item={slot.source}; and write "$item" there.'
    )


def _whole_number(text: str) -> str:
    if not re.fullmatch(r"[-+]?[0-9]+", text):
        raise UsageError(
            f"The item {text!r} is not a whole number, but the script uses it in $((...)). "
            "Mend the item, or move the placeholder."
        )
    return text


_SHELL_TOKEN = re.compile(r"\$\(\(|\$[({'\[$]|\(\(|<<<|<<-?|\bcase\b|.", re.DOTALL)
# Shells differ on where a delimiter ends that holds `$` or a backtick, so such a one does not match.
_DOCUMENT_END = re.compile(
    r"""[ \t]*((?:'[^'\0]*'|"[^"\\$`\0]*"|\\[^\0\n]|[^\s;&|<>()'"\\$`\0])+)(?![^\s;&|<>()])"""
)
_OPENED_BY = {
    "'": _Place.SINGLE,
    '"': _Place.DOUBLE,
    "`": _Place.BACKTICKS,
    "$'": _Place.ESCAPES,
    "${": _Place.EXPANSION,
    "$(": _Place.BARE,
    "(": _Place.BARE,
}
_CLOSED_BY = {
    _Place.SINGLE: "'",
    _Place.DOUBLE: '"',
    _Place.BACKTICKS: "`",
    _Place.ESCAPES: "'",
    _Place.EXPANSION: "}",
    _Place.BARE: ")",
    _Place.ARITHMETIC: ")",
}
_OPENERS_IN = {
    _Place.BARE: set(_OPENED_BY),
    _Place.DOUBLE: {"`", "${", "$("},
    _Place.EXPANSION: {"'", '"', "`", "${", "$("},
    _Place.ARITHMETIC: {"'", '"', "`", "${", "$("},
}


def _places(script: str) -> list[_Place]:
    """The place of each hole in a POSIX shell script."""
    places = list(_scan(script))
    return places + [_Place.UNKNOWN] * (script.count(_HOLE) - len(places))


def _scan(script: str) -> Iterator[_Place]:
    """Follows the quoting, and stops early wherever it cannot be sure how a shell would read on."""
    stack = [_Place.BARE]
    documents: list[str] = []
    position, word_starts, document_depth = 0, True, 0
    while match := _SHELL_TOKEN.match(script, position):
        token, place, position = match[0], stack[-1], match.end()
        starts_word, word_starts = word_starts, place is _Place.BARE and token in " \t\n;&|<>("
        if token == "$'" and place is not _Place.BARE:
            position -= 1
        elif token == _HOLE:
            if _Place.EXPANSION in stack:
                yield _Place.EXPANSION
            else:
                yield _Place.ARITHMETIC if _Place.ARITHMETIC in stack else place
        elif token == "\\" and place is not _Place.SINGLE:
            following = script[position : position + 1]
            if following == "'" and place is _Place.ESCAPES:
                return
            # Joined to the next line, these would become another token.
            if following == "\n" and script.endswith(("$", "<", "("), 0, match.start()):
                return
            if following != _HOLE:
                position += 1
                word_starts = starts_word and following == "\n"
            elif place is _Place.BARE:
                position += 1
                yield _Place.IGNORED
        elif token == _CLOSED_BY[place] and len(stack) > 1:
            stack.pop()
            # A `#` here starts a comment after a subshell, but not after `$(...)`.
            if token == ")" and script.startswith("#", position) and stack[-1] is _Place.BARE:
                return
        elif place not in _OPENERS_IN:
            continue
        elif token == "$[" or (token == "'" and place is _Place.EXPANSION and _Place.DOUBLE in stack):
            # bash and dash disagree on both.
            return
        elif token == "$((" or (token == "((" and place in (_Place.BARE, _Place.ARITHMETIC)):
            stack += [_Place.ARITHMETIC] * 2
        elif token == "(" and place is _Place.ARITHMETIC:
            stack.append(place)
        elif token in _OPENERS_IN[place]:
            stack.append(_OPENED_BY[token])
            word_starts = token.endswith("(")
        elif place is not _Place.BARE:
            continue
        elif token == ")":
            word_starts = True
        elif token == "case" and starts_word and set(stack) != {_Place.BARE}:
            # The `)` after each pattern would pass for the end of "$(...)".
            return
        elif token == "#" and starts_word:
            end = _line_end(script, position)
            yield from [_Place.IGNORED] * script.count(_HOLE, position, end)
            position = end
        elif token in ("<<", "<<-"):
            ending = _DOCUMENT_END.match(script, position)
            if not ending or (documents and len(stack) != document_depth):
                return
            document_depth = len(stack)
            documents.append(("\t*" if token == "<<-" else "") + re.escape(shlex.split(ending[1])[0]))
            position = ending.end()
        elif token == "\n":
            if documents and len(stack) != document_depth:
                # A line's end inside `$(...)` does not start a document that was opened outside it.
                return
            for last_line in documents:
                found = re.compile(rf"(?<!\\\n)^{last_line}$", re.MULTILINE).search(script, position)
                end = found.end() if found else len(script)
                yield from [_Place.DOCUMENT] * script.count(_HOLE, position, end)
                position = end
            documents.clear()


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
