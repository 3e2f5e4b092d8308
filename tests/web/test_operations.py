"""The API of a real fleet. Every call here is also checked against the OpenAPI description."""

import csv
import io
import re
import resource
import secrets
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator
from prometheus_client.parser import text_string_to_metric_families

from moorage.model.files import Entry, encode_manifest
from moorage.web.api import spreadsheet
from moorage.web.api.app import new_app
from moorage.web.api.operations import OPERATIONS
from moorage.web.api.routes import FOR_JOBS, MODULES
from tests.agents.doubles import add_double
from tests.commands import Moorage, eventually
from tests.fleets import Fleet
from tests.images.yard import Yard
from tests.modules.folders import declaration
from tests.sessions.repositories import repository
from tests.sessions.steering import Steered
from tests.streams.works import FILES, Works
from tests.web.described import Described

NOT_WALKED = {"open_channel", "watch_desktop", "push_session"}
NOT_WALKED |= {"desktop_screenshot", "read_recording", "remove_recording"}
"""Two are websockets, one needs a git server, and the rest a desktop. tests/sessions has them all."""
NOT_WALKED |= {"show_pool", "add_pool", "pause_pool", "resume_pool", "remove_pool"}
"""tests/pools has these."""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations")
    (folder / "project").mkdir()
    with closing(Fleet(folder, folder / "project", "--with-node", "--name", "oak", "--cpus", 2)) as fleet:
        yield fleet


@pytest.fixture
def api(fleet):
    return Described(fleet.cli.home)


def submit(api, script, items=("x",), token=None, **spec):
    jobs = [{"words": [item]} for item in items]
    piece = {
        "key": secrets.token_hex(16),
        "total": len(items),
        "first": 1,
        "items": list(items),
        "jobs": jobs,
    }
    piece |= {"spec": {"command": ["/bin/sh", "-c", script, "sh", None], **spec}, "origin": {"title": script}}
    return api("submit", body=piece, token=token)["id"]


def finish(api, batch):
    eventually(lambda: api("results", batch, wait_ms=1000)["done"])
    return batch


def use_sessions(api, cli):
    def keyed(**fields):
        return {"key": secrets.token_hex(16), **fields}

    api("add_mcp_server", body={"name": "tool", "command": "true"})
    bare = api("create_session", body=keyed(charter={"agent": "none"}))["id"]
    repository(folder := cli.cwd / "repository", {"file": "old"})
    session = Steered(cli, add_double(cli), "--dir", folder).id
    queued = api("prompt_session", session, body=keyed(text="wait never"))
    api("interrupt_prompt", session, str(queued["prompt"]))
    api("amend_session", session, body={"title": "described"})
    api("exec_in_session", session, body={"argv": ["sh", "-c", "echo new >file"]})
    api("session_file", session, path="file")
    api("commit_in_session", session, body={"message": "Renew it"})
    api("take_snapshot", session, body=keyed(name="one"))
    for name, (method, path, _) in api.operations.items():
        reads_one = method == "GET" and path.startswith("/sessions/") and path.count("{") == 1
        if reads_one and name not in api.succeeded | NOT_WALKED:
            api(name, session)
    api("read_snapshot", session, "one")
    fork = api("fork_session", session, body=keyed(snapshot="one"))["fork"]["id"]
    api("remove_snapshot", session, "one")
    for name in "stop_session", "resume_session":
        api(name, bare)
    api("list_sessions")
    api("list_mcp_servers")
    for each in bare, fork, session:
        api("remove_session", each)
    api("remove_mcp_server", "tool")


