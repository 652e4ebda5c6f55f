// Multiplies two matrices, then runs an LSTM forward, a CTC loss, and the LSTM backward.
// Prints each tensor as a line of JSON. Start `seqwire serve`, then: npm ci && node main.js

import { Session, floats, integers } from "./session.js";

const gpu = await Session.open(process.env.SEQWIRE_ADDRESS ?? "localhost:50051");
console.error(`seqwire ${gpu.server.version} on ${gpu.server.device}`);

async function show(name, tensor) {
  console.log(JSON.stringify({ name, ...(await gpu.read(tensor)) }));
}

const a = floats([2, 3], [1, 2, 3, 4, 5, 6]);
const b = floats([3, 2], [7, 8, 9, 10, 11, 12]);
const [product] = gpu.run("matmul", { a, b }, "result");
await show("product", product);

// The LSTM's outputs serve as the scores of the classes.
const [frames, sequences, inputSize, hiddenSize] = [6, 2, 3, 4];
const parameters = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"].map((name) => ({
  name,
  value: gpu.handle(),
  gradient: gpu.handle(),
}));
const rnn = { cell: "CELL_LSTM", inputSize, hiddenSize, precision: "PRECISION_EXACT" };
const [layer] = gpu.run("createLayer", { rnn, parameters }, "result");
const [ctc] = gpu.run("createCtc", {}, "result");

const features = Array.from({ length: frames * sequences * inputSize }, (_, n) => Math.sin(n));
const [x] = gpu.run("upload", floats([frames, sequences, inputSize], features).literal, "result");
const lengths = integers([6, 4]);

const [pass, y] = gpu.run(
  "rnnForward",
  { layer: layer.handle, x, lengths, training: true },
  "resultRun", "resultY", "resultH", "resultC",
);
const [loss, dy] = gpu.run(
  "ctcLoss",
  {
    ctc: ctc.handle,
    x: y,
    inputLengths: lengths,
    labels: integers([1, 2, 2, 3]),
    labelLengths: integers([3, 1]),
  },
  "resultLoss", "resultGrad",
);
const [dx] = gpu.run("rnnBackward", { run: pass.handle, dy }, "resultDx", "resultDh", "resultDc");

for (const [name, tensor] of Object.entries({ x, y, loss, dx })) await show(name, tensor);
for (const { name, value, gradient } of parameters) {
  await show(name, { handle: value });
  await show(`${name}.grad`, { handle: gradient });
}
await gpu.close();
