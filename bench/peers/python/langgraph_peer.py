"""LangChain's standard agent on LangGraph, checkpointed to SQLite before every next step.

By default every checkpoint holds the whole conversation. With --delta it holds only what
changed, through DeltaChannel, which LangGraph marks as beta.
"""

import sys
from typing import Annotated, Any

import uvloop
from common import DATABASE, MODEL_URL, lookup, serve
from langchain.agents import AgentState, create_agent
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer


class DeltaState(AgentState):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


async def main() -> None:
    model = ChatOpenAI(model="scripted", base_url=MODEL_URL, api_key="unused")
    schema = DeltaState if "--delta" in sys.argv else None
    async with AsyncSqliteSaver.from_conn_string(DATABASE) as saver:
        agent = create_agent(model, [lookup], checkpointer=saver, state_schema=schema)

        async def run(turn_id: str, message: str) -> str:
            config = {"configurable": {"thread_id": turn_id}}
            # Nothing resumes an interrupted thread until it is invoked again, with no input.
            started = await saver.aget_tuple(config)
            start = (
                None
                if started
                else {"messages": [{"role": "user", "content": message}]}
            )
            state = await agent.ainvoke(start, config, durability="sync")
            return str(state["messages"][-1].content)

        await serve(run)


uvloop.run(main())
