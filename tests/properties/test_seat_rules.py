"""The texts that reach a seat's rules, from users, jobs and hosts: each gives a value or the stated error."""

import socket
import time
import zlib
from base64 import b64encode
from contextlib import suppress
from ipaddress import IPv6Address
from urllib.parse import unquote

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from moorage.actors.node.routes import by_route_report
from moorage.actors.seat.proxy.relay import _Decoder, masker_for
from moorage.actors.seat.proxy.streams import CHUNK_BYTES, NoConnectionError
from moorage.actors.seat.proxy.upstream import Upstreams
from moorage.model import network, routes
from moorage.model.addresses import join_address, split_address
from moorage.model.bindings import parse_secrets, put_in, secret_flags
from moorage.model.credentials import Binding, Route
from moorage.model.errors import UsageError
from moorage.model.network import RefusedError, Rules, Target, parse_grants, parse_shares
from moorage.model.owner_rules import DAY_MINUTES, OwnerRules, parse_owner_rules
from tests.properties.budgets import budget

cheap = budget(30)


def texts(*words):
    """Any text, or these words strung together with a stray character here and there."""
    stray = st.sampled_from(" \0\n%\u017f\u212a\u00b2\u0661\u3002\udc80")
    return st.text(max_size=20) | st.lists(st.sampled_from(words * 4) | stray, max_size=8).map("".join)


def accepts(parse, text):
    try:
        parse(text)
    except UsageError:
        return False
    return True


HOST_WORDS = "a", "example.org", "any", "localhost", "10.0.0.1", "0x7f", "1", "017", "ü", "::", "ffff", "::1"
HOSTS = texts(*HOST_WORDS, ".", "*.", ":", ":443", ":0", "[", "]", "@", "@pypi", "/", "http://")
URLS = st.tuples(
    texts("http://", "https://", "socks5://", "http", "u:p@"), HOSTS, texts("/", "v1", "?", "key=", "#", "&")
).map("".join)
ROUTE = Route("model", "https://a.test/base", allowed=("GET /.*",))


@cheap
@given(HOSTS)
def test_a_target_has_one_spelling_which_a_resolver_reads_the_same_way(text):
    try:
        target = Target.parse(text, 80)
    except ValueError:
        return
    assert Target.parse(str(target)) == target
    assert str(target).isascii() and str(target).isprintable()
    with suppress(OSError):
        assert socket.inet_ntoa(socket.inet_aton(target.host)) == target.host


@cheap
@given(HOSTS)
def test_the_grant_that_a_refusal_suggests_opens_that_target_and_no_other(text):
    try:
        target = Target.parse(text, 80)
    except ValueError:
        return
    with pytest.raises(RefusedError):
        network.check_name(Rules.parse([], []), target)
    network.check_name(rules := Rules.parse([str(target)], []), target)
    with pytest.raises(RefusedError):
        network.check_name(rules, Target("unasked.test", target.port))


@cheap
@given(HOSTS, st.sampled_from([parse_grants, parse_shares]))
def test_grants_and_shares_keep_their_spelling(text, parse):
    if accepts(parse, [text]):
        parsed = parse([text])
        assert parse(parsed) == parsed
        assert all(network.covers(parsed, each) for each in parsed)


@cheap
@given(st.ip_addresses(v=4), st.sampled_from([0xFFFF << 32, 0x64FF9B << 96, None]))
def test_no_ipv6_form_makes_an_address_public(address, prefix):
    wrapped = IPv6Address(0x2002 << 112 | int(address) << 80 if prefix is None else prefix | int(address))
    for near in {}, {address: "on_link"}:
        assert network.kind_of(wrapped, near) == network.kind_of(address, near)


@cheap
@given(HOSTS)
def test_a_bound_secrets_flag_comes_back_as_it_was_stored(host):
    if accepts(parse_secrets, [f"KEY@{host}"]):
        parsed = parse_secrets([f"KEY@{host}"])
        assert parse_secrets(secret_flags(*parsed)) == parsed
        Target.parse(parsed[1][0].partition("@")[2], 443)


@cheap
@given(HOSTS)
def test_an_address_comes_back_as_it_was_joined(text):
    if accepts(split_address, text):
        assert split_address(join_address(*split_address(text))) == split_address(text)


@cheap
@given(URLS)
@example("http\u017f://a.test")
def test_a_routes_url_is_plain_or_refused(url):
    try:
        service = routes.Service.parse(url)
    except ValueError:
        return
    assert service.path_for("/x").isascii() and service.path_for("").startswith("/")
    assert all(len(secret) >= routes.SHORTEST_KEY for secret in routes.secrets_of(Route("r", url)))


