"""The tool, the model call and the HTTP route that the Python peers share."""

import asyncio
import base64
import functools
import hashlib
import json
import os
import signal
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from aiohttp import web

Json = dict[str, Any]

MODEL_URL = os.environ["MODEL_URL"]
DATABASE = os.path.join(os.environ["DATA_DIR"], "agent.db")


async def lookup(key: str, bytes: int) -> str:
    """Look up the value stored under a key."""
    return base64.urlsafe_b64encode(hashlib.shake_128(key.encode()).digest(bytes))[
        :bytes
    ].decode()


PARAMETERS = {
    "type": "object",
    "properties": {"key": {"type": "string"}, "bytes": {"type": "integer"}},
    "required": ["key", "bytes"],
}
FUNCTION = {"name": "lookup", "description": lookup.__doc__, "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]


@functools.cache
def http_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), raise_for_status=True
    )


async def call_model(messages: list[Json]) -> Json:
    request = {"model": "scripted", "messages": messages, "tools": TOOLS}
    async with http_client().post(
        f"{MODEL_URL}/chat/completions", json=request
    ) as response:
        reply: Json = (await response.json())["choices"][0]["message"]
        return reply


async def call_tool(call: Json) -> Json:
    content = await lookup(**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


async def serve(run: Callable[[str, str], Awaitable[str]]) -> None:
    """Answers POST /run with `await run(turn_id, message)` until SIGTERM."""

    async def handle(request: web.Request) -> web.Response:
        turn_id = request.headers.get("Idempotency-Key") or str(uuid.uuid4())
        return web.Response(text=await run(turn_id, (await request.json())["message"]))

    app = web.Application()
    app.router.add_post("/run", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(
        runner, "127.0.0.1", int(os.environ["PORT"]), backlog=4096
    ).start()

    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    await stopped.wait()
    await runner.cleanup()
    await http_client().close()
