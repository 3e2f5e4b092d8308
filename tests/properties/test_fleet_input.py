"""What reads a link's frames, a node's reports, a join code, a backup, and a home's own files."""

import bz2
import gzip
import json
import lzma
import ssl
from base64 import b32encode, encodebytes
from contextlib import suppress
from hashlib import sha256

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from moorage.actors.coordinator import archive, census, peer, why
from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.record import listings
from moorage.actors.coordinator.record.database import connect
from moorage.actors.coordinator.record.ids import resolve
from moorage.actors.node import membership
from moorage.actors.node.tether import Tether
from moorage.model import messages
from moorage.model import settings as config
from moorage.model.addresses import join_address, split_address
from moorage.model.checks import check_hello
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, decode_manifest, encode_manifest, is_inside
from moorage.model.guests import Hosting
from moorage.model.jobs import Job, Log, Outcome, Setup, Spec, attempt_id, job_of_attempt
from moorage.runtime import codec, identity
from moorage.runtime.blobs import BlobStore
from moorage.runtime.joincode import JoinCode
from moorage.runtime.packs import BlobError, describe, pack, unpack
from tests.properties.budgets import budget
from tests.simulator.office import Office
from tests.simulator.scenario import offer

cheap = budget(40)

TEXT = st.text(st.characters(exclude_categories=()), max_size=12)
ODD = st.sampled_from(
    [None, True, -1, 0, 0.5, 1e308, 2**63, 10**400, "", "\0", "\ud800", "../a", "x" * 300, [], {}, [[]]]
)
JSON = ODD | st.recursive(ODD | TEXT, lambda each: st.lists(each) | st.dictionaries(TEXT, each), max_leaves=4)


@st.composite
def damaged(draw, data):
    """With a few stretches overwritten, dropped or put in."""
    for _ in range(draw(st.integers(0, 3))):
        at, new = draw(st.integers(0, len(data))), draw(st.binary(max_size=4))
        data = data[:at] + new + data[at + draw(st.sampled_from([len(new), len(new), 0, 1, len(data)])) :]
    return data


