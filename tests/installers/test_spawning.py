"""The installers' Python cannot `posix_spawn` into a new session by itself."""

import os
import signal

import pytest

from moorage.confinement.linux import spawning


@pytest.fixture(autouse=True)
def old_python(monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(os, "posix_spawn", refuse)
    monkeypatch.setattr(spawning, "_attributes", [])


def output_of(argv, env):
    reading, writing = os.pipe()
    pid = spawning.spawn(argv[0], argv, env, (0, writing, writing))
    os.close(writing)
    with open(reading, "rb") as pipe:
        said = pipe.read()
    session = os.getsid(pid)
    os.waitpid(pid, 0)
    assert session == pid
    return said


def test_a_job_gets_its_own_session_its_words_and_no_blocked_or_ignored_signal():
    assert output_of(["/usr/bin/env", "B=\udcff é"], {"A": "a b"}) == b"A=a b\nB=\xff \xc3\xa9\n"
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        blocked, ignored = output_of(["/bin/grep", "-E", "SigBlk|SigIgn", "/proc/self/status"], {}).split()[
            1::2
        ]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert (int(blocked, 16), int(ignored, 16) & 1 << signal.SIGPIPE - 1) == (0, 0)


def test_a_missing_program_is_the_usual_error():
    with pytest.raises(FileNotFoundError):
        spawning.spawn("/no/such", ["such"], {}, ())
