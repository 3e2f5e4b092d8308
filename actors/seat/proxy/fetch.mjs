// Loaded into every Node process of a job, to send `fetch` through the proxy. Node's own support
// (NODE_USE_ENV_PROXY) is missing from 20, warns at every start of 22, and hides a refusal's reason.
// Whole-line comments and indentation are stripped on the way into NODE_OPTIONS.
import { createRequire } from 'node:module';
const require = createRequire(process.execPath);
const plainFetch = globalThis.fetch;

function connect({ hostname, protocol, port }, done) {
  const net = require('net');
  const host = hostname.replace(/^\[|\]$/g, '');
  const secure = protocol === 'https:';
  port = Number(port) || (secure ? 443 : 80);
  const ready = (socket, event) => socket.once('error', done).once(event, () => {
    done(null, socket.off('error', done).setNoDelay(true));
  });
  const startTls = (socket) => {
    const servername = net.isIP(host) ? undefined : host;
    ready(require('tls').connect({ socket, host, port, servername }), 'secureConnect');
  };
  if ((process.env.no_proxy || '').split(',').includes(host)) {
    return secure ? startTls() : ready(net.connect(port, host), 'connect');
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = { method: 'CONNECT', path, headers: { host: path }, agent: false };
  require('http').request('PROXY_URL', request).once('error', done).once('connect', (reply, socket) => {
    if (reply.statusCode === 200) return secure ? startTls(socket) : done(null, socket);
    socket.destroy();
    done(new Error(reply.statusMessage));
  }).end();
}

// On first use, because loading Node's HTTP client would slow the start of every process.
let prepared = false;
function prepare() {
  prepared = true;
  // This loads the client, which installs its default dispatcher.
  new Headers();
  for (const version of [1, 2]) {
    const key = Symbol.for(`undici.globalDispatcher.${version}`);
    const Agent = globalThis[key]?.constructor;
    // A plain Agent dials for itself, which cannot work here. Any other kind is the program's own choice.
    if (Agent?.name === 'Agent') globalThis[key] = new Agent({ connect });
  }
}

if (plainFetch) {
  globalThis.fetch = function fetch(...args) {
    if (!prepared) prepare();
    return plainFetch(...args);
  };
}
