// What launcher.js needs of macOS. It starts as root, who alone can forward the proxy's port and set the clock.
"use strict";
const { execFileSync, spawn, spawnSync } = require("node:child_process");
const fs = require("node:fs");

const QUIET_MS = 100;
const FULL_MS = 2;
const TRICKLE_BYTES = 16 << 10; // A turn of reading that brings less has emptied the pipe.
const LEFTOVER_BYTES = 1 << 20; // More than a pipe holds, so all that the first process wrote is within it.

exports.KEY_SIGNALS = ["SIGINT", "SIGQUIT", "SIGTSTP"];
exports.FEIGNS_SIGNALS = false;

exports.becomeUser = ({ user }) => {
  if (!user) return;
  process.chdir("/"); // Root's home is closed to others.
  if (require("node:tty").isatty(0)) {
    fs.fchownSync(0, Number(execFileSync("id", ["-u", user], { encoding: "utf8" })), -1);
  }
  const group = Number(execFileSync("id", ["-g", user], { encoding: "utf8" }));
  process.initgroups(user, group);
  process.setgid(group);
  process.setuid(user);
};

exports.environment = (given, { account, home, user }) => {
  const zsh = { env: { PATH: process.env.PATH, HOME: account }, encoding: "utf8", stdio: ["ignore", "pipe", "ignore"] };
  const PATH = execFileSync("zsh", ["-c", 'print -rn -- "\n$PATH"'], zsh).split("\n").pop();
  const env = { PATH, HOME: home, USER: user, LOGNAME: user, SHELL: "/bin/zsh", LANG: "en_US.UTF-8", ...given };
  if (env.MOORAGE_PREFIX) env.PATH = `${env.MOORAGE_PREFIX}/bin:${env.PATH}`;
  return env;
};

// On a terminal it must stay in the launcher's session, which has the terminal.
exports.plan = ([file, ...args], { terminal }) => ({
  file,
  args,
  options: terminal ? {} : { detached: true, stdio: ["inherit", "pipe", "pipe"] },
});

exports.signal = ({ pid, terminal }, name) => {
  try {
    process.kill(terminal ? pid : -pid, name);
  } catch (error) {
    if (!["ESRCH", "EPERM"].includes(error.code)) throw error;
  }
};

// Node.js opens its own stderr when any pipe closes, and that leaves the descriptor non-blocking.
function writeSome(descriptor, data, at) {
  try {
    return fs.writeSync(descriptor, data, at);
  } catch (error) {
    if (error.code !== "EAGAIN") throw error;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, FULL_MS);
    return 0;
  }
}

// sshd tells of an exit only once nobody holds its pipes, so the command gets others, and they are copied.
function copy(stream, descriptor) {
  let bytes = 0;
  stream.on("data", (data) => {
    bytes += data.length;
    try {
      for (let at = 0; at < data.length; ) at += writeSome(descriptor, data, at);
    } catch {
      stream.destroy();
    }
  });
  return async () => {
    const enough = bytes + LEFTOVER_BYTES;
    // A timer may be overdue after a write that blocked, so quiet counts only if a turn of reading follows it.
    while (!stream.destroyed && bytes < enough) {
      const before = bytes;
      await new Promise((resolve) => {
        const timer = setTimeout(() => setImmediate(resolve), QUIET_MS);
        stream.once("close", () => resolve(clearTimeout(timer)));
      });
      if (bytes - before < TRICKLE_BYTES) break;
    }
    // What was left running would die of its next write.
    if (!stream.destroyed) spawn("/bin/cat", [], { stdio: [stream, "ignore", "ignore"], detached: true });
  };
}

exports.attend = (child, { terminal, sweep }) => {
  const drains = terminal ? [] : [copy(child.stdout, 1), copy(child.stderr, 2)];
  return () => {
    if (sweep && !terminal) exports.signal(child, "SIGKILL");
    return Promise.all(drains.map((drain) => drain()));
  };
};

exports.unlock = (folder) => spawnSync("chmod", ["-R", "u+rwX", folder]);

// Left to itself, it adds a `._` file for each one that has extended attributes, and writes a file with holes as
// a sparse member, which the node refuses. Not every macOS has --no-read-sparse.
exports.tar = (args) => ({
  file: "tar",
  args: args[0] === "-cf" ? ["--format=gnutar", ...args] : args,
  env: { ...process.env, COPYFILE_DISABLE: "1", LANG: "en_US.UTF-8" },
});

exports.renew = ({ lag, name, entropy }) => {
  fs.writeFileSync("/dev/random", entropy);
  if (lag) {
    const [year, month, day, hour, minute, second] = new Date(Date.now() + lag).toISOString().split(/\D/);
    execFileSync("date", ["-u", `${month}${day}${hour}${minute}${year}.${second}`]);
  }
  for (const kind of name ? ["HostName", "LocalHostName", "ComputerName"] : []) {
    execFileSync("scutil", ["--set", kind, name]);
  }
};
