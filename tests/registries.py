"""Small real servers on loopback, and a command for each real client that fetches from them.

    with serve_registries(folder) as registries:
        command = registries.command("pip", "host.moorage.internal")   # needs registries.port("pip")

A command is self-contained: it runs in any empty writable folder, and prints MARKER if it got its package.
"""

import datetime
import getpass
import hashlib
import io
import json
import os
import shlex
import shutil
import socketserver
import ssl
import subprocess
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

import pytest
from attrs import frozen
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

MARKER = "fetched-from-the-registry"
HOSTS = ("registry.test", "host.moorage.internal", "localhost")
"""The names on the servers' certificate, besides 127.0.0.1."""

_SSHD = "/usr/sbin/sshd"
_JAVA = """
import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.*;

public class Fetch {
    public static void main(String[] args) throws Exception {
        var store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        var file = new FileInputStream("ca.pem");
        store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(file));
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        var tls = SSLContext.getInstance("TLS");
        tls.init(null, trust.getTrustManagers(), null);
        SSLContext.setDefault(tls);
        java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
    }
}
"""
_CARGO = '[package]\nname = "job"\nversion = "0.1.0"\nedition = "2021"\n[lib]\npath = "lib.rs"\n'
_FETCH = "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $url/marker.txt"
_CLONE = "clone -q $url/repository.git clone && cat clone/marker.txt"


@frozen
class Client:
    tools: tuple[str, ...]
    scheme: str
    script: str
    """For sh, with the server's root in $url and its certificate in ca.pem."""


CLIENTS = {
    "curl": Client(("curl",), "https", "curl -q -fsS --cacert ca.pem $url/marker.txt"),
    "curl-http": Client(("curl",), "http", "curl -q -sS --fail-with-body $url/marker.txt"),
    "pip": Client(
        ("python3",),
        "https",
        "PIP_CONFIG_FILE=/dev/null python3 -m pip install --disable-pip-version-check --no-cache-dir "
        "--retries 1 --cert ca.pem --index-url $url/simple --target site tiny && cat site/tiny.py",
    ),
    "npm": Client(
        ("npm",),
        "https",
        "npm install --prefix . --no-audit --no-fund --no-update-notifier --fetch-retries 0 --cafile ca.pem "
        "--cache cache --registry $url/npm/ tiny && cat node_modules/tiny/index.js",
    ),
    "git": Client(("git",), "https", f"GIT_SSL_CAINFO=ca.pem git {_CLONE}"),
    "git-http": Client(("git",), "http", f"git {_CLONE}"),
    "git-ssh": Client(
        ("git", "ssh", "bash", _SSHD),
        "ssh",
        'GIT_SSH_COMMAND="$GIT_SSH_COMMAND -F none -i key -o IdentitiesOnly=yes -o UserKnownHostsFile=known" '
        f"git {_CLONE}",
    ),
    "fetch": Client(("node",), "https", f"NODE_EXTRA_CA_CERTS=ca.pem {_FETCH}"),
    "fetch-http": Client(("node",), "http", _FETCH),
    "java": Client(
        ("java", "javac"),
        "https",
        f"echo {shlex.quote(_JAVA)} >Fetch.java && java -XX:TieredStopAtLevel=1 Fetch.java $url/marker.txt",
    ),
    "cargo": Client(
        ("cargo",),
        "https",
        f"printf %s {shlex.quote(_CARGO)} >Cargo.toml && export CARGO_HOME=$PWD/cargo CARGO_NET_RETRY=0 "
        "CARGO_HTTP_CAINFO=$PWD/ca.pem CARGO_REGISTRIES_TINY_INDEX=sparse+$url/crates/ && "
        "cargo add tiny --registry tiny && cargo fetch && cat cargo/registry/src/*/tiny-*/src/lib.rs",
    ),
}


def require(*tools: str) -> None:
    """Skip the test if a tool is missing, except in CI, where that is a failure."""
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{', '.join(missing)} is not installed")


@frozen
class Registries:
    ports: dict[str, int]
    """By scheme."""
    certificate: str
    ssh_key: str

    def port(self, client: str) -> int:
        return self.ports[CLIENTS[client].scheme]

    def command(self, client: str, host: str) -> list[str]:
        require(*CLIENTS[client].tools)
        scheme = CLIENTS[client].scheme
        user = f"{getpass.getuser()}@" if scheme == "ssh" else ""
        lines = [
            f"url={scheme}://{user}{host}:{self.port(client)}",
            f"printf %s {shlex.quote(self.certificate)} >ca.pem",
            f"(umask 077; printf %s {shlex.quote(self.ssh_key)} >key)",
            CLIENTS[client].script,
        ]
        return ["sh", "-c", "\n".join(lines)]


