"""Does one thing on Modal for Outlast. sidecar.rs is the other end, and describes the protocol."""

from __future__ import annotations

import base64
import json
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypedDict

if TYPE_CHECKING:
    from modal.container_process import ContainerProcess

# Whatever else is printed must not be taken for an event.
events, sys.stdout = sys.stdout, sys.stderr
events_lock = threading.Lock()


def emit(event: str, **fields: object) -> None:
    with events_lock, suppress(BrokenPipeError):
        print(json.dumps({"event": event, **fields}), file=events, flush=True)


def finish(event: str, **fields: object) -> NoReturn:
    emit(event, **fields)
    # Threads may still be waiting on the SDK.
    os._exit(0)


try:
    import modal
except ImportError:
    advice = f"{sys.executable} cannot import it; run `pip install modal`"
    finish("failed", message=advice, is_final=True)

# The SDK refuses to buffer much more than this.
CHUNK_BYTES = 1 << 20
FINAL_ERRORS = (
    modal.exception.AuthError,
    modal.exception.ImageBuildError,
    modal.exception.InvalidError,
    modal.exception.PermissionDeniedError,
)


class Sandbox(TypedDict):
    app: str
    name: str
    image: str
    lifetime: int
    network: bool
    workspace: str


class Program(TypedDict):
    arguments: list[str]
    input: str | None
    timeout: int


class Request(TypedDict):
    action: str
    sandbox: Sandbox
    program: Program


class Lifeline:
    """When our input ends, ends that of the remote command, whose supervisor then kills it."""

    def __init__(self) -> None:
        self.starting = threading.Lock()
        self.command: ContainerProcess[bytes] | None = None
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        sys.stdin.read()
        with self.starting:
            try:
                if self.command is not None:
                    send(self.command, b"")
            finally:
                os._exit(0)


def find(sandbox: Sandbox) -> modal.Sandbox | None:
    try:
        return modal.Sandbox.from_name(sandbox["app"], sandbox["name"])
    except modal.exception.NotFoundError:
        return None


def resume(sandbox: Sandbox) -> modal.Sandbox:
    if running := find(sandbox):
        return running
    volume = modal.Volume.from_name(sandbox["name"], create_if_missing=True)
    try:
        return modal.Sandbox.create(
            "sleep",
            "infinity",
            app=modal.App.lookup(sandbox["app"], create_if_missing=True),
            name=sandbox["name"],
            image=modal.Image.from_registry(sandbox["image"]),
            timeout=sandbox["lifetime"],
            block_network=not sandbox["network"],
            volumes={sandbox["workspace"]: volume},
        )
    except modal.exception.AlreadyExistsError:
        return modal.Sandbox.from_name(sandbox["app"], sandbox["name"])


def suspend(sandbox: Sandbox) -> None:
    if running := find(sandbox):
        # Until it has ended, its name is taken and its last writes may not be on the volume.
        running.terminate(wait=True)


def send(process: ContainerProcess[bytes], data: bytes) -> None:
    for start in range(0, len(data), CHUNK_BYTES):
        process.stdin.write(data[start : start + CHUNK_BYTES])
        process.stdin.drain()
    process.stdin.write_eof()
    process.stdin.drain()


def relay(stream: str, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        emit("output", stream=stream, bytes=base64.b64encode(chunk).decode())


def run(sandbox: Sandbox, program: Program, lifeline: Lifeline) -> int:
    # The container may have reached the end of its lifetime while the turn waited.
    container = resume(sandbox)
    with lifeline.starting:
        emit("starting")
        process = container.exec(
            *program["arguments"],
            workdir=sandbox["workspace"],
            timeout=program["timeout"],
            text=False,
        )
        if program["input"] is None:
            lifeline.command = process
    threads = ThreadPoolExecutor()
    relays = [
        threads.submit(relay, "stdout", process.stdout),
        threads.submit(relay, "stderr", process.stderr),
    ]
    if program["input"] is not None:
        # A program may refuse before it reads. Its exit code says whether it had all it needed.
        with suppress(modal.exception.Error):
            send(process, base64.b64decode(program["input"]))
    code = process.wait()
    if code < 0:
        raise TimeoutError("the program did not report how it ended")
    for relayed in relays:
        relayed.result()
    return code


def serve(request: Request) -> int:
    lifeline = Lifeline()
    match request["action"]:
        case "check":
            pass
        case "resume":
            resume(request["sandbox"])
        case "run":
            return run(request["sandbox"], request["program"], lifeline)
        case "suspend":
            suspend(request["sandbox"])
        case "destroy":
            suspend(request["sandbox"])
            modal.Volume.objects.delete(request["sandbox"]["name"], allow_missing=True)
        case action:
            raise ValueError(f"there is no action {action!r}")
    return 0


try:
    finish("done", code=serve(json.loads(sys.stdin.readline())))
except Exception as error:  # noqa: BLE001 - whatever it is, Outlast must be told
    message = f"{type(error).__name__}: {error}"
    if secret := os.environ.get("MODAL_TOKEN_SECRET"):
        message = message.replace(secret, "[secret]")
    finish("failed", message=message, is_final=isinstance(error, FINAL_ERRORS))