def use_modules(api):
    for rest in "[parameters.n]\ndefault = 1", "[grants]\nexec_written = true":
        own = api("store_file", body=declaration(rest).encode())
        manifest = encode_manifest([Entry("module.toml", "file", own["digest"], own["size"])])
        api("install_module", body={"tree": api("store_file", body=manifest)["digest"]})
    api("approve_module", "tally", "2")
    api("examine_module", "tally")
    finish(api, submit(api, "", module={"name": "tally"}))
    eventually(lambda: {each["state"] for each in api("show_module", "tally")["doctors"]} == {"able"})
    api("list_modules")
    api("list_module_batches", "tally")
    for name in "show_module_version", "promote_module", "roll_back_module":
        api(name, "tally", "2")
    api("remove_module", "tally")


def use_streams(api, cli):
    works = Works(Moorage(cli.home, repository(cli.cwd / "stream", FILES), None)).apply(
        "build tests approval"
    )
    definition = {"text": works.cli.read("moorage.toml")}
    api("apply_streams", body={"definition": definition, "replace": True})
    (number,) = api("add_tasks", works.name, body={"key": "a" * 32, "texts": ["write a 1"]})["tasks"]
    works.rest()
    api("reject_task", task := str(number), body={})
    for name in "show_task", "task_diff", "task_history", "retry_task":
        api(name, task)
    works.rest()
    api("approve_task", task, body={"commit": api("show_task", task)["commit"]})
    api("list_streams")
    api("note_pulled", works.name, body={"commit": ""})
    for name in "show_stream", "stream_history", "pause_stream", "resume_stream", "remove_stream":
        api(name, works.name)


def test_the_description_is_valid_and_has_every_route_and_no_other(api):
    OpenAPIV31SpecValidator(api.description).validate()
    rules = [rule for rule in new_app().url_map.iter_rules() if rule.rule not in ("/health", "/metrics")]
    routes = {
        (m, re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule))
        for rule in rules
        for m in rule.methods - {"HEAD"}
    }
    assert routes == {(method, f"/api/v1{path}") for method, path, _ in api.operations.values()}
    assert [name for name, (*_, each) in api.operations.items() if not each["description"]] == []


def test_every_operation_answers_as_described(api, fleet):
    digest = api("store_file", body=b"hello")["digest"]
    api("missing_blobs", body=[digest, "0" * 64])
    api("upload_blobs", body=b"")
    api("read_blobs", body=[[digest, 0]])
    done = finish(api, submit(api, "echo out; echo err >&2; echo > f; exit $1", ["0", "1"], retries=1))
    live = submit(api, "echo begun; cat", stdin=True)
    eventually(lambda: api("show_job", live)["started"] and api("output", f"{live}.1", wait_ms=1000)["live"])
    stuck = submit(api, "true", needs={"on": ["absent"]})
    api("output", f"{done}.2")
    for batch in done, live, stuck:
        for name in "show_batch", "list_jobs", "export_jobs", "batch_timeline", "explain":
            api(name, batch)
        for name in "show_job", "read_log", "download_log", "list_files":
            api(name, f"{batch}.1")
    api("download_file", f"{done}.1", path="f")
    api("show_node", "oak")
    api("status", tree=1)
    api("note_backup", body={"file": "somewhere"})
    api("add_user", body={"name": "eve"})
    api("create_token", body={"name": "one"})
    api("add_agent", body={"declaration": 'format = 1\nname = "mine"\ncommand = ["mine"]'})
    for name in "show_agent", "install_agent", "remove_agent":
        api(name, "claude", **({"body": {}} if name == "install_agent" else {}))
    api("set_login", "claude", body={"value": "key"})
    api("list_logins")
    api("remove_login", "claude")
    api("upload_piece", secrets.token_hex(16), body=b"whole", end=1)
    api("check_image_name", "container", "tools")
    api("import_image", "container", "tools", body={"files": {"root.tar": digest}})
    api("show_image", "container", "tools")
    api("check_batch", body={"command": ["true"], "seat": "container:tools"})
    api("set_secret", "KEY", body=b"value")
    api("share_secret", "KEY", body={"users": ["eve"]})
    for name, (method, path, _) in api.operations.items():
        if method == "GET" and "{" not in path:
            api(name)
    api("unshare_secret", "KEY", body={"users": ["eve"]})
    api("remove_secret", "KEY")
    api("remove_image", "container", "tools")
    api("remove_token", "one")
    api("set_role", "eve", body={"role": "operator"})
    for name in "disable_user", "enable_user", "sign_user_out", "reset_user", "remove_user":
        api(name, "eve")
    api("create_console_link")
    use_sessions(api, fleet.cli)
    use_modules(api)
    use_streams(api, fleet.cli)
    api("feed_stdin", live, body=b"more", end=1, wait_ms=1000)
    api("cancel", stuck)
    api("renew_inputs", done, body=[{"index": 2}])
    api("retry", done, body={"round": 1})
    api("start_ledger_verification")
    assert eventually(lambda: api("ledger_verification")["verdict"])["ok"]
    code = api("make_join_code", body={"lifetime_seconds": 60})
    assert api("show_join_code", code["id"])["node"] is None
    node = fleet.join("elm")
    for name, state in ("drain_node", "draining"), ("pause_node", "paused"), ("resume_node", "online"):
        api(name, "elm")
        fleet.wait_for("elm", state)
    api("revoke_node", "elm")
    node.process.wait(30)
    with Yard(fleet).node() as scripted:
        build = {"kind": "container", "name": "made", "on": [scripted.name]}
        api("check_build", body=build)
        api("show_build", api("start_build", body={"key": secrets.token_hex(16), "build": build})["id"])
    api("measure_guests")
    api("collect", body={})
    assert api.operations.keys() - api.succeeded == NOT_WALKED


