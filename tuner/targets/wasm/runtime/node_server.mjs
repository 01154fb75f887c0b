// Follows instance.mjs, and serves node_engine.py. A message is two sizes, JSON, and bytes.
const { readSync, writeSync } = await builtIn("fs");
const { Worker: Watchdog } = await builtIn("worker_threads");
const link = Number(process.argv.at(-1));

// A kernel that hangs would otherwise outlive whoever asked for it.
const watch = `setInterval(() => {
  try { process.kill(${process.ppid}, 0); } catch { process.kill(process.pid, "SIGKILL"); }
}, 1000);`;
new Watchdog(watch, { eval: true, execArgv: [] }).unref();

function receive(count) {
  const bytes = Buffer.allocUnsafeSlow(count);
  for (let at = 0, got; at < count; at += got) {
    if (!(got = readSync(link, bytes, at, count - at))) process.kill(process.pid, "SIGKILL");
  }
  return bytes;
}

function send(fields, bytes = new Uint8Array()) {
  const text = Buffer.from(JSON.stringify(fields));
  const sizes = new Uint8Array(Uint32Array.of(text.length, bytes.length).buffer);
  for (const part of [Buffer.concat([sizes, text]), bytes]) {
    for (let at = 0; at < part.length; ) at += writeSync(link, part, at);
  }
}

const instances = new Map();
const requests = {
  async open(id, bytes, pages, codeBytes) {
    const code = await WebAssembly.compile(bytes.subarray(0, codeBytes));
    instances.set(id, await Instance.start(code, pages, bytes.subarray(codeBytes)));
  },
  threads: (id, _, count) => instances.get(id).startThreads(count),
  call: (id, _, name, ...numbers) => instances.get(id).exports[name](...numbers),
  write: (id, bytes, address) => instances.get(id).bytes(address, bytes.length).set(bytes),
  read: (id, _, address, count) => instances.get(id).bytes(address, count),
};

for (;;) {
  const [textBytes, count] = new Uint32Array(receive(8).buffer);
  const { closed, request, id, fields } = JSON.parse(receive(textBytes));
  const bytes = receive(count);
  for (const old of closed) {
    instances.get(old)?.close();
    instances.delete(old);
  }
  if (closed.length) {
    // Workers end only between tasks. Left to itself, Node would keep gigabytes of old memories.
    await new Promise(setImmediate);
    globalThis.gc();
  }
  try {
    const result = await requests[request](id, bytes, ...fields);
    if (result instanceof Uint8Array) send({}, result);
    else send({ result });
  } catch (error) {
    send({ error: String(error) });
  }
}
