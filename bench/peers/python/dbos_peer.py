"""A bare loop as a DBOS workflow on SQLite: one step per model or tool call."""

import asyncio
import sqlite3
from contextlib import closing

import uvloop
from common import DATABASE, Json, call_model, call_tool, serve
from dbos import DBOS, SetWorkflowID

model_step = DBOS.step()(call_model)
tool_step = DBOS.step()(call_tool)


@DBOS.workflow()
async def agent(message: str) -> str:
    messages: list[Json] = [{"role": "user", "content": message}]
    while True:
        reply = await model_step(messages)
        if not reply.get("tool_calls"):
            return str(reply["content"])
        messages += [reply, *await asyncio.gather(*map(tool_step, reply["tool_calls"]))]


async def run(turn_id: str, message: str) -> str:
    with SetWorkflowID(turn_id):
        return await agent(message)


async def main() -> None:
    # DBOS leaves SQLite on its rollback journal. WAL is as durable and needs fewer fsyncs.
    with closing(sqlite3.connect(DATABASE)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    url = f"sqlite:///{DATABASE}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    await serve(run)
    DBOS.destroy()


uvloop.run(main())