def test_a_bad_query_is_named(api):
    assert "limit must be a whole number" in api("list_batches", limit="many", status=400)["error"]
    assert "state must be one of" in api("list_nodes", state="happy", status=400)["error"]
    assert api("list_batches", before=10**30, limit=-1)["batches"] is not None
    api("show_node", "absent", status=404)


def test_a_spec_is_checked_before_the_scheduler_is_asked_about_it(api):
    spec = {"command": ["true"], "needs": {"memory_bytes": 10**400}}
    assert "--memory must be" in api("check_batch", body=spec, status=400)["error"]
    assert (
        api("check_batch", body={"command": ["session"], "needs": {"cpus": 0}}, session=1)["obstacle"] == ""
    )


def test_the_overview_names_what_holds_a_batch_up_and_history_counts_what_ended(api):
    def succeeded():
        return sum(point["succeeded"] for point in api("history", period="15m")["points"])

    stuck = submit(api, "true", needs={"cpus": 99})
    finish(api, submit(api, "true", ["a", "b", "c"]))
    found = eventually(lambda: [batch for batch in api("overview")["batches"] if batch["id"] == stuck])
    assert "oak: it needs 99 CPUs" in found[0]["obstacle"]
    eventually(lambda: succeeded() == api("status")["counts"]["succeeded"])
    api("cancel", stuck)


def test_a_log_is_read_in_whole_characters_while_it_grows_and_when_it_has_ended(api):
    job = submit(api, "yes é | head -c 300000; printf tail; cat; echo err >&2", stdin=True)
    whole = "é\n" * 100_000 + "tail"

    def check(ended):
        tail = api("read_log", job, offset=-6)
        assert (tail["text"], tail["next"], tail["ended"]) == ("\ntail", 300_004, ended)
        piece = api("read_log", job, offset=3, limit=4)
        assert (piece["text"], piece["next"]) == ("é\n", 6)
        assert api("download_log", job).decode() == whole
        assert api("download_log", job, offset=300_001, limit=2) == b"ai"

    eventually(lambda: api("read_log", job, offset=1 << 30)["size"] == 300_004)
    check(ended=False)
    api("feed_stdin", job, body=b"", end=1, wait_ms=1000)
    finish(api, job)
    check(ended=True)
    assert api("read_log", job, stream="stderr")["text"] == "err\n"
    api("read_log", job, attempt="absent", status=404)


