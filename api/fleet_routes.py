"""The tracker's WebSockets, for runners and workers alone. `workers.messages` has the order."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from api.inputs import Service
from api.tracker import Hello, Lease, Runner, Wish
from tuner.base.errors import InputError
from tuner.schema.fields import validate
from workers.messages import PROTOCOL, RUNNER_PATH, WORKER_PATH, Message, ProtocolError

router = APIRouter()

IDLE_S = 30.0
"""A holder that sends nothing for so long loses its lease."""
END_S = 10.0
"""A runner that takes longer to stop its work is disconnected."""
_LONGEST_RUN_S = 24 * 3600
_MOST_UNREAD = 4

_log = logging.getLogger(__name__)


class _Peer:
    """Reads all the time, so that a closed connection is noticed while nobody expects a message."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._unread: asyncio.Queue[Message] = asyncio.Queue(_MOST_UNREAD)
        self.closed, self.was_stopped = asyncio.Event(), False

    async def read(self) -> None:
        with suppress(ProtocolError, asyncio.QueueFull):
            while data := (await self._socket.receive()).get("bytes"):
                if (message := Message.decode(data)).kind == "goodbye":
                    self.was_stopped = True
                    break
                self._unread.put_nowait(message)
        self.closed.set()

    async def receive(self) -> Message:
        """Never returns once the peer has gone, so wait for `closed` beside it."""
        return await self._unread.get()

    async def send(self, message: Message) -> None:
        try:
            await self._socket.send_bytes(message.encode())
        except (WebSocketDisconnect, RuntimeError):
            self.closed.set()


class Relay:
    """Carries leases between their holders and the runners."""

    def __init__(self, service: Service) -> None:
        self._tracker, self._service = service.tracker, service
        self._peers: dict[Runner, _Peer] = {}

    async def host(self, peer: _Peer) -> None:
        hello = validate(Hello, (await _first_message(peer)).fields)
        try:
            runner = self._tracker.register(hello)
        except InputError as error:
            self._tracker.note(hello, None, f"it was refused: {error}")
            raise
        about = {"key": hello.key, "runner": hello.name}
        self._peers[runner] = peer
        try:
            await peer.send(Message("welcome"))
            _log.info("a runner has connected", extra=about)
            self._service.wake()
            await runner.gone.wait()
        finally:
            self._tracker.remove(runner, peer.was_stopped)
            del self._peers[runner]
            _log.info("a runner has left", extra=about)

    async def serve(self, holder: _Peer) -> None:
        first = await _first_message(holder)
        wish = validate(Wish, first.fields)
        if first.kind == "count":
            hosts = {runner.hello.host for runner in self._tracker.serving(wish)}
            await holder.send(Message("count", {"hosts": sorted(hosts)}))
            return
        lease, running = self._tracker.ask(wish), asyncio.Event()
        try:
            relay = self._relay(lease, holder, running)
            await _first_of(relay, lease.revoked.wait(), holder.closed.wait())
        finally:
            await self._reclaim(lease)
        is_lost = running.is_set() and lease.runner is not None and lease.runner.gone.is_set()
        await holder.send(Message("revoked", {"why": lease.why, "in_mid_run": is_lost}))

    async def _relay(self, lease: Lease, holder: _Peer, running: asyncio.Event) -> None:
        await lease.granted.wait()
        if lease.runner is None or (device := self._peers.get(lease.runner)) is None:
            return
        await device.send(Message("begin"))
        await holder.send(await device.receive())
        try:
            while True:
                request = await asyncio.wait_for(holder.receive(), IDLE_S)
                deadline_s = request.fields.get("deadline_s")
                if request.kind != "run" or not isinstance(deadline_s, int | float):
                    lease.revoke("its holder broke the protocol")
                    return
                running.set()
                async with asyncio.timeout(min(_LONGEST_RUN_S, deadline_s)):
                    await device.send(request)
                    result = await device.receive()
                running.clear()
                if status := result.fields.get("status"):
                    message = f"{status}: {result.fields.get('message')}"
                    self._tracker.note(lease.runner.hello, lease, message)
                await holder.send(result)
        except TimeoutError:
            lease.revoke("the lease has passed its deadline")
            if running.is_set():
                self._tracker.remove(lease.runner)

    async def _reclaim(self, lease: Lease) -> None:
        """The device goes to the next holder only when its runner says that it has stopped."""
        if lease.runner and (device := self._peers.get(lease.runner)):

            async def end() -> None:
                await device.send(Message("end"))
                while (await device.receive()).kind != "ended":
                    pass

            try:
                await asyncio.wait_for(_first_of(end(), lease.runner.gone.wait()), END_S)
            except TimeoutError:
                self._tracker.remove(lease.runner)
        self._tracker.withdraw(lease)


@router.websocket(RUNNER_PATH)
async def runner_socket(socket: WebSocket) -> None:
    async with _accepted(socket) as peer:
        await _first_of(socket.app.state.relay.host(peer), peer.closed.wait())


@router.websocket(WORKER_PATH)
async def worker_socket(socket: WebSocket) -> None:
    async with _accepted(socket) as peer:
        await socket.app.state.relay.serve(peer)


@asynccontextmanager
async def _accepted(socket: WebSocket) -> AsyncIterator[_Peer]:
    await socket.accept()
    peer = _Peer(socket)
    reader = asyncio.create_task(peer.read())
    try:
        yield peer
    except InputError as error:
        await peer.send(Message("refused", {"why": str(error)}))
    except ConnectionError:
        pass
    finally:
        reader.cancel()
    with suppress(WebSocketDisconnect, RuntimeError):
        await socket.close()


async def _first_message(peer: _Peer) -> Message:
    first = await _first_of(peer.receive(), peer.closed.wait(), asyncio.sleep(END_S))
    if not isinstance(first, Message):
        raise ConnectionError
    if first.fields.get("protocol") != PROTOCOL:
        raise InputError(f"the tracker speaks protocol {PROTOCOL}; install the server's version")
    return first


async def _first_of(*awaitables: Awaitable[Any]) -> Any:
    """The result of the one that ends first. The others are cancelled."""
    tasks = list(map(asyncio.ensure_future, awaitables))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
