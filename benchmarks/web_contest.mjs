// Times compiled folders and onnxruntime-web in turns, on one thread each. See web.py.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { peer, model, folders, inputs, rounds, results } = JSON.parse(process.argv[2]);
const WARM_UP_MS = 1500;
const TURN_MS = 150;
const ARRAYS = { float32: Float32Array, int64: BigInt64Array };

const ort = createRequire(`${peer}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const tensors = (make) =>
  Object.fromEntries(
    inputs.map(({ name, dtype, shape, file }) => {
      const data = new ARRAYS[dtype](new Uint8Array(readFileSync(file)).buffer);
      return [name, make(dtype, data, shape)];
    }),
  );

const starts = {
  async "onnxruntime-web"() {
    const session = await ort.InferenceSession.create(readFileSync(model), { executionProviders: ["wasm"] });
    const feeds = tensors((...fields) => new ort.Tensor(...fields));
    return () => session.run(feeds);
  },
};
for (const [name, folder] of Object.entries(folders)) {
  starts[name] = async () => {
    const own = await (await import(pathToFileURL(`${folder}/model.mjs`))).load({ threads: 1 });
    const feeds = tensors((_, data, shape) => ({ data, shape }));
    return () => own.run(feeds);
  };
}

async function medianMs(run, duration) {
  const samples = [];
  for (const end = performance.now() + duration; samples.length < 3 || performance.now() < end; ) {
    const start = performance.now();
    await run();
    samples.push(performance.now() - start);
  }
  return samples.sort((a, b) => a - b)[samples.length >> 1];
}

const runs = {}, report = {};
for (const [name, start] of Object.entries(starts)) {
  const began = performance.now();
  runs[name] = await start();
  const [first] = Object.values(await runs[name]());
  report[name] = { ready_ms: performance.now() - began, samples: [] };
  writeFileSync(`${results}/${name}`, first.data);
  await medianMs(runs[name], WARM_UP_MS);
}
for (let round = 0; round < rounds; round++) {
  const names = Object.keys(runs);
  for (const name of round % 2 ? names.reverse() : names) {
    report[name].samples.push(await medianMs(runs[name], TURN_MS));
  }
}
console.log(JSON.stringify(report));
