// What launcher.js needs of Windows, where each kind of program splits its command line by rules of its own.
"use strict";
const { execFileSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const EXTENSIONS = [".com", ".exe", ".bat", ".cmd", ".ps1"];
const POWERSHELL = ["-NoLogo", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File"];
const ENDING_SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGKILL", "SIGTERM"];
const MSYS = "winsymlinks:native"; // Or `ln -s` would copy.

exports.KEY_SIGNALS = ["SIGINT", "SIGBREAK"];
exports.FEIGNS_SIGNALS = true;
exports.becomeUser = exports.unlock = () => {};
exports.attend = () => () => {}; // sshd ends all that a command leaves running.

function isFile(file) {
  try {
    return fs.statSync(file, { throwIfNoEntry: false })?.isFile();
  } catch {
    // The alias of a Store's app, such as winget.exe, can be run though `stat` is refused.
    try {
      fs.accessSync(file);
      return true;
    } catch {
      return false;
    }
  }
}

const gitBin = (git) => path.join(git, "usr", "bin");
const inGit = (place, git) => path.join(git, place.replace(/^\/bin(?=\/|$)/, "/usr/bin"));
const system = (program) => path.join(process.env.SystemRoot ?? "", "System32", program);
const powershell = () => system(path.join("WindowsPowerShell", "v1.0", "powershell.exe"));

exports.environment = (given, { git, home }) => {
  const profile = path.normalize(home);
  // Windows finds these beneath USERPROFILE, and only if they exist.
  for (const name of ["Local", "Roaming"]) fs.mkdirSync(path.join(profile, "AppData", name), { recursive: true });
  const byCapitals = new Map();
  for (const source of [process.env, { HOME: profile, USERPROFILE: profile, MSYS }, given]) {
    for (const [name, value] of Object.entries(source)) {
      if (!name.startsWith("SSH_") || source === given) byCapitals.set(name.toUpperCase(), [name, value]);
    }
  }
  const text = byCapitals.get("PATH")?.[1] ?? "";
  const folders = /^\/[^;]*$/.test(text) ? text.split(":").map((place) => inGit(place, git)) : text.split(";");
  if (given.MOORAGE_PREFIX) folders.unshift(path.join(given.MOORAGE_PREFIX, "bin"));
  byCapitals.set("PATH", ["PATH", [...folders, gitBin(git)].filter(Boolean).join(";")]);
  return Object.fromEntries(byCapitals.values());
};

function isScript(file) {
  const start = Buffer.alloc(2);
  const descriptor = fs.openSync(file);
  fs.readSync(descriptor, start);
  fs.closeSync(descriptor);
  return start.toString() === "#!";
}

function find(name, { env, cwd }, git) {
  let places = env.PATH.split(";").map((folder) => path.resolve(cwd, folder, name));
  if (/[\\/]/.test(name)) places = [...(name.startsWith("/") ? [inGit(name, git)] : []), path.resolve(cwd, name)];
  for (const place of places) {
    if (isFile(place) && EXTENSIONS.includes(path.extname(place).toLowerCase())) return place;
    const found = EXTENSIONS.map((extension) => place + extension).find(isFile);
    if (found) return found;
    if (isFile(place) && isScript(place)) return place;
  }
  throw Object.assign(new Error(), { code: "ENOENT" });
}

// Git's programs expand wildcards in their command line, drop its backslashes, and cut a long word short. Among
// themselves they pass a true argv, so the words go in a script, whose every odd byte is spelled out.
function throughSh(file, args, { env, script }, git) {
  const spell = (byte) => {
    const letter = String.fromCharCode(byte);
    return /[\w ./:=-]/.test(letter) ? letter : `\\x${byte.toString(16).padStart(2, "0")}`;
  };
  const words = [file.replaceAll("\\", "/"), ...args].map((word) => `$'${[...Buffer.from(word)].map(spell).join("")}'`);
  fs.writeFileSync(script, `exec ${words.join(" ")}\n`);
  // A script means Git's `find` and `sort`, and not those of Windows.
  const folders = env.PATH.split(";");
  folders.splice(env.MOORAGE_PREFIX ? 1 : 0, 0, gitBin(git));
  const options = { env: { ...env, PATH: folders.join(";") } };
  return { file: path.join(gitBin(git), "sh.exe"), args: [script.replaceAll("\\", "/")], options };
}

// The script that one of npm's batch files hands to Node.js, if that is all it does.
function shimTarget(file) {
  const { dir, name } = path.parse(file);
  const npm = path.join(dir, "node_modules", "npm", "bin", `${name.toLowerCase()}-cli.js`);
  if (isFile(npm)) return npm;
  const text = fs.readFileSync(file, "utf8");
  const target = /"%_prog%" +"%dp0%\\([^"]+)" %\*/.exec(text)?.[1];
  const plain = target && text.includes('SET "_prog=node"') && !text.includes("@SET ");
  return plain ? path.join(dir, ...target.split("\\")) : null;
}

function throughCmd(file, args) {
  const odd = [file, ...args].find((word) => /["%\r\n]/.test(word));
  if (odd !== undefined) {
    throw new Error(`a batch file cannot be given ${JSON.stringify(odd)}, for cmd.exe reads ", % and line ends`);
  }
  const quote = (word) => (/^[\w./:\\@+-]+$/.test(word) ? word : `"${word.replace(/\\+$/, "$&$&")}"`);
  const line = [`"${file}"`, ...args.map(quote)].join(" ");
  return { file: system("cmd.exe"), args: ["/d /v:off /s /c", `"${line}"`], options: { windowsVerbatimArguments: true } };
}

exports.plan = ([name, ...args], place, { git }) => {
  const file = find(name, place, git);
  const extension = path.extname(file).toLowerCase();
  if (!EXTENSIONS.includes(extension) || isFile(path.join(path.dirname(file), "msys-2.0.dll"))) {
    return throughSh(file, args, place, git);
  }
  if (extension === ".ps1") return { file: powershell(), args: [...POWERSHELL, file, ...args] };
  if (extension === ".exe" || extension === ".com") return { file, args };
  const target = shimTarget(file);
  return target ? { file: find("node.exe", place, git), args: [target, ...args] } : throughCmd(file, args);
};

exports.signal = ({ pid }, name, announce) => {
  if (!ENDING_SIGNALS.includes(name)) return;
  announce();
  spawnSync(system("taskkill.exe"), ["/f", "/t", "/pid", String(pid)], { stdio: "ignore" });
};

// Windows' own tar cannot name a file outside its code page.
exports.tar = (args, { git }) => ({
  file: path.join(gitBin(git), "tar.exe"),
  args: ["--hard-dereference", "--no-same-owner", ...args],
  env: { ...process.env, MSYS, LC_ALL: "C.UTF-8" },
});

// The NetBIOS name stays: a new one takes a restart, and accounts are looked up by it.
exports.renew = ({ lag, name }) => {
  const quietly = { stdio: ["ignore", "ignore", "pipe"] };
  if (lag) {
    const words = [...POWERSHELL, path.join(__dirname, "clock.ps1"), String(lag)];
    execFileSync(powershell(), ["-NonInteractive", ...words], quietly);
  }
  for (const value of name ? ["Hostname", "NV Hostname"] : []) {
    const key = String.raw`HKLM\SYSTEM\CurrentControlSet\Services\Tcpip\Parameters`;
    execFileSync(system("reg.exe"), ["add", key, "/v", value, "/d", name, "/f"], quietly);
  }
};
