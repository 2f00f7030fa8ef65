"""A bare loop as a Temporal workflow: one activity per model or tool call.

Local activities would be faster, but are not recorded before the next one starts.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

import uvloop
from common import Json, call_model, call_tool, serve
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

ACTIVITIES = [activity.defn(call_model), activity.defn(call_tool)]
# Temporal notices a dead worker only by this timeout, so it sets the crash recovery time.
TIMEOUT = timedelta(seconds=10)


def step(
    function: Callable[[Any], Awaitable[Json]], argument: object
) -> Awaitable[Json]:
    return workflow.execute_activity(function, argument, start_to_close_timeout=TIMEOUT)


@workflow.defn
class Agent:
    @workflow.run
    async def run(self, message: str) -> str:
        messages: list[Json] = [{"role": "user", "content": message}]
        while True:
            reply = await step(call_model, messages)
            if not reply.get("tool_calls"):
                return str(reply["content"])
            results = [step(call_tool, call) for call in reply["tool_calls"]]
            messages += [reply, *await asyncio.gather(*results)]


async def main() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])

    async def run(turn_id: str, message: str) -> str:
        try:
            return await client.execute_workflow(
                Agent.run,
                message,
                id=turn_id,
                task_queue="bench",
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                request_eager_start=True,
            )
        except WorkflowAlreadyStartedError:
            return await client.get_workflow_handle(turn_id).result()

    async with Worker(
        client,
        task_queue="bench",
        workflows=[Agent],
        activities=ACTIVITIES,
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=2000,
        max_cached_workflows=2000,
    ):
        await serve(run)


uvloop.run(main())