def places(value):
    """Each container within plain data, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@st.composite
def altered(draw, text):
    """JSON with a few values replaced or removed."""
    value = json.loads(text)
    for _ in range(draw(st.integers(0, 2))):
        if found := list(places(value)):
            holder, key = found[draw(st.integers(0, len(found) - 1))]
            if draw(st.integers(0, 5)):
                holder[key] = json.loads(json.dumps(draw(JSON)))
            else:
                del holder[key]
    return json.dumps(value)


ATTEMPT = attempt_id("e", 1, 1, 1)
FILES = Entry("a", "folder"), Entry("b/c", "link", "../a")
HELLO = messages.Hello(1, "i", offer(2, gpus=1), (ATTEMPT,), 2, messages.Stance("hold", "it is hot"), 5)
REPORTS = [
    HELLO,
    messages.Finished(
        ATTEMPT, Outcome("exit", 1, "so", 1, 1, 1, Log(1, b"a"), Log(1, b"b"), FILES, "", ("h",))
    ),
    messages.Finished(ATTEMPT, Outcome("node_fault", detail="so", began=False)),
    messages.Finished(ATTEMPT, Outcome("unfit", 127, "so")),
    messages.Started((ATTEMPT,)),
    messages.Returned((ATTEMPT,), asked=True),
    messages.Stance("freeze", "it is hot"),
    messages.Discarded("session"),
    messages.Hosts({"vm": Hosting("", "qemu", HELLO.offer.measurement, "no KVM", {"macos": "no AVX2"})}),
    messages.Leaving(),
]
SPEC = Spec(("a", None), {"A": "b"}, "c", setup=Setup("d"), timeout_seconds=1)
SAMPLES = [
    *((messages.FromNode, each) for each in REPORTS),
    (messages.FromNode, messages.Tree(1, messages.ActorView("a", 0, {"waiting": 1}, {"b": 1}, []))),
    (
        messages.ToNode,
        messages.Assign("b", "u", SPEC, (messages.Assignment("a", 1, Job(("w",), (), FILES)),)),
    ),
    (messages.ToNode, messages.Welcome(1, 2, 3)),
    (messages.TransferRequest, messages.Fetch("a", {"b": 1}, "c")),
    (messages.EnrolRequest, messages.Join("secret", b"key", "name", insist=True)),
    (messages.EnrolReply, messages.Greeting(b"authority", 1, "challenge")),
]


@cheap
@given(st.sampled_from(SAMPLES), st.data())
def test_a_frame_is_refused_or_gives_messages_that_can_be_passed_on(sample, data):
    frames, message = codec.Codec(sample[0]), sample[1]
    frame = frames.encode([message])
    assert frames.decode(frame) == [message]
    with suppress(codec.DecodeError):
        read = frames.decode(
            data.draw(altered(frame) | damaged(frame.encode()).map(lambda b: b.decode("latin-1")))
        )
        assert frames.decode(frames.encode(read)) == read


@cheap
@given(st.data(), st.booleans())
def test_no_report_of_a_node_fails_a_turn_or_spoils_what_is_read_later(data, closed):
    frames, office = codec.Codec(messages.FromNode), Office(closed=closed)
    office.join("A"), office.submit("a", 2)
    for _ in range(3):
        frame = data.draw(altered(frames.encode([data.draw(st.sampled_from(REPORTS))])))
        try:
            read = frames.decode(frame)
            for hello in (hellos := [each for each in read if isinstance(each, messages.Hello)]):
                check_hello(hello)
        except (codec.DecodeError, UsageError):
            continue
        if hellos:
            office.greet("A", hellos[0])
        else:
            office.say("A", *trio.run(peer._vet, read, Line("A", "key"), NO_BLOBS))
    target = resolve(office.db, "0")
    shown = [
        census.row_of(office.desk.fleet.nodes["A"], 0, None),
        listings.jobs(office.db, target, 0, 10),
        why.waiting(office.db, office.desk.fleet, target),
        why.failures(office.db, NO_BLOBS, target, why.examples(office.db, NO_BLOBS, target)),
    ]
    assert json.loads(codec.encode(shown))[0]["name"] == "A"
    assert Office(db=office.db).desk.fleet.leases.keys() == office.desk.fleet.leases.keys()


class _NoBlobs:
    def missing(self, digests, sender):
        return dict.fromkeys(digests, 0)


NO_BLOBS = _NoBlobs()


@cheap
@given(st.data())
def test_a_manifest_is_refused_or_lists_only_paths_inside(data):
    head, *lines = encode_manifest([*FILES, Entry("b/d", "file", "0" * 64, 1, 0o644)]).decode().splitlines()
    manifest = "\n".join(data.draw(st.just(line) | altered(line)) for line in (head, *lines)).encode()
    with suppress(UsageError):
        entries = decode_manifest(data.draw(damaged(manifest)))
        assert all(is_inside(entry.path) for entry in entries)
        assert decode_manifest(encode_manifest(entries)) == sorted(entries)


@cheap
@given(st.lists(st.binary(max_size=40), max_size=3), st.data())
def test_no_pack_stores_content_under_a_hash_that_is_not_its_own(tmp_path_factory, contents, data):
    store = BlobStore(tmp_path_factory.mktemp("blobs"), durable=False)
    whole = b"".join(pack(map(describe, contents)))
    assert [piece.data for piece in unpack(whole)] == contents
    with suppress(BlobError):
        store.receive(unpack(data.draw(damaged(whole))), "sender")
    assert all(sha256(store.read(blob.digest)).hexdigest() == blob.digest for blob in store)


HOSTS = st.ip_addresses().map(str).filter(lambda host: "%" not in host) | st.from_regex(
    r"\A[a-z0-9.-]{1,20}\Z"
)


@cheap
@given(st.lists(st.tuples(HOSTS, st.integers(0, 65535)), max_size=3), TEXT, st.data())
def test_a_join_code_comes_back_whole_or_is_refused_even_with_a_right_checksum(pairs, text, data):
    code = JoinCode(tuple(join_address(*pair) for pair in pairs), "a" * 64, "b" * 32)
    assert JoinCode.decode(code.encode()) == code
    assert list(map(split_address, code.addresses)) == pairs
    body = data.draw(damaged(b"\1" + bytes(48) + b"\xfe" + bytes(6) + b"\1a\0\1"))
    for word in (
        text,
        f"moor{text}",
        "moor" + b32encode(body + sha256(body).digest()[:4]).decode().rstrip("="),
    ):
        try:
            assert len(JoinCode.decode(word).secret) == 32
        except ValueError as error:
            assert "this join code" in str(error)


@cheap
@given(TEXT | st.text("[]:.1af %-", max_size=12))
def test_an_address_or_an_attempts_id_is_refused_or_reads_the_same_again(text):
    with suppress(UsageError):
        assert split_address(join_address(*split_address(text))) == split_address(text)
    assert job_of_attempt(attempt_id("e", 1, 2, 3) + text) in (None, (2, 3)) or text.isdigit()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A CA, and the membership of a node of its own."""
    authority, key = identity.Authority.open(tmp_path_factory.mktemp("ca") / "ca.pem"), identity.new_key()
    pems = authority.certificate, authority.issue("a", "client", identity.public_pem(key))
    return authority, membership.Membership(
        1, "a", *map(bytes.decode, (*pems, identity.private_pem(key))), ("h:1",)
    )


