"""Which end of a flow is the server. Where it could be a client, the flow has no server."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pytools.flows.addresses import PRIVATE_NETWORKS, Addresses, Network, parse_addresses
from pytools.flows.identity import identities
from pytools.flows.table import ID_COLUMNS, nulled, numbers

#: What `servers_of` reads.
END_COLUMNS = {*ID_COLUMNS, "ice"} - {"uid"}
#: A server seen from several sides takes the latest of these.
DIRECTIONS = ("unknown", "internal", "inbound", "outbound")
_UNKNOWN, _INTERNAL, _INBOUND, _OUTBOUND = range(4)
_FIRST_USER_PORT = 1024


def servers_of(flows: pl.DataFrame, local: Sequence[Network] = (), key: int = 0) -> pl.DataFrame:
    """For each flow: `ts`, `identity`, and its server as `high`, `low`, `port`, `tcp` and `direction`.

    `port` is null where the server cannot be told. No client address is left in the result.
    """
    orig, resp = (parse_addresses(flows[f"id.{role}_h"])[0] for role in ("orig", "resp"))
    orig_port, resp_port = flows["id.orig_p"].to_numpy(), flows["id.resp_p"].to_numpy()
    local_orig, local_resp = (
        _is_local(orig, flows["local_orig"], local),
        _is_local(resp, flows["local_resp"], local),
    )
    tcp = (flows["proto"] == "tcp").to_numpy()
    direction = np.array([_UNKNOWN, _INBOUND, _OUTBOUND, _INTERNAL], np.uint8)[2 * local_orig + local_resp]

    ice = ~tcp & (numbers(flows["ice"], True) if "ice" in flows.columns else True)
    turned = ice & (direction == _INBOUND)
    # A call that was joined midway has no ICE checks, and either end may have spoken first.
    midway = ~tcp & ~ice & ~local_orig & (resp_port >= _FIRST_USER_PORT)
    told = ~(midway | (ice & (local_orig == local_resp)))
    return pl.DataFrame(
        {
            "ts": flows["ts"],
            "identity": identities(
                flows["ts"].to_physical().to_numpy(), orig, orig_port, resp, resp_port, tcp, key
            ),
            "high": np.where(turned, orig.high, resp.high) * told,
            "low": np.where(turned, orig.low, resp.low) * told,
            "port": nulled(np.where(turned, orig_port, resp_port), told),
            "tcp": tcp,
            "direction": np.where(turned, np.uint8(_OUTBOUND), direction),
        }
    )


def named_servers(servers: pl.DataFrame) -> pl.DataFrame:
    """With `host` and `proto` as text, and `direction` by name."""
    hosts = Addresses(servers["high"].to_numpy(), servers["low"].to_numpy()).texts()
    return servers.with_columns(
        host=pl.when(pl.col("port").is_not_null()).then(hosts),
        proto=pl.when("tcp").then(pl.lit("tcp")).otherwise(pl.lit("udp")),
        direction=pl.Series(DIRECTIONS).gather(servers["direction"]),
    )


def _is_local(addresses: Addresses, logged: pl.Series, local: Sequence[Network]) -> np.ndarray:
    if local:
        return addresses.within(local)
    if logged.has_nulls():
        logged = logged.fill_null(pl.Series(addresses.within(PRIVATE_NETWORKS)))
    return logged.to_numpy()
