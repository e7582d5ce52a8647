// A test driver of the Azure Functions host. It checks the key, passes HTTP requests on to the
// handler, and turns the messages of two Azurite queues into invocations.

import { spawn } from "node:child_process";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const ACCOUNT = "devstoreaccount1";
/** Azurite's fixed key, which is published and opens nothing else. */
const ACCOUNT_KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/** @param {import("node:http").Server} server */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

/** An Azurite of its own, because the queues' names are fixed. @param {string} program @param {string} folder */
export async function startQueues(program, folder) {
  const options = "--silent --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --queueHost 127.0.0.1";
  const azurite = spawn(program, [...options.split(" "), "--queuePort", "0"], { cwd: folder });
  for await (const line of createInterface({ input: azurite.stdout })) {
    const port = line.match(/successfully listens on \S*:(\d+)/)?.[1];
    if (port) return { url: `http://127.0.0.1:${port}/${ACCOUNT}`, stop: () => azurite.kill("SIGKILL") };
  }
  throw new Error("Azurite did not start");
}

export class FunctionsHost {
  url = "";
  #handlerPort = 0;
  #stopped = false;
  #front = createServer((incoming, answer) => this.#forward(incoming, answer));

  /** @param {string} queues The queue service's URL. @param {string} key */
  constructor(queues, key) {
    this.queues = queues;
    this.key = key;
  }

  /** Gives the settings for the handler. */
  async start() {
    this.url = `http://127.0.0.1:${await listen(this.#front)}`;
    const placeholder = createServer();
    this.#handlerPort = await listen(placeholder);
    placeholder.close();
    for (const name of ["full", "incremental"]) void this.#trigger(name);
    return {
      FUNCTIONS_CUSTOMHANDLER_PORT: String(this.#handlerPort),
      WEBSITE_HOSTNAME: "shop.example",
      LAKELIFT_QUEUE: `AccountName=${ACCOUNT};AccountKey=${ACCOUNT_KEY};QueueEndpoint=${this.queues}`,
    };
  }

  stop() {
    this.#stopped = true;
    this.#front.close();
    this.#front.closeAllConnections();
  }

  /** @param {import("node:http").IncomingMessage} incoming @param {import("node:http").ServerResponse} answer */
  #forward(incoming, answer) {
    const { method, url: path, headers } = incoming;
    const isAnonymous = path?.split("?")[0] === "/api/dashboard";
    if (!isAnonymous && headers["x-functions-key"] !== this.key) return answer.writeHead(401).end();
    const [host, port] = ["127.0.0.1", this.#handlerPort];
    const passed = { ...headers, host: `${host}:${port}`, "x-forwarded-host": headers.host };
    const outgoing = request({ host, port, method, path, headers: passed }, (reply) => {
      reply.pipe(answer.writeHead(reply.statusCode ?? 502, reply.headers));
    });
    incoming.pipe(outgoing.on("error", () => (answer.headersSent ? answer.destroy() : answer.writeHead(502).end())));
  }

  /** Signs as "Shared Key Lite". @param {string} method @param {string} path */
  async #callQueues(method, path) {
    const url = new URL(`${this.queues}/${path}`);
    const headers = { "x-ms-date": new Date().toUTCString(), "x-ms-version": "2021-12-02" };
    const signed = Object.entries(headers).map(([name, value]) => `${name}:${value}\n`);
    const text = `${method}\n\n\n\n${signed.join("")}/${ACCOUNT}${url.pathname}`;
    const signature = createHmac("sha256", Buffer.from(ACCOUNT_KEY, "base64")).update(text).digest("base64");
    const authorization = `SharedKeyLite ${ACCOUNT}:${signature}`;
    return (await fetch(url, { method, headers: { ...headers, authorization } })).text();
  }

  /** A message whose invocation fails shows again, as under the host. @param {string} name */
  async #trigger(name) {
    while (!this.#stopped) {
      const xml = await this.#callQueues("GET", `lakelift-${name}/messages?visibilitytimeout=30`).catch(() => "");
      if (xml.includes("<QueueMessage>")) void this.#invoke(name, xml).catch(() => {});
      else await sleep(250);
    }
  }

  /** @param {string} name @param {string} xml */
  async #invoke(name, xml) {
    const field = (/** @type {string} */ tag) => xml.split(`<${tag}>`)[1].split(`</${tag}>`)[0];
    const message = JSON.stringify(Buffer.from(field("MessageText"), "base64").toString());
    const Metadata = { Id: JSON.stringify(field("MessageId")), DequeueCount: field("DequeueCount") };
    const body = JSON.stringify({ Data: { message }, Metadata });
    const reply = await fetch(`http://127.0.0.1:${this.#handlerPort}/${name}`, { method: "POST", body });
    const receipt = encodeURIComponent(field("PopReceipt"));
    if (reply.ok)
      await this.#callQueues("DELETE", `lakelift-${name}/messages/${field("MessageId")}?popreceipt=${receipt}`);
  }
}