def damaged_within(pem):
    first, *body, last = pem.splitlines(keepends=True)
    der = ssl.PEM_cert_to_DER_cert(f"{ssl.PEM_HEADER}\n{b''.join(body).decode()}{ssl.PEM_FOOTER}")
    return damaged(pem) | damaged(der).map(lambda each: first + encodebytes(each) + last)


@cheap
@given(st.data())
@pytest.mark.filterwarnings("ignore::cryptography.utils.CryptographyDeprecationWarning")
def test_a_strangers_key_or_certificate_is_what_it_was_or_a_value_error(fleet, data):
    authority, member = fleet
    key = identity.public_pem(identity.load_key(member.key.encode()))
    with suppress(ValueError):
        if identity.fingerprint(
            shown := data.draw(damaged_within(authority.certificate))
        ) == identity.fingerprint(authority.certificate):
            assert shown == authority.certificate
    with suppress(ValueError):
        assert authority.recognise(data.draw(damaged_within(member.certificate.encode()))) == ("a", key)
    with suppress(ValueError):
        assert identity.plain_public_pem(data.draw(damaged_within(key))).startswith(key[:26])


@cheap
@given(st.data())
@pytest.mark.filterwarnings("ignore::cryptography.utils.CryptographyDeprecationWarning")
def test_a_membership_is_named_as_damaged_or_lets_a_node_dial(fleet, tmp_path_factory, data):
    folder, text = tmp_path_factory.mktemp("joined"), codec.dumps(fleet[1])
    (folder / "membership.json").write_bytes(
        data.draw(altered(text).map(str.encode) | damaged(text.encode()))
    )
    try:
        tether = Tether(folder, member := membership.load(folder), (), print)
    except MoorageError as error:
        assert str(folder) in str(error)
    else:
        assert tether and split_address(member.addresses[0]) and identity.expiry(member.certificate.encode())


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """Its record is next to empty, so that most damage falls on the archive's own structure."""
    folder = tmp_path_factory.mktemp("home") / "coordinator"
    BlobStore(folder / "blobs", durable=False).add(b"a blob")
    (folder / "stdin").mkdir()
    for name in "ca.pem", "secrets.key":
        (folder / name).write_text(name)
    connect(folder / archive.RECORD, write=False).close()
    return b"".join(archive.write(folder))


def tree_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@cheap
@given(
    st.sampled_from([bytes, gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)]),
    st.data(),
)
def test_a_backup_is_named_as_damaged_or_restores_what_was_saved(backup, tmp_path_factory, squeeze, data):
    folder = tmp_path_factory.mktemp("backup")
    (folder / "sound").write_bytes(squeeze(backup))
    archive.unpack(folder / "sound", folder / "saved")
    members, name, rest = backup.rpartition(b"backup.json")
    index = data.draw(altered(rest[512 - len(name) :].rstrip(b"\0").decode())).encode()
    reindexed = members + archive._header("backup.json", len(index)) + index + bytes(2048)
    (folder / "file").write_bytes(data.draw(damaged(squeeze(backup)) | st.just(reindexed)))
    try:
        archive.unpack(folder / "file", folder / "restored")
    except MoorageError as error:
        assert "is damaged" in str(error) or "newer" in str(error)
    else:
        assert tree_of(folder / "restored") == tree_of(folder / "saved")


VALUES = [
    *("0", "-1", "1.5", "inf", "nan", "true", "1979-05-27", "[]", "{}", "[[]]", "[1]", "{ a = { b = 1 } }"),
    *(
        '""',
        '"²"',
        '"\\u0000"',
        '"1s"',
        '"2G"',
        '"/a"',
        '"~"',
        '"http://[a"',
        '"http://a:b"',
        '"a:1"',
        '"whsec_é"',
    ),
    *("9" * 5000, "0x" + "f" * 5000, "[" * 2000, "{ a" + ".a" * 2000 + " = 1 }"),
]
LINES = st.builds(
    "{} = {}".format,
    st.sampled_from(
        [*config._READERS, "node", "owner.idle", "owner.hours", "node.labels.a", "a" + ".a" * 2000]
    ),
    st.sampled_from(VALUES) | TEXT.map(json.dumps),
)


@cheap
@given(st.lists(LINES, max_size=2), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.data())
def test_settings_are_refused_by_the_files_name_or_can_be_shown(lines, encoding, data):
    saved = "\n".join(lines).encode(encoding)
    try:
        found = config.parse_settings(data.draw(st.just(saved) | damaged(saved)), "config.toml")
    except MoorageError as error:
        assert str(error).startswith("config.toml")
    else:
        assert len(config.describe(found)) == len(found)
