"""One end of a WebRTC data channel, on aiortc."""

import asyncio
import os
from typing import Any

import aiortc


class Peer:
    def _open(self) -> None:
        self._connection = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
        self._opened = asyncio.Event()
        self._inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._connection.on("datachannel", self._adopt)

    def _adopt(self, channel: Any) -> None:
        self._channel = channel
        channel.on("message", self._inbox.put_nowait)
        channel.on("open", self._opened.set)
        if channel.readyState == "open":
            self._opened.set()

    async def _describe(self, description: Any) -> str:
        await self._connection.setLocalDescription(description)
        return str(self._connection.localDescription.sdp)

    async def offer(self, channel: dict[str, Any]) -> str:
        self._open()
        self._adopt(self._connection.createDataChannel(channel["label"], ordered=channel["ordered"]))
        return await self._describe(await self._connection.createOffer())

    async def answer(self, offer: str) -> str:
        self._open()
        await self._connection.setRemoteDescription(aiortc.RTCSessionDescription(offer, "offer"))
        return await self._describe(await self._connection.createAnswer())

    async def accept(self, answer: str) -> None:
        await self._connection.setRemoteDescription(aiortc.RTCSessionDescription(answer, "answer"))

    async def play(self, steps: list[dict[str, Any]]) -> None:
        await self._opened.wait()
        for step in steps:
            if step["send"]:
                await asyncio.sleep(step["pause"])
                self._channel.send(os.urandom(step["size"]))
            else:
                await self._inbox.get()

    async def close(self, _: None) -> None:
        await self._connection.close()
