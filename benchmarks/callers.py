"""One process of the load generator. It takes a job on each line of its input, as JSON."""

import asyncio
import contextlib
import gc
import json
import sys
import time

import numpy as np

import seqwire
from seqwire import aio

MODEL, FEATURES, CHUNK_FRAMES, PERIOD_SECONDS = "speech", 80, 16, 0.16
CHUNKS = np.random.default_rng(0).standard_normal((64, CHUNK_FRAMES, FEATURES), np.float32)


async def until(moment: float) -> None:
    await asyncio.sleep(moment - time.monotonic())


async def real_time(stream: aio.Recognition, start: float, end: float) -> list[float]:
    """Send on schedule, whether or not results keep up. A chunk's latency runs from when it was
    due, so a generator that falls behind counts against the server."""
    due = np.arange(start + np.random.uniform(0, PERIOD_SECONDS), end, PERIOD_SECONDS).tolist()

    async def speak() -> None:
        for number, moment in enumerate(due):
            await until(moment)
            await stream.send(CHUNKS[number % len(CHUNKS)])

    speaking, latencies = asyncio.create_task(speak()), []
    async for partial in stream:
        answered = due[len(latencies) : partial.frames_seen // CHUNK_FRAMES]
        latencies += [time.monotonic() - moment for moment in answered]
        if len(latencies) == len(due):
            break
    await speaking
    return latencies


async def flat_out(stream: aio.Recognition, start: float, end: float) -> list[float]:
    """Send each chunk when the one before is answered. Return when the answers came."""
    partials, answers = aiter(stream), []
    await until(start)
    while time.monotonic() < end:
        await stream.send(CHUNKS[len(answers) % len(CHUNKS)])
        await anext(partials)
        answers.append(time.monotonic())
    return answers


async def knock(gpu: aio.Session, start: float, end: float) -> list[float]:
    """Ask a full server for a stream, 100 times a second. Return how long each refusal took."""
    waits = []
    for moment in np.arange(start, end, 0.01):
        await until(moment)
        if (asked := time.monotonic()) > end:
            break
        try:
            await gpu.recognize(MODEL)
        except seqwire.UnavailableError:
            waits.append(time.monotonic() - asked)
        else:
            raise SystemExit("a stream beyond the limit was admitted")
    return waits


async def work(address: str, how: str, streams: int) -> tuple[list[float], float]:
    """Open the streams, say so, and be told when to start and to end. Return what the callers
    report, and the processor time that they took."""
    async with aio.connect(address) as gpu, contextlib.AsyncExitStack() as stack:
        opening = (stack.enter_async_context(gpu.recognize(MODEL)) for _ in range(streams))
        opened = await asyncio.gather(*opening)
        gc.collect()
        print("ready", seqwire.__version__, flush=True)
        times = json.loads(await asyncio.to_thread(sys.stdin.readline))
        if how == "knock":
            return await knock(gpu, *times), 0
        caller = {"real time": real_time, "flat out": flat_out}[how]
        before = time.process_time()
        results = await asyncio.gather(*(caller(stream, *times) for stream in opened))
        seconds = time.process_time() - before
        await until(times[1] + 0.2)  # Others are still being timed.
        await asyncio.gather(*(stream.finish() for stream in opened))
    return [each for result in results for each in result], seconds


async def main() -> None:
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await work(**json.loads(line))), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
