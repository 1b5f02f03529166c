import ipaddress

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from pytools.flows.addresses import IPV4, parse_addresses

seeded = settings(derandomize=True, deadline=None, max_examples=200)


def _number(text):
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return int(address) | (IPV4 if address.version == 4 else 0)


@seeded
@given(st.lists(st.ip_addresses().map(str) | st.text("1fA:::.", max_size=20), min_size=1))
def test_parsing_and_printing_agree_with_the_standard_library(texts):
    addresses, valid = parse_addresses(pl.Series(texts))
    numbers = [
        int(high) << 64 | int(low) if ok else None for high, low, ok in zip(*addresses, valid, strict=True)
    ]
    assert numbers == [_number(text) for text in texts]
    assert [_number(text) for text in addresses.texts().filter(valid)] == [
        n for n in numbers if n is not None
    ]


def test_networks():
    addresses, _ = parse_addresses(pl.Series(["10.1.2.3", "11.0.0.0", "fd00::1", "::a01:203"]))
    assert addresses.within([ipaddress.ip_network("10.0.0.0/8")]).tolist() == [True, False, False, False]
    assert addresses.within([ipaddress.ip_network("fc00::/7")]).tolist() == [False, False, True, False]
