"""Runs the sidecar with a stand-in for Modal's service: `modal_stand_in.py STATE -c SOURCE`.

The SDK is the real one. Each of its functions that would reach Modal is replaced, and a call must
first fit the signature of the function that it replaces. Volumes are directories under STATE, a
container is a file there, and every call is appended to `calls`. A file `fail-NAME` makes the next
call of NAME raise the SDK's exception that the file names, or hang if it says `hang`.
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import modal
from modal.container_process import ContainerProcess
from modal.io_streams import TASK_COMMAND_ROUTER_MAX_BUFFER_SIZE, StreamWriter

state, source = Path(sys.argv[1]), sys.argv[3]
Function = Callable[..., Any]


def like(owner: object, name: str) -> Callable[[Function], Function]:
    signature = inspect.signature(getattr(owner, name))

    def decorate(stand_in: Function) -> Function:
        def checked(*args: object, **kwargs: object) -> object:
            given = dict(signature.bind(*args, **kwargs).arguments)
            given.pop("self", None)
            given.pop("data", None)
            with (state / "calls").open("a") as calls:
                calls.write(json.dumps({"call": stand_in.__name__, **given}) + "\n")
            failure = state / f"fail-{stand_in.__name__}"
            if failure.exists():
                kind = failure.read_text()
                failure.unlink()
                if kind == "hang":
                    time.sleep(600)
                secret = os.environ.get("MODAL_TOKEN_SECRET")
                raise getattr(modal.exception, kind)(f"refused {secret}")
            return stand_in(*args, **kwargs)

        return checked

    return decorate


def replace(owner: object, name: str) -> Callable[[Function], None]:
    return lambda stand_in: setattr(owner, name, like(owner, name)(stand_in))


def chunks(pipe: IO[bytes] | None) -> Iterator[bytes]:
    assert pipe is not None
    while chunk := pipe.read(1 << 16):
        yield chunk


class Input:
    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe is not None
        self.pipe, self.buffer, self.has_ended = pipe, b"", False

    @like(StreamWriter, "write")
    def write(self, data: bytes) -> None:
        self.buffer += data
        assert len(self.buffer) <= TASK_COMMAND_ROUTER_MAX_BUFFER_SIZE

    @like(StreamWriter, "write_eof")
    def write_eof(self) -> None:
        self.has_ended = True

    @like(StreamWriter, "drain")
    def drain(self) -> None:
        try:
            while self.buffer:
                self.buffer = self.buffer[self.pipe.write(self.buffer) :]
        except BrokenPipeError as error:
            raise modal.exception.ConflictError("it has exited") from error
        if self.has_ended:
            self.pipe.close()


class Process:
    def __init__(self, arguments: tuple[str, ...], directory: Path) -> None:
        self.process = subprocess.Popen(
            arguments,
            bufsize=0,
            cwd=directory,
            env={"PATH": os.environ["PATH"], "HOME": str(directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.stdin = Input(self.process.stdin)
        self.stdout = chunks(self.process.stdout)
        self.stderr = chunks(self.process.stderr)

    @like(ContainerProcess, "wait")
    def wait(self) -> int:
        return self.process.wait()


class Container:
    def __init__(self, app: str, name: str) -> None:
        self.file = state / f"container-{app}-{name}"

    @like(modal.Sandbox, "exec")
    def exec(self, *arguments: str, workdir: str, timeout: int, text: bool) -> Process:
        assert timeout > 0 and not text
        return Process(arguments, state / json.loads(self.file.read_text())[workdir])

    @like(modal.Sandbox, "terminate")
    def terminate(self, *, wait: bool) -> None:
        assert wait
        self.file.unlink()


@replace(modal.App, "lookup")
def app(name: str, *, create_if_missing: bool) -> str:
    assert create_if_missing
    return name


@replace(modal.Image, "from_registry")
def image(tag: str) -> str:
    return tag


@replace(modal.Volume, "from_name")
def volume(name: str, *, create_if_missing: bool) -> str:
    assert create_if_missing
    (state / name).mkdir(exist_ok=True)
    return name


class Volumes:
    @like(type(modal.Volume.objects), "delete")
    def delete(self, name: str, *, allow_missing: bool) -> None:
        shutil.rmtree(state / name, ignore_errors=allow_missing)


@replace(modal.Sandbox, "from_name")
def find(app_name: str, name: str) -> Container:
    container = Container(app_name, name)
    if not container.file.exists():
        raise modal.exception.NotFoundError(name)
    return container


@replace(modal.Sandbox, "create")
def create(*_: str, app: str, name: str, volumes: object, **__: object) -> Container:
    container = Container(app, name)
    if container.file.exists():
        raise modal.exception.AlreadyExistsError(name)
    container.file.write_text(json.dumps(volumes))
    return container


modal.Volume.objects = Volumes()  # type: ignore[assignment]
exec(source, {"__name__": "__main__"})  # noqa: S102 - this is what `python -c` does
