"""The rules for command lines, programs, variables and exit codes. `native/` tries them on real processes."""

import pytest

from moorage.confinement.windows import commands, endings
from moorage.confinement.windows.endings import CannotExecute

SHELL = r"C:\Windows\System32\cmd.exe"
FILES = {
    r"c:\work\here.exe",
    r"c:\node\npm",
    r"c:\node\npm.cmd",
    r"c:\python\python.exe",
    r"c:\later\python3.exe",
    r"c:\python\tool.bat",
    r"c:\python\tool.exe",
    r"c:\python\v1.2.exe",
}
ENV = {"Path": r'C:\node;;"C:\python";C:\later'}
FINDER = commands.Finder(lambda path: path.lower() in FILES, SHELL)


@pytest.mark.parametrize(
    ("name", "env", "found"),
    [
        ("npm", {}, r"C:\node\npm.cmd"),
        ("python3", {}, r"C:\python\python.exe"),
        ("PYTHON.EXE", {}, r"C:\python\PYTHON.EXE"),
        ("tool", {}, r"C:\python\tool.exe"),
        ("tool", {"pathext": ".BAT;.EXE"}, r"C:\python\tool.bat"),
        ("npm", {"PATHEXT": ".EXE"}, None),
        ("v1.2", {}, r"C:\python\v1.2.exe"),
        ("here", {}, None),
        ("./here", {}, r"C:\work\here.exe"),
        ("", {}, None),
    ],
)
def test_a_program_is_found_by_path_and_pathext_and_never_in_the_current_folder(name, env, found):
    assert FINDER.find(name, ENV | env, r"C:\work") == found


def test_a_batch_file_goes_through_cmd_with_every_odd_word_quoted():
    assert FINDER.resolve(["npm", "run", "a&b", "", "x y\\", "k=v"], ENV, r"C:\work") == (
        SHELL,
        f'"{SHELL}" /d /e:on /v:off /s /c ""C:\\node\\npm.cmd" run "a&b" "" "x y\\\\" "k=v""',
    )


@pytest.mark.parametrize("word", ['"&calc', "%PATH%", "a\nb", "a\rb", "x" * 9000], ids=range(5))
def test_what_cmd_would_act_on_is_refused(word):
    with pytest.raises(CannotExecute, match=r"npm\.cmd is a batch file"):
        FINDER.resolve(["npm", word], ENV, r"C:\work")


def test_a_batch_file_is_known_for_one_though_its_name_ends_in_dots_and_spaces():
    finder = commands.Finder(lambda path: True, SHELL)
    with pytest.raises(CannotExecute, match="batch file"):
        finder.resolve([r"C:\a.bat .", '"&calc'], {}, r"C:\work")


@pytest.mark.parametrize(
    ("argv", "code", "detail"),
    [
        ([], 127, "command not found"),
        (["./missing"], 127, "no such file"),
        (["python", "a\0"], 126, "NUL"),
        (["python", "\U0001f600" * 17000], 126, "argument list too long"),
    ],
    ids=range(4),
)
def test_a_command_that_cannot_be_given_to_windows_says_why(argv, code, detail):
    with pytest.raises(CannotExecute, match=detail) as refused:
        FINDER.resolve(argv, ENV, r"C:\work")
    assert refused.value.verdict.code == code


def test_variables_ignore_case_and_are_sorted_as_windows_wants():
    env = commands.merged({"Path": "one", "b": "", "_": "last"}, {"PATH": "two", "A": "é"})
    assert commands.environment_block(env).decode("utf-16-le") == "A=é\0b=\0Path=two\0_=last\0\0"
    assert commands.environment_block({}) == bytes(4)
    for bad in {"A=": ""}, {"": ""}, {"A": "\0"}:
        with pytest.raises(CannotExecute):
            commands.environment_block(bad)


@pytest.mark.parametrize(
    ("status", "ending", "code"),
    [(0, "exit", 0), (255, "exit", 255), (256, "exit", 1), (3010, "exit", 194), (0xC0000005, "signal", 139)],
)
def test_an_exit_code_fits_a_byte_and_a_failure_stays_one(status, ending, code):
    verdict = endings.of_status(status)
    assert (verdict.ending, verdict.code, bool(verdict.detail)) == (ending, code, status > 255)
