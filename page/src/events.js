// Reads `/v1/live`. A browser opens only six connections to a host, so one visible tab reads for all the others.

import { call, messageOf, Refusal } from "./api.js";

/** @typedef {{ event: string, data: string }} Message The events `down` and `refused` are this module's own. */

const NAME = `tidemark${location.pathname}`;
/** The worker sends something every three seconds. */
const MAX_SILENCE_MS = 9000;
const RETRY_MS = 1000;

/** `EventSource` cannot send a token. @type {(signal: AbortSignal, pass: (message: Message) => void) => Promise<void>} */
async function readOnce(signal, pass) {
  const { body } = await call("live", {}, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  pass({ event: "gap", data: "" });
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop() ?? "";
    for (const frame of frames) {
      const [, event = "", data = ""] = /^event: (\w+)\ndata: (.*)$/s.exec(frame) ?? [];
      pass({ event, data });
    }
  }
}

/** @type {(signal: AbortSignal, pass: (message: Message) => void) => Promise<void>} */
async function read(signal, pass) {
  while (!signal.aborted) {
    const error = await readOnce(signal, pass).catch((error) => error);
    if (signal.aborted) return;
    const event = error instanceof Refusal && error.status === 401 ? "refused" : "down";
    pass({ event, data: error instanceof Refusal ? messageOf(error) : "the worker does not answer" });
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** @param {(message: Message) => void} deliver */
export function listen(deliver) {
  // Plain HTTP to another machine has no locks, and there each visible tab reads for itself.
  const channel = navigator.locks ? new BroadcastChannel(NAME) : undefined;
  let turn = new AbortController();
  let watchdog = 0;
  /** @type {Message | undefined} */
  let lastStatusRead;

  const expectMore = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => {
      deliver({ event: "down", data: "the worker has been silent for nine seconds" });
      join(true);
    }, MAX_SILENCE_MS);
  };

  /** @param {Message} message */
  const hear = (message) => {
    expectMore();
    deliver(message);
  };

  /** @param {boolean} steal The tab that reads may be frozen. */
  function join(steal) {
    turn.abort();
    clearTimeout(watchdog);
    lastStatusRead = undefined;
    if (document.hidden) return;
    turn = new AbortController();
    const { signal } = turn;
    const lead = () =>
      read(signal, (message) => {
        if (message.event === "status") lastStatusRead = message;
        channel?.postMessage(message);
        hear(message);
      });
    expectMore();
    channel?.postMessage("hello");
    if (!channel) lead();
    else navigator.locks.request(NAME, steal ? { steal } : { signal }, lead).catch(() => signal.aborted || join(false));
  }

  channel?.addEventListener("message", ({ data }) => {
    if (data !== "hello") document.hidden || hear(data);
    else if (lastStatusRead) channel.postMessage(lastStatusRead);
  });
  document.addEventListener("visibilitychange", () => join(false));
  join(false);
}