@cheap
@given(texts("/", "/a", ".", "..", "%2e", "%2f", "%25", "%5c", "\\", ";", "?", "key=1", "%6bey=1", "&", "#"))
def test_a_path_that_a_route_admits_stays_below_it_however_often_it_is_decoded(rest):
    with suppress(RefusedError):
        path, _, query = routes.admit(ROUTE, "GET", f"{ROUTE.path}/{rest}").partition("?")
        assert unquote(unquote(path)).replace("\\", "/").count("/") == path.count("/")
        assert not {".", ".."} & {part.partition(";")[0] for part in unquote(path).split("/")}
        assert "key" not in [unquote(pair.partition("=")[0]) for pair in query.split("&")]


@cheap
@given(texts("https://a.test", "/base", "//", "/", "..", "[", "]", "?", "@", "b.test", ":", "\xff"))
def test_a_redirect_keeps_the_route_only_within_its_url(location):
    moved = routes.relocate(ROUTE, "/x", location, "OWN")
    assert not moved.startswith("OWN") or location.startswith("OWN") or moved[3:4] in ("", "/", "?")


@cheap
@given(URLS, HOSTS)
def test_any_upstream_setting_is_a_proxy_or_is_named(url, exempt):
    upstreams = Upstreams({"https_proxy": url, "no_proxy": exempt})
    try:
        upstream = upstreams.choose(Target("a.example.org", 443), plain_http=False)
    except NoConnectionError as error:
        assert str(error) == "the node's https_proxy is not an http, https or socks5 URL"
    else:
        assert upstream is None or 0 < upstream.at.port < 65536


@cheap
@given(st.text('ab/ +"\\\n\t=%ü\udc80', min_size=8, max_size=20), st.sampled_from([b"", b"user:"]))
@example(" ababab ", b"")
def test_what_is_sent_for_a_stand_in_is_masked_when_it_comes_back(value, user):
    binding = Binding("KEY", "a.test", value, "STAND-IN")
    given_headers = [(b"A", b"Basic " + b64encode(user + b"STAND-IN")), (b"B", b"STAND-IN")]
    with suppress(RefusedError):
        path, headers, made = put_in([binding], b"/?STAND-IN", given_headers)
        masker = masker_for([value, *made])
        for sent in path[2:], headers[0][1][6:], headers[1][1]:
            assert masker.whole(sent).strip(b"*=") == b"", sent


@cheap
@given(st.lists(st.binary(max_size=40), max_size=3), st.integers(1, 50), st.sampled_from([1, CHUNK_BYTES]))
def test_a_compressed_answer_is_decoded_in_bounded_pieces_however_it_is_cut(members, cut, repeats):
    whole, decoder = b"".join(zlib.compress(each[:3] * repeats, wbits=31) for each in members), _Decoder()
    pieces = [piece for at in range(0, len(whole), cut) for piece in decoder.decode(whole[at : at + cut])]
    decoder.finish()
    assert b"".join(pieces) == b"".join(each[:3] * repeats for each in members)
    assert all(len(piece) <= CHUNK_BYTES for piece in pieces)
    with pytest.raises(trio.BrokenResourceError):
        list(decoder.decode(b"\x1f\x8b" + b"".join(members)[:6]))
        decoder.finish()


SETTINGS = texts(
    "Mon", "sun", "-", ",", " ", "18:00", "24:00", "0:00", "10", "m", "G", "%", "C", ".", "never"
)


@cheap
@given(
    st.sampled_from(OwnerRules._fields) | st.text(max_size=8),
    SETTINGS | st.lists(SETTINGS, max_size=2) | st.integers() | st.floats() | st.booleans() | st.dates(),
)
def test_an_owners_rule_is_read_or_named(key, value):
    try:
        rules = parse_owner_rules({key: value})
    except UsageError as error:
        assert f"owner.{key}" in str(error)
    else:
        assert all(0 < window.minutes <= DAY_MINUTES for window in rules.hours)
        assert rules.evict_after >= 0


@cheap
@given(texts("destination: x\n", "interface: en0\n", "flags: <UP", ",LOCAL", ",GATEWAY", ">\n", "mask: "))
def test_a_report_of_a_route_is_read_or_is_an_error(report):
    with suppress(OSError):
        assert by_route_report(report) in (None, "own", "on_link")


@pytest.mark.parametrize("unit", [":", "[", "]:", "@", ".", "a.", "/", "%", "&", "1", "ü", "a:"])
def test_a_head_full_of_one_thing_takes_no_time(unit):
    """A job chooses these, and the node reads them in its one thread."""
    text, before = unit * (CHUNK_BYTES // len(unit)), time.process_time()
    for start in "", "[", "a":
        with pytest.raises(ValueError):
            Target.parse(start + text, 80)
    with suppress(RefusedError):
        routes.admit(ROUTE, "GET", f"{ROUTE.path}/{text}")
    routes.relocate(ROUTE, "/x", text, "OWN")
    assert time.process_time() - before < 0.5
