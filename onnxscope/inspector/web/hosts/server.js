// The host in a page that `onnxscope MODEL` serves: Python answers over HTTP.

import { joinBuffers } from "./buffers.js";
import { followAddress } from "./location.js";

const PATIENCE_MS = 2500;
const GONE = "onnxscope is no longer running. Start it again, and open the address that it prints.";
const NEWLINE = 10;

/** Python shows another model now. The selection was this one's, and no reply is of use. */
function startAnew() {
  history.replaceState(null, "", location.pathname);
  location.reload();
  return new Promise(() => {});
}

export class ServerHost {
  live = true;
  ownsWindow = true;
  selection = null;
  #overdue = 0;
  /** @type {App} */
  #app;

  constructor({ part, unpack }) {
    this.part = part;
    this.unpack = unpack;
  }

  read(name) {
    return this.unpack(this.part(name)).json();
  }

  /** @param {App} app */
  connect(app) {
    this.#app = app;
    followAddress(app);
    // Another tab may have stepped. If the server has gone, the next real request says so.
    window.addEventListener("focus", () => this.#exchange({}).catch(() => {}));
  }

  disconnect() {}

  /** @param {string} feature */
  async request(feature, method, args) {
    const { notices } = this.#app;
    let isOverdue = false;
    const timer = setTimeout(() => {
      isOverdue = true;
      this.#overdue++;
      notices.show("Working…", { key: "waiting", tone: "busy" });
    }, PATIENCE_MS);
    try {
      const { result, error, buffers } = await this.#exchange({ feature, method, args });
      if (error !== undefined) throw new Error(error);
      return joinBuffers(result, (at) => buffers[at]);
    } finally {
      clearTimeout(timer);
      if (isOverdue && !--this.#overdue) notices.hide("waiting");
    }
  }

  /** A reply is a line of JSON, and then the buffers whose `sizes` it lists. */
  async #exchange(message) {
    const app = this.#app;
    const body = JSON.stringify({ ...message, revision: app.state.revision });
    const response = await fetch(location.pathname, { method: "POST", body }).catch(() => {
      throw new Error(GONE);
    });
    if (!response.ok) throw new Error(await response.text());
    const bytes = new Uint8Array(await response.arrayBuffer());
    let end = bytes.indexOf(NEWLINE) + 1;
    const { state, sizes, ...reply } = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
    if (state && state.drawing !== app.state.drawing) return startAnew();
    if (state?.revision > app.state.revision) app.setState(state);
    const buffers = sizes.map((size) => {
      end += size;
      return bytes.subarray(end - size, end);
    });
    return { ...reply, buffers };
  }
}
