// A seqwire session, written from the .proto files and docs/protocol.md alone.

import path from "node:path";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const { Compute } = grpc.loadPackageDefinition(
  protoLoader.loadSync("seqwire/v1/compute.proto", {
    includeDirs: [path.join(import.meta.dirname, "../../protos")],
    longs: Number,
    defaults: true,
  }),
).seqwire.v1;

export function connect(address) {
  return new Compute(address, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
}

export class Session {
  #client;
  #stream;
  #responses;
  #queue = [];
  #batches = 0;
  #commands = 0;
  #handles = 0;

  static async open(address) {
    const session = new Session();
    session.#client = connect(address);
    session.#stream = session.#client.Session();
    session.#responses = session.#stream[Symbol.asyncIterator]();
    session.#stream.write({ hello: { revision: 1 } });
    session.server = (await session.#receive()).welcome;
    return session;
  }

  /** An unused handle. The client names every result, so it need not wait for one. */
  handle() {
    return ++this.#handles;
  }

  /** Queue a command. Each of the `results` fields gets a new handle, and these are returned. */
  run(operation, fields, ...results) {
    const handles = results.map((name) => [name, this.handle()]);
    const body = { ...fields, ...Object.fromEntries(handles) };
    this.#queue.push({ id: ++this.#commands, [operation]: body });
    return handles.map(([, handle]) => ({ handle }));
  }

  /** Send the queue, and wait for the values of a float32 tensor. Await one read at a time. */
  async read(source) {
    this.run("read", { source });
    this.#stream.write({ batchNumber: ++this.#batches, commands: this.#queue.splice(0) });
    const chunks = [];
    for (;;) {
      for (const { commandId, failure, readChunk } of (await this.#receive()).replies) {
        if (failure) {
          this.run("acknowledge", { commandId });
          throw new Error(`${failure.operation}: ${failure.message}`);
        }
        chunks.push(readChunk.data);
        if (readChunk.last) {
          const { buffer } = new Uint8Array(Buffer.concat(chunks));
          return { shape: readChunk.shape, values: [...new Float32Array(buffer)] };
        }
      }
    }
  }

  /** End the stream, which frees all that the session holds. */
  async close() {
    this.#stream.end();
    while (!(await this.#responses.next()).done);
    this.#client.close();
  }

  async #receive() {
    const { done, value } = await this.#responses.next();
    if (done) throw new Error("the server ended the session");
    return value;
  }
}

/** Operands that travel inside their command. Typed arrays are little-endian on x86 and Arm. */
export const floats = (shape, values) => literal("FLOAT32", shape, Float32Array.from(values));
export const integers = (values) => literal("INT32", [values.length], Int32Array.from(values));

function literal(type, shape, array) {
  return { literal: { dtype: `DATA_TYPE_${type}`, shape, data: Buffer.from(array.buffer) } };
}