@contextmanager
def serve_registries(folder: Path) -> Iterator[Registries]:
    site = folder / "site"
    _publish(site)
    certificate, tls = make_certificate(folder)
    secure = _Web(site, tls)
    servers = {"http": _Web(site, None), "https": secure, "ssh": (ssh := _Ssh(folder, site))}
    with ExitStack() as stack:
        for server in servers.values():
            stack.enter_context(server)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
        ports = {scheme: server.server_address[1] for scheme, server in servers.items()}
        yield Registries(ports, certificate.read_text(), ssh.user_key)


def make_certificate(folder: Path) -> tuple[Path, ssl.SSLContext]:
    """A self-signed certificate for HOSTS, and a server's context that shows it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, HOSTS[0])])
    hosts = [*map(x509.DNSName, HOSTS), x509.IPAddress(ip_address("127.0.0.1"))]
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    (folder / "ca.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "tls.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "ca.pem", folder / "tls.key")
    return folder / "ca.pem", tls


class _Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        # These two documents hold absolute URLs, so they depend on the name that the client used.
        root = f"{'https' if isinstance(self.connection, ssl.SSLSocket) else 'http'}://{self.headers['Host']}"
        release = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{root}/tiny.tgz"}}
        documents = {
            "/npm/tiny": {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}},
            "/crates/config.json": {"dl": f"{root}/{{crate}}.crate"},
        }
        if self.path not in documents:
            return super().do_GET()
        body = json.dumps(documents[self.path]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class _Web(ThreadingHTTPServer):
    def __init__(self, site: Path, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), partial(_Files, directory=str(site)))
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class _Ssh(socketserver.ThreadingTCPServer):
    """One sshd per connection, as inetd would run it, which can do nothing but serve the repository."""

    daemon_threads = True

    def __init__(self, folder: Path, site: Path) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        user, host = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self.user_key = user.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        (folder / "host").touch(0o600)
        (folder / "host").write_bytes(host.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        public = user.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        (folder / "authorized").write_bytes(b"restrict " + public)
        self._config = folder / "sshd_config"
        self._config.write_text(
            f'HostKey "{folder}/host"\nAuthorizedKeysFile "{folder}/authorized"\nStrictModes no\n'
            f"AuthenticationMethods publickey\nSetEnv HOME={folder}\nLogLevel ERROR\n"
            f"ForceCommand git upload-pack '{site}/repository.git'\n"
        )

    def finish_request(self, request, client_address) -> None:
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(
                0o755, exist_ok=True
            )  # Root's sshd needs it, and only its service makes it.
        subprocess.run([_SSHD, "-i", "-e", "-f", self._config], stdin=request, stdout=request, timeout=60)


def _publish(site: Path) -> None:
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", f"# {MARKER}\n")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    package = {"package.json": '{"name": "tiny", "version": "1.0.0"}', "index.js": f"// {MARKER}\n"}
    source = {"Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"\n', "src/lib.rs": f"// {MARKER}\n"}
    crate = _tarball("tiny-1.0.0", source)
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}}
    files = {
        "marker.txt": f"{MARKER}\n".encode(),
        "simple/tiny/index.html": b'<!DOCTYPE html><a href="/tiny-1.0-py3-none-any.whl">tiny</a>',
        "tiny-1.0-py3-none-any.whl": wheel.getvalue(),
        "tiny.tgz": _tarball("package", package),
        "tiny.crate": crate,
        "crates/ti/ny/tiny": json.dumps({**entry, "cksum": hashlib.sha256(crate).hexdigest()}).encode(),
    }
    for name, content in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content)
    if shutil.which("git"):
        env = {"PATH": os.environ["PATH"], "GIT_DIR": "repository.git", "GIT_WORK_TREE": "."}
        commit = "-c user.name=test -c user.email=test@registry.test commit -qm first"
        for step in ("init -qb main", "add marker.txt", commit, "update-server-info"):
            subprocess.run(["git", *step.split()], cwd=site, env=env, check=True)


def _tarball(top: str, files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
