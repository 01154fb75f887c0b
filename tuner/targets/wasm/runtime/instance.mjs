const HELPER_STACK_BYTES = 1 << 20;
const FEWEST_PAGES = 1024;
const isNode = Boolean(globalThis.process?.versions?.node);
// Not a literal, so that bundlers for the web leave it alone.
const builtIn = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

/** Phones refuse to reserve all that a memory may grow to. */
function newMemory([initial, most]) {
  for (let maximum = most; ; maximum >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared: true });
    } catch (error) {
      if (maximum < FEWEST_PAGES) throw error;
    }
  }
}

/** Runs in a worker, from its own text. */
function help({ code, memory, stack, seat }, announce) {
  const unused = () => 0;
  const env = { memory, seconds: unused, random: unused, read: unused };
  const { exports } = new WebAssembly.Instance(code, { env });
  exports.__stack_pointer.value = stack;
  announce(true);
  exports.help(seat);
}

/** Resolves to the worker once it helps, or to null if it cannot. */
async function startHelper(orders) {
  let worker, url;
  try {
    return await new Promise((resolve, reject) => {
      if (isNode) {
        const text = `const { parentPort: port, workerData } = require("node:worker_threads");
          (${help})(workerData, (word) => port.postMessage(word));`;
        builtIn("worker_threads")
          .then(({ Worker }) => {
            worker = new Worker(text, { eval: true, execArgv: [], workerData: orders });
            worker.on("error", reject).once("message", () => (worker.unref(), resolve(worker)));
          })
          .catch(reject);
      } else {
        const text = `onmessage = ({ data }) => (${help})(data, (word) => postMessage(word));
          onmessageerror = () => { throw new Error("the module cannot be shared"); };`;
        url = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
        worker = new Worker(url);
        worker.onerror = (event) => (event.preventDefault(), reject(event));
        worker.onmessage = () => resolve(worker);
        worker.postMessage(orders);
      }
    });
  } catch {
    worker?.terminate();
    return null;
  } finally {
    if (url) URL.revokeObjectURL(url);
  }
}

/** A module's code with a memory of its own. */
class Instance {
  #helpers = [];

  /** `weights` is read by the module's `create`. */
  static async start(code, pages, weights) {
    const own = Object.assign(new Instance(), { code, weights, memory: newMemory(pages) });
    const env = {
      memory: own.memory,
      seconds: () => performance.now() / 1e3,
      random: () => (Math.random() * 2 ** 32) | 0,
      read: (into, bytes) => own.#read(into >>> 0, bytes >>> 0),
    };
    own.exports = (await WebAssembly.instantiate(code, { env })).exports;
    own.exports._initialize();
    return own;
  }

  #read(into, count) {
    if (count > this.weights.length) return 0;
    this.bytes(into, count).set(this.weights.subarray(0, count));
    this.weights = this.weights.subarray(count);
    return 1;
  }

  bytes(address, count) {
    return new Uint8Array(this.memory.buffer, address, count);
  }

  allocate(bytes) {
    const address = bytes < 2 ** 32 && this.exports.allocate(bytes) >>> 0;
    if (!address) throw new RangeError(`${bytes} bytes of memory cannot be allocated`);
    return address;
  }

  /** Returns how many threads it then has, the caller's included. */
  async startThreads(threads) {
    const starts = Array.from({ length: this.exports.help ? threads - 1 : 0 }, (_, number) => {
      const stack = this.allocate(HELPER_STACK_BYTES) + HELPER_STACK_BYTES;
      return startHelper({ code: this.code, memory: this.memory, stack, seat: number + 1 });
    });
    this.#helpers = (await Promise.all(starts)).filter(Boolean);
    return this.#helpers.length + 1;
  }

  close() {
    this.exports.dismiss?.();
    for (const helper of this.#helpers.splice(0)) helper.terminate();
  }
}
