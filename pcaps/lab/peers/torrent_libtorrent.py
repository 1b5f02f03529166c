"""A BitTorrent peer on libtorrent that insists on encryption and looks for no other peers."""

import asyncio
import tempfile
from typing import Any

import libtorrent


def _session(listen: str, transport: str) -> Any:
    return libtorrent.session(
        {
            **dict.fromkeys(("enable_dht", "enable_lsd", "enable_upnp", "enable_natpmp"), False),
            "dht_bootstrap_nodes": "",
            "listen_interfaces": listen,
            "enable_outgoing_tcp": transport == "tcp",
            "enable_outgoing_utp": transport == "udp",
            "in_enc_policy": libtorrent.enc_policy.forced,
            "out_enc_policy": libtorrent.enc_policy.forced,
            "allowed_enc_level": libtorrent.enc_level.rc4,
            "allow_multiple_connections_per_ip": True,
            "unchoke_slots_limit": -1,
            "tick_interval": 100,
        }
    )


def _add(session: Any, torrent: str, folder: str, flags: int = 0) -> Any:
    return session.add_torrent({"ti": libtorrent.torrent_info(torrent), "save_path": folder, "flags": flags})


class Peer:
    async def seed(self, job: dict[str, Any]) -> None:
        self._seeder = _session(job["listen"], job["transport"])
        for torrent in job["torrents"]:
            _add(self._seeder, torrent, job["folder"], libtorrent.torrent_flags.seed_mode)

    async def fetch(self, job: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            session = _session(job["listen"], job["transport"])
            download = _add(session, job["torrent"], folder)
            while download.status().state != libtorrent.torrent_status.downloading:
                await asyncio.sleep(0.02)
            download.connect_peer(tuple(job["seeder"]))
            while not download.status().is_seeding:
                await asyncio.sleep(0.1)
            await asyncio.sleep(0.2)
