const TENSOR_WORDS = 1 + MOST_AXES;
const ERROR_BYTES = 1024;

const elements = (shape) => shape.reduce((count, size) => count * size, 1);
const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

async function contents(source) {
  if (ArrayBuffer.isView(source)) return bytesOf(source);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (isNode && !/^https?:/.test(source)) {
    return (await builtIn("fs/promises")).readFile(/^file:/.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`${source} cannot be fetched: status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

/** The input as a tensor. The module itself checks free sizes against each other. */
function checked({ name, dtype, shape: wanted }, given) {
  if (given == null) throw new TypeError(`the input ${name} is missing`);
  const isBare = ArrayBuffer.isView(given);
  const { data, shape } = isBare ? { data: given, shape: wanted } : given;
  const type = ARRAYS[dtype].name;
  if (!ArrayBuffer.isView(data) || data[Symbol.toStringTag] !== type) {
    throw new TypeError(`${name} is ${dtype}: give its data as a ${type}`);
  }
  const fits = (size, axis) =>
    Number.isSafeInteger(size) && size >= 0 && (typeof wanted[axis] === "string" || wanted[axis] === size);
  if (!Array.isArray(shape) || shape.length !== wanted.length || ![...shape].every(fits)) {
    const fault = isBare || !shape ? "give { data, shape }" : `it cannot be [${shape}]`;
    throw new RangeError(`${name} has the shape [${wanted}]: ${fault}`);
  }
  if (data.length !== elements(shape)) {
    throw new RangeError(`${name} has ${data.length} elements, not the ${elements(shape)} of [${shape}]`);
  }
  return { data: dtype === "bool" ? Uint8Array.from(data, Boolean) : data, shape };
}

/** What a model and its streams share: the instance, until the model is closed. */
class Library {
  constructor(instance, about) {
    Object.assign(this, { own: instance, about });
  }

  get instance() {
    if (!this.own) throw new Error("the model is closed");
    return this.own;
  }

  call(name, ...numbers) {
    return this.instance.exports[`${this.about.name}_${name}`](...numbers) >>> 0;
  }

  /** `use` gets a function that copies an array into the memory, for as long as it runs. */
  borrowing(use) {
    const { instance } = this;
    const addresses = [];
    try {
      return use((array) => {
        addresses.push(instance.allocate(array.byteLength));
        instance.bytes(addresses.at(-1), array.byteLength).set(bytesOf(array));
        return addresses.at(-1);
      });
    } finally {
      for (const address of addresses) instance.exports.free(address);
    }
  }

  copied(Type, address, count) {
    const array = new Type(count);
    bytesOf(array).set(this.instance.bytes(address, array.byteLength));
    return array;
  }

  /** What a function stores through its last argument. */
  madeBy(name, ...numbers) {
    return this.borrowing((place) => {
      const result = place(new Uint32Array(1));
      this.check(this.call(name, ...numbers, result));
      return this.copied(Uint32Array, result, 1)[0];
    });
  }

  check(status) {
    if (status) throw new Error(this.about.statuses[status]);
  }
}

/** For fixed sizes. Takes the inputs' addresses and shapes, and returns the outputs'. */
function staticCalls(library) {
  const { instance, about, handle } = library;
  const room = ({ dtype, shape }) => instance.allocate(elements(shape) * ARRAYS[dtype].BYTES_PER_ELEMENT);
  const outputs = about.outputs.map((port) => ({ address: room(port), shape: [...port.shape] }));
  const workspace = instance.allocate(library.call("workspace_bytes", handle));
  return {
    run(inputs, place) {
      const table = (side) => place(Uint32Array.from(side, (tensor) => tensor.address));
      library.check(library.call("run", handle, table(inputs), table(outputs), workspace));
      return outputs;
    },
  };
}

/** The same for a workspace or a stream, whose functions differ only in how their names start. */
function sizedCalls(library, ports, owner, user) {
  let own = library.madeBy(`${owner}create`, library.handle, 0);
  const call = (name, ...numbers) => {
    if (!own) throw new Error("the stream is closed");
    return library.call(name, own, ...numbers);
  };
  return {
    seed: (seed) => call(`${user}seed`, BigInt(seed)),
    reset: () => void call("stream_reset"),
    close() {
      if (own && library.own) call(`${owner}destroy`);
      own = 0;
    },
    run(inputs, place) {
      const given = new BigInt64Array(inputs.length * TENSOR_WORDS);
      inputs.forEach(({ address, shape }, n) => given.set([address, ...shape].map(BigInt), n * TENSOR_WORDS));
      const table = place(new BigInt64Array(ports.length * TENSOR_WORDS));
      if (call(`${user}run`, place(given), table)) {
        const text = library.copied(Uint8Array, call(`${user}error`), ERROR_BYTES);
        throw new RangeError(new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
      }
      return ports.map((port, n) => {
        const words = library.copied(BigInt64Array, table + 8 * n * TENSOR_WORDS, 1 + port.shape.length);
        const [address, ...shape] = Array.from(words, Number);
        return { address, shape };
      });
    },
  };
}

function runner(library, inputs, outputs, calls) {
  function run(feeds, { seed } = {}) {
    const unknown = Object.keys(feeds ?? {}).find((name) => !inputs.some((port) => port.name === name));
    if (unknown !== undefined) {
      throw new TypeError(`there is no input ${unknown}; give ${inputs.map((port) => port.name).join(", ")}`);
    }
    const tensors = inputs.map((port) => checked(port, feeds?.[port.name]));
    if (seed !== undefined) calls.seed?.(seed);
    return library.borrowing((place) => {
      const results = calls.run(tensors.map(({ data, shape }) => ({ address: place(data), shape })), place);
      return Object.fromEntries(
        results.map(({ address, shape }, n) => {
          const data = library.copied(ARRAYS[outputs[n].dtype], address, elements(shape));
          return [outputs[n].name, { data, shape: [...shape] }];
        }),
      );
    });
  }
  return { ...structuredClone({ inputs, outputs }), run };
}

async function threadCount(asked) {
  if (asked !== undefined && !(Number.isInteger(asked) && asked >= 1 && asked <= MOST_THREADS)) {
    throw new RangeError(`threads: give a whole number from 1 to ${MOST_THREADS}, not ${asked}`);
  }
  if (!isNode) return globalThis.crossOriginIsolated ? (asked ?? Math.min(THREADS, navigator.hardwareConcurrency)) : 1;
  const os = await builtIn("os");
  return asked ?? Math.min(THREADS, os.availableParallelism?.() ?? os.cpus().length);
}

async function started({ wasm, weights }) {
  // The download starts at once, though a module without constants never needs it.
  const fetching = contents(weights ?? new URL("weights.bin", import.meta.url));
  fetching.catch(() => {});
  const code = await WebAssembly.compile(await contents(wasm ?? new URL(`${NAME}.wasm`, import.meta.url)));
  const [section] = WebAssembly.Module.customSections(code, "tuner");
  if (!section) throw new Error("the .wasm file was not made by Tensor Tuner");
  const about = JSON.parse(new TextDecoder().decode(section));
  return new Library(await Instance.start(code, about.pages, about.hasWeights ? await fetching : null), about);
}

export async function load(options = {}) {
  const [threads, library] = await Promise.all([threadCount(options.threads), started(options)]);
  const { about, instance } = library;
  library.handle = library.madeBy("create", 0, threads);
  instance.weights = null;
  const calls = about.isSized ? sizedCalls(library, about.outputs, "workspace_", "") : staticCalls(library);
  return {
    ...runner(library, about.inputs, about.outputs, calls),
    threads: await instance.startThreads(threads),
    stream() {
      if (!about.passed) throw new Error("this model carries no state; compile it with --carry OUTPUT=INPUT");
      const [inputs, outputs] = [about.inputs, about.outputs].map((side, n) => about.passed[n].map((at) => side[at]));
      const own = sizedCalls(library, outputs, "stream_", "stream_");
      return { ...runner(library, inputs, outputs, own), reset: own.reset, close: own.close };
    },
    close() {
      library.own?.close();
      library.own = null;
    },
  };
}
