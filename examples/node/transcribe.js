// Transcribes raw samples from standard input, and prints each segment as a line of JSON.
// They are one channel of int16, at the model's rate. With `seqwire serve --model asr=asr/`:
//
//   ffmpeg -i talk.mp3 -ac 1 -ar 16000 -f s16le - | node transcribe.js asr 16000 [HOTWORD ...]

import { pipeline } from "node:stream/promises";
import { connect } from "./session.js";

const [model = "asr", rate = "16000", ...hotwords] = process.argv.slice(2);
const client = connect(process.env.SEQWIRE_ADDRESS ?? "localhost:50051");
const call = client.Transcribe();

async function* requests(input) {
  yield { settings: { model, format: "SAMPLE_FORMAT_INT16", sampleRate: Number(rate), hotwords } };
  for await (const samples of input) yield { samples };
}

async function print() {
  for await (const { segments } of call) {
    for (const { text, startSeconds, endSeconds } of segments) {
      console.log(JSON.stringify({ start: startSeconds, end: endSeconds, text }));
    }
  }
}

try {
  await Promise.all([print(), pipeline(process.stdin, requests, call)]);
} catch (error) {
  console.error(error.details ?? error.message);
  process.exitCode = 1;
} finally {
  process.stdin.destroy();
  client.close();
}
