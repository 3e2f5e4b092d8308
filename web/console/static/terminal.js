// A session's terminals, in xterm.js.
"use strict";

addEventListener("DOMContentLoaded", async () => {
  const { api, make, sentence } = session;
  const SCROLLBACK_LINES = 10_000;
  const THEME = {
    ...{ background: "#0c1a26", foreground: "#e2e9ec", cursor: "#f58fcb", cursorAccent: "#0c1a26", selectionBackground: "#2f5673" },
    ...{ black: "#213646", red: "#ff9185", green: "#5fd3a6", yellow: "#f2bd57", blue: "#74bdec", magenta: "#f58fcb", cyan: "#4cc9c0", white: "#c9d4da" },
    ...{ brightBlack: "#8498a7", brightRed: "#ffb3aa", brightGreen: "#94e6c5", brightYellow: "#f8d590", brightBlue: "#a6d6f4" },
    ...{ brightMagenta: "#fab8df", brightCyan: "#8ae0d9", brightWhite: "#ffffff" },
  };
  const KEYS = { Esc: "\x1b", Tab: "\t", "^C": "\x03", "^D": "\x04" };
  const ARROWS = { "↑": "A", "↓": "B", "→": "C", "←": "D" };

  const part = (id) => document.getElementById(id);
  const [frame, screen, status, choices] = ["terminal", "screen", "link-state", "terminals"].map(part);
  if (!frame) return;

  // xterm.js writes <style> elements and style attributes, and the CSP forbids both. The same rules are allowed
  // through the CSSOM, which no markup can reach, so on this page its elements are made to go that way.
  const create = document.createElement.bind(document);
  document.createElement = (tag, options) => {
    if (tag === "style") {
      const [standIn, sheet] = [create("template"), new CSSStyleSheet()];
      document.adoptedStyleSheets.push(sheet);
      standIn.remove = () => (document.adoptedStyleSheets = document.adoptedStyleSheets.filter((each) => each !== sheet));
      return Object.defineProperty(standIn, "textContent", { set: (rules) => sheet.replaceSync(rules) });
    }
    return tag === "span" ? Object.assign(create(tag), { setAttribute: setThroughCssom }) : create(tag, options);
  };
  function setThroughCssom(name, value) {
    if (name === "style") this.style.cssText = value;
    else Element.prototype.setAttribute.call(this, name, value);
  }

  const encoder = new TextEncoder();
  let terminal, fit, channel, current;
  let offered = [];

  // Each terminal gets a screen of its own, so that no output or mode of the one before can reach it.
  function newScreen() {
    terminal?.dispose();
    const fontFamily = getComputedStyle(screen).fontFamily;
    terminal = new Terminal({ fontFamily, fontSize: 13, lineHeight: 1.2, theme: THEME, scrollback: SCROLLBACK_LINES, screenReaderMode: part("spoken").checked });
    terminal.loadAddon((fit = new FitAddon.FitAddon()));
    terminal.parser.registerOscHandler(8, () => true); // A link's words could hide where it leads.
    terminal.attachCustomKeyEventHandler((event) => {
      const copies = event.ctrlKey && event.code === "KeyC" && (event.shiftKey || terminal.hasSelection());
      if (event.key !== "F6" && !copies) return true;
      event.preventDefault();
      if (event.type !== "keydown") return false;
      if (copies) {
        document.execCommand("copy"); // Unlike navigator.clipboard, it needs no TLS.
        terminal.clearSelection();
      } else {
        part("new-terminal").focus();
      }
      return false;
    });
    terminal.onData((text) => channel?.type(encoder.encode(text)));
    terminal.onBinary((text) => channel?.type(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
    terminal.onResize(() => channel?.resize());
    terminal.open(screen);
    fit.fit();
  }

  function tell(link, tone, words, action, act) {
    frame.dataset.link = link;
    const button = action && Object.assign(make("button", "button small", action), { onclick: act });
    status.replaceChildren(make("span", `state ${tone}`, words), button ?? "");
  }

  function offer(terminals) {
    offered = terminals;
    choices.replaceChildren(
      ...terminals.map(({ id, command }, at) => {
        const button = make("button", "", `${at + 1} · ${command.join(" ").slice(0, 24) || "shell"}`);
        button.setAttribute("aria-pressed", id === current);
        button.onclick = () => show(id);
        return button;
      }),
    );
  }

  // The seat lists a new terminal only after its first Ack, which this request can overtake.
  async function relist(own) {
    const { terminals } = await api("/terminals");
    if (own === current) offer(terminals.some(({ id }) => id === own) ? terminals : [...terminals, { id: own, command: [] }]);
  }

  function show(id) {
    channel?.leave("Detach");
    newScreen();
    tell("connecting", "waiting", "Connecting");
    channel = new TerminalChannel((current = id), {
      size: () => ({ rows: terminal.rows, columns: terminal.cols }),
      write: (bytes, done) => terminal.write(bytes, done),
      attached(attached, missed) {
        session.kept("terminal", (current = attached));
        if (missed) terminal.write(`\r\n\x1b[0;2m⋯ ${missed.toLocaleString("en")} bytes are left out here ⋯\x1b[0m\r\n`);
        tell("attached", "online", "Connected");
        relist(attached).catch(() => {}); // The channel tells of whatever is wrong.
      },
      lost: () => tell("lost", "warn", "Reconnecting; it runs on meanwhile"),
      exited: (code, detail) => tell("ended", code ? "failed" : "succeeded", detail || `It exited with code ${code}`),
      refused(reason) {
        tell("refused", "warn", sentence(reason), "Connect again", () => location.reload());
        session.refresh();
      },
    });
    terminal.focus();
    keepInView();
  }

  part("new-terminal").addEventListener("click", () => show());
  part("close-terminal").addEventListener("click", () => {
    channel?.leave("Close");
    offer(offered.filter(({ id }) => id !== current));
    current = undefined;
    tell("ended", "cancelled", "Closed");
    part("new-terminal").focus();
  });
  part("spoken").addEventListener("change", ({ target }) => terminal && (terminal.options.screenReaderMode = target.checked));
  part("key-row").addEventListener("pointerdown", (event) => event.preventDefault()); // A phone's keyboard stays up.
  part("key-row").addEventListener("click", ({ target }) => {
    const arrow = ARROWS[target.textContent];
    if (target.matches("button")) terminal?.input(arrow ? `\x1b${terminal.modes.applicationCursorKeysMode ? "O" : "["}${arrow}` : KEYS[target.textContent]);
  });
  new ResizeObserver(() => fit?.fit()).observe(screen);
  // A phone's keyboard covers the page instead of making it shorter.
  function keepInView() {
    if (visualViewport.scale > 1) return;
    frame.style.maxHeight = `${visualViewport.height - part("strip").offsetHeight}px`;
    if (screen.contains(document.activeElement)) frame.scrollIntoView({ block: "nearest" });
  }
  visualViewport.addEventListener("resize", keepInView);
  addEventListener("pagehide", () => channel?.leave("Detach"));
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

  // This tab's own, or one that nobody is at, or else a new one.
  try {
    const { terminals } = await api("/terminals");
    if (channel) return; // "New terminal" was pressed meanwhile.
    offer(terminals);
    const found = terminals.find(({ id }) => id === session.kept("terminal")) ?? terminals.findLast(({ attached }) => !attached);
    if (found || ["idle", "working"].includes((await api("")).state)) show(found?.id);
    else location.reload();
  } catch (error) {
    tell("refused", "warn", sentence(error.status ? error.message : "the coordinator did not answer"), "Connect again", () => location.reload());
  }
});
