"""Ordinary programs work in a sandbox, with no flags."""

import os
import shutil

import pytest
from attrs import evolve

from moorage.confinement.interface import Launch, Placement
from moorage.confinement.tools import SYSTEM_PATH
from tests.confinement.jobs import POLICY, finish, first_output, python, python_argv, run, sh, stat


def needs(program):
    return pytest.mark.skipif(not shutil.which(program, path=":".join(SYSTEM_PATH)), reason=f"no {program}")


@pytest.mark.wants("shared memory")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
async def test_a_multiprocessing_pool_works(sandbox, method):
    code = """
        import multiprocessing
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    """
    assert (await python(sandbox, code, method)).output == "[1, 2]"


@pytest.mark.any_system
async def test_a_thread_wakes_an_asyncio_loop(sandbox):
    code = "import asyncio; print(asyncio.run(asyncio.to_thread(lambda: 'woken')))"
    assert (await python(sandbox, code)).output == "woken"


@needs("node")
async def test_node_runs_a_child(sandbox):
    script = "process.stdout.write(require('child_process').execFileSync('echo', ['child']))"
    assert (await run(sandbox, "node", "-e", script)).output == "child"


@needs("cc")
async def test_a_c_program_compiles_and_runs(sandbox):
    assert (await sh(sandbox, "echo 'int main(){return 7;}' >a.c; cc a.c; ./a.out")).exit.code == 7


async def test_a_pty_opens_and_resizes(sandbox):
    code = """
        import fcntl, struct, termios
        master, terminal = os.openpty()
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        os.write(terminal, b"hi")
        print(tuple(os.get_terminal_size(terminal)), os.read(master, 2))
    """
    assert (await python(sandbox, code)).output == "(100, 30) b'hi'"


@pytest.mark.wants("own loopback")
async def test_jobs_at_once_and_in_turn_each_have_port_8000(backend, sandbox):
    code = """
        import socket
        listener = socket.socket()
        listener.bind(("localhost", 8000))
        listener.listen()
        print("bound", end="")
        sys.stdin.read()
        client = socket.create_connection(("localhost", 8000))
        with listener.accept()[0] as served:
            served.send(sys.argv[1].encode())
        print(client.recv(9).decode())
    """
    async with (
        backend.open_sandbox(POLICY) as other,
        sandbox.start(Launch(python_argv(code, "one"), stdin=True)) as one,
        other.start(Launch(python_argv(code, "two"), stdin=True)) as two,
    ):
        assert [await first_output(one), await first_output(two)] == [b"bound", b"bound"]
        await one.stdin.aclose()
        await two.stdin.aclose()
        assert [(await finish(one)).output, (await finish(two)).output] == ["one", "two"]
    assert (await python(sandbox, code, "three")).output == "boundthree"


@pytest.mark.wants("Linux")
async def test_a_grandchild_reads_its_own_maps(sandbox):
    assert "[stack]" in (await sh(sandbox, "sh -c 'cat /proc/self/maps; true'; true")).output


@pytest.mark.any_system
async def test_a_file_is_renamed_into_a_new_subfolder(sandbox):
    result = await python(sandbox, "open('a', 'w').write('x'); os.mkdir('sub'); os.rename('a', 'sub/a')")
    assert result.contents == {"sub/a": b"x"}


async def test_a_tool_writes_its_cache_and_the_real_home_is_unchanged(sandbox):
    name = f"moorage-test-{os.urandom(6).hex()}"
    result = await sh(sandbox, 'mkdir -p ~/.cache; echo kept >~/.cache/"$1"; cat ~/.cache/"$1"', name)
    assert (result.output, result.exit.wrote) == ("kept", False)
    assert not os.path.exists(os.path.expanduser(f"~/.cache/{name}"))


@needs("git")
async def test_git_commits(sandbox):
    script = (
        "git init -q; echo a >a; git add a; git -c user.name=A -c user.email=a@b commit -qm first; git log"
    )
    assert "first" in (await sh(sandbox, script)).output


async def test_archives_keep_modes_and_times(sandbox):
    script = f"""
        mkdir a b; echo x >a/f; ln -s f a/l; chmod 640 a/f
        TZ=UTC0 touch -t 197001010016.40 a/f; TZ=UTC0 touch -ht 197001010033.20 a/l
        tar -C a -cf - . | tar -C b -xpf -; cp -a b c; gzip c/f; {stat("%a %Y")} c/f.gz; {stat("%Y")} c/l
    """
    assert (await sh(sandbox, script)).output.split() == ["640", "1000", "2000"]


@pytest.mark.wants("own /tmp")
async def test_a_unix_socket_works_in_each_folder_however_long_the_nodes_home(sandbox):
    code = """
        import socket
        for folder in (os.getcwd(), os.environ["HOME"], "/tmp", "/var/tmp"):
            server = socket.create_server(folder + "/socket", family=socket.AF_UNIX)
            socket.socket(socket.AF_UNIX).connect(folder + "/socket")
    """
    result = await python(sandbox, code)
    assert (result.output, result.changes) == ("", {})


@pytest.mark.parametrize(("cpus", "threads"), [(1, "1"), (0.5, "1"), (2.5, "3")])
async def test_libraries_are_told_how_many_threads_to_use(sandbox, cpus, threads):
    result = await sh(sandbox, "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS", cpus=cpus)
    assert result.output.split() == [threads] * 3


async def test_the_environment_is_plain_and_inherits_nothing(backend, monkeypatch):
    monkeypatch.setenv("NODE_SECRET", "x")
    async with backend.open_sandbox(POLICY) as sandbox:
        lines = (await run(sandbox, "env", env={"LANG": "C", "MINE": "é"})).output.splitlines()
    env = dict(line.split("=", 1) for line in lines)
    assert {"PATH", "HOME", "TMPDIR", "USER", "LOGNAME"} <= env.keys()
    assert (env["LANG"], env["MINE"], env.get("NODE_SECRET")) == ("C", "é", None)


async def test_the_standard_streams_open_by_name(sandbox):
    launch = Launch(["sh", "-c", "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr"], stdin=True)
    async with sandbox.start(launch) as process:
        await process.stdin.send_all(b"in")
        assert await first_output(process) == b"in"
        await process.stdin.aclose()
        assert (await finish(process)).stderr == "err\n"


async def test_a_script_with_no_shebang_runs_under_sh(sandbox, tmp_path):
    (tmp_path / "script").write_text('echo "got $1"')
    inputs = [Placement("script", "file", str(tmp_path / "script"))]
    assert (await run(sandbox, "./script", "it", placements=inputs)).output == "got it"


@pytest.mark.wants("Linux")
async def test_a_job_tunes_its_own_children(sandbox):
    code = """
        import resource, subprocess
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        os.setpriority(os.PRIO_PROCESS, child.pid, 19)
        resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (9, 9))
        print(os.getpriority(os.PRIO_PROCESS, child.pid), os.sysconf("SC_NPROCESSORS_ONLN"))
    """
    assert (await python(sandbox, code)).output == f"19 {os.cpu_count()}"


async def test_system_programs_run_where_written_ones_may_not(backend):
    async with backend.open_sandbox(evolve(POLICY, exec_written=False)) as sandbox:
        result = await sh(sandbox, "cp /usr/bin/true mine; echo copied; ./mine")
    assert (result.stdout, result.exit.code) == ("copied\n", 126)