@pytest.mark.parametrize("count", [3, 100], ids=["inline", "manifest"])
def test_files_are_listed_by_page_and_served_so_that_no_browser_runs_them(api, count):
    script = f"""for n in $(seq {count}); do echo "<script>$n" > "é\\"$n.html"; done
        printf odd > "$(printf 'z\\377')" """
    job = finish(api, submit(api, script))
    page = api("list_files", job, offset=1, limit=2)
    assert page["total"] == count + 1 and [file["index"] for file in page["files"]] == [1, 2]
    assert api("download_file", job, path='é"2.html', offset=1, limit=8) == b"script>2"
    assert api.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9%222.html"
    assert "sandbox" in api.headers["Content-Security-Policy"]
    (odd,) = (file for file in api("list_files", job, limit=200)["files"] if file["path"].startswith("z"))
    assert api("download_file", job, index=odd["index"]) == b"odd"
    api("download_file", job, path="../token", status=404)


def test_exports_keep_users_text_from_being_a_formula(api):
    items = ["=1+1", "  @SUM(1)", "a;-2", 'line\n"two"\x1b', "plain-text"]
    batch = finish(api, submit(api, "true", items))
    rows = list(csv.DictReader(io.StringIO(api("export_jobs", batch).decode("utf-8-sig"))))
    assert [row["item"] for row in rows] == [
        "'=1+1",
        "'  @SUM(1)",
        "a;'-2",
        'line\\n"two"\\x1b',
        "plain-text",
    ]
    rows = list(csv.DictReader(io.StringIO(api("export_ledger", target=batch).decode("utf-8-sig"))))
    assert [row["kind"] for row in rows] == ["job.succeeded"] * 5 + ["batch.submitted"]
    assert spreadsheet.lines([["\udcff", -1]]) == b'"\\udcff",-1\r\n'


def test_metrics_parse_and_need_a_token(api):
    finish(api, submit(api, "false"))
    token = api("create_token", body={"name": "prometheus", "scope": "metrics"})["token"]

    def scrape():
        status, _, text = api.fetch("GET", "/metrics", token=token, port="console_url")
        families = text_string_to_metric_families(text.decode())
        assert status == 200
        return text, {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    eventually(lambda: scrape()[1]["moorage_jobs_ended_total", "failed"] >= 1)
    text, values = scrape()
    assert values["moorage_nodes", "online"] == 1 and values["moorage_cpus",] == 2
    assert api.fetch("GET", "/metrics", token="", port="console_url")[0] == 401
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text, check=True)


def test_health_is_public_and_fails_when_the_record_cannot_be_written(new_fleet):
    fleet = new_fleet()
    api, pid = Described(fleet.cli.home), fleet.coordinator.process.pid

    def health():
        return api.fetch("GET", "/health", token="", port="console_url")[::2]

    assert health() == (200, b'{"status":"ok"}')
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, usual[1]))
    eventually(lambda: health() == (503, b'{"error":"the record cannot be written"}'))
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    assert "cannot write" in api("overview")["failure"]


def test_the_routes_that_load_first_are_all_that_their_paths_can_mean():
    new_app()
    starts = tuple(f"/{name}" for name in FOR_JOBS)
    assert {each.module for each in OPERATIONS.values() if each.path.startswith(starts)} == set(FOR_JOBS)
    assert {each.module for each in OPERATIONS.values()} == set(MODULES)


def test_a_coordinator_that_only_runs_jobs_loads_nothing_for_sessions():
    script = """
import sys
import moorage.cli.coordinator_process
from moorage.web.api.app import FOR_JOBS, new_app
new_app(FOR_JOBS)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert "moorage.web.api.batches" in loaded
    assert [name for name in loaded if re.match(r"moorage.*\.(session|agent|mcp)", name)] == []
