// Runs in a guest as `node launcher.js VERB WORD...`, with host.js and settings.json beside it.
//
// A command arrives as JSON on the input of `note`, so no shell ever reads its words. `run` never touches its own
// standard streams as Node.js objects: that would change their modes under the command, which shares them.
"use strict";
const { spawn, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { buffer } = require("node:stream/consumers");
const { setTimeout: sleep } = require("node:timers/promises");

const settings = require("./settings.json");
const host = require("./host.js");

const SEE_OUTCOME = 255;
const POLL_MS = 50;
const START_MS = 10_000;
const HANG_UP_MS = 2_000;
const CLOCK_TOLERANCE_MS = 1_000;
const REMOVAL = { recursive: true, force: true, maxRetries: 5 };

const noted = (id, kind) => path.join(settings.notes, `${id}.${kind}`);
const decoded = (word) => Buffer.from(word, "hex").toString();

function readIfThere(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch (error) {
    if (error.code !== "ENOENT") throw error;
    return "";
  }
}

function conclude(id, outcome) {
  for (const kind of ["pid", "request", "signal", "sh"]) fs.rmSync(noted(id, kind), REMOVAL);
  if (outcome.code >= 0 && outcome.code < SEE_OUTCOME) process.exit(outcome.code);
  fs.writeFileSync(noted(id, "outcome"), JSON.stringify(outcome));
  process.exit(SEE_OUTCOME);
}

function run(id) {
  const { argv, env: given, cwd: folder, terminal, sweep } = JSON.parse(fs.readFileSync(noted(id, "request")));
  const refuse = (code, detail) => conclude(id, { refused: code, detail });
  const cannotStart = (error) =>
    error.code === "ENOENT"
      ? refuse(127, `${argv[0]}: command not found`)
      : refuse(126, `${argv[0]}: ${error.code === "EACCES" ? "permission denied" : error.message}`);

  const cwd = path.resolve(settings.work, folder);
  if (!fs.statSync(cwd, { throwIfNoEntry: false })?.isDirectory()) refuse(126, `${folder}: no such folder`);
  const env = host.environment(terminal ? { TERM: "xterm-256color", ...given } : given, settings);
  // A terminal's keys are meant for the command.
  for (const name of host.KEY_SIGNALS) process.on(name, () => {});

  let child;
  try {
    const plan = host.plan(argv, { env, cwd, terminal, script: noted(id, "sh") }, settings);
    child = spawn(plan.file, plan.args, { env, cwd, stdio: "inherit", ...plan.options });
  } catch (error) {
    cannotStart(error);
  }
  child.on("error", cannotStart);
  if (child.pid === undefined) return;
  fs.writeFileSync(noted(id, "pid"), JSON.stringify({ pid: child.pid, terminal }));
  fs.rmSync(noted(id, "request"), REMOVAL);
  const finish = host.attend(child, { terminal, sweep });
  child.on("exit", async (code, signal) => {
    await finish();
    signal = readIfThere(noted(id, "signal")) || signal;
    conclude(id, signal ? { signal } : { code });
  });
}

// Its `run` comes by another channel, and so may be late.
async function started(id) {
  for (let waited = 0; waited < START_MS && fs.existsSync(noted(id, "request")); waited += POLL_MS) {
    await sleep(POLL_MS);
  }
  fs.rmSync(noted(id, "request"), REMOVAL);
  return JSON.parse(readIfThere(noted(id, "pid")) || "null");
}

async function signal(id, name) {
  const target = await started(id);
  if (target) host.signal(target, name, () => fs.writeFileSync(noted(id, "signal"), name));
}

async function hangUp(id) {
  const target = await started(id);
  if (!target) return;
  host.signal(target, "SIGHUP", () => {});
  for (let waited = 0; waited < HANG_UP_MS && fs.existsSync(noted(id, "pid")); waited += POLL_MS) {
    await sleep(POLL_MS);
  }
  // Windows gives a number out again at once, and there the first signal has ended them all.
  if (!host.FEIGNS_SIGNALS) host.signal(target, "SIGKILL");
}

// The folder itself stays, for Windows cannot remove one that a program is in.
async function empty(folder) {
  fs.mkdirSync(folder, { recursive: true });
  host.unlock(folder);
  // On Windows, `rmSync` of Node.js 23 to 24.13.0 crashes on a name that is not ASCII, or leaves the file.
  for (const name of fs.readdirSync(folder)) await fs.promises.rm(path.join(folder, name), REMOVAL);
}

// For each file, link and empty folder: what any change to it changes.
function survey(root, within = ".", found = {}) {
  const facts = fs.lstatSync(path.join(root, within), { bigint: true });
  const names = facts.isDirectory() ? fs.readdirSync(path.join(root, within)) : [];
  for (const name of names) survey(root, `${within}/${name}`, found);
  const plain = facts.isDirectory() || facts.isFile() || facts.isSymbolicLink();
  if (plain && within !== "." && !names.length) {
    found[within] = [facts.ino, facts.mode, facts.size, facts.mtimeNs, facts.ctimeNs].join();
  }
  return found;
}

function tar(folder, words, input) {
  const { file, args, env } = host.tar(words, settings);
  const stdio = [input === undefined ? "inherit" : "pipe", "inherit", "inherit"];
  const { status, error } = spawnSync(file, args, { cwd: folder, env, input, stdio });
  if (error || status !== 0) throw error ?? new Error(`tar failed in ${folder}`);
}

async function unpack(word) {
  const folder = decoded(word);
  await empty(folder);
  tar(folder, ["-xpf", "-"]);
  fs.writeFileSync(noted(word, "survey"), JSON.stringify(survey(folder)));
}

function pack(word, what) {
  const folder = decoded(word);
  if (what === "all") return tar(folder, ["-cf", "-", "."]);
  const before = JSON.parse(readIfThere(noted(word, "survey")) || "{}");
  const changed = Object.entries(survey(folder)).filter(([name, facts]) => before[name] !== facts);
  tar(folder, ["-cf", "-", "--no-recursion", "--null", "-T", "-"], changed.map(([name]) => `${name}\0`).join(""));
}

async function renew({ now, name, entropy, files }) {
  const lag = now - Date.now();
  host.renew({ lag: Math.abs(lag) > CLOCK_TOLERANCE_MS ? lag : 0, name, entropy });
  host.becomeUser(settings);
  for (const folder of [settings.notes, settings.memory, settings.files]) await empty(folder);
  for (const folder of [settings.work, settings.home]) fs.mkdirSync(folder, { recursive: true });
  for (const [file, content] of files) {
    fs.writeFileSync(path.join(settings.files, file), Buffer.from(content, "base64"));
  }
}

const verbs = {
  note: async (id) => fs.writeFileSync(noted(id, "request"), await buffer(process.stdin), { mode: 0o600 }),
  run,
  outcome: (id) => fs.writeSync(1, readIfThere(noted(id, "outcome"))),
  signal,
  "hang-up": hangUp,
  unpack,
  pack,
  empty: (...words) => Promise.all(words.map(decoded).map(empty)),
};

async function main([verb, ...words]) {
  host.becomeUser(settings);
  await verbs[verb](...words);
}

module.exports = { renew };
if (require.main === module) {
  main(process.argv.slice(2)).catch((error) => {
    fs.writeSync(2, `moorage: ${error.message}\n`);
    process.exit(SEE_OUTCOME);
  });
}
