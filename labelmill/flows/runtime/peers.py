"""Whose process is at the other end of a loopback connection."""

import os
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

import psutil

Address = tuple[str, int]


def is_own_connection(client: Address, server: Address) -> bool:
    """Whether this user opened it, or root, who can do anything anyway. In doubt, no."""
    if sys.platform == "linux":
        return _owner_by_kernel(client, server) in (0, os.geteuid())
    return held_by_own_process(client, server)


def held_by_own_process(client: Address, server: Address) -> bool:
    """Whether one of this user's processes holds the socket. macOS shows a user no other sockets."""
    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().effective == os.geteuid():
                ends = ((one.laddr, one.raddr) for one in process.net_connections("tcp") if one.raddr)
                if any((_plain(*near), _plain(*far)) == (_plain(*client), _plain(*server)) for near, far in ends):
                    return True
    return False


def _owner_by_kernel(client: Address, server: Address) -> int | None:
    wanted = (_plain(*client), _plain(*server))
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            for line in lines:
                if f":{client[1]:04X} " in line:
                    _, near, far, _, _, _, _, uid, _, inode, *_ = line.split()
                    # A socket that its process has closed has no inode, and is listed as root's.
                    if (_from_hex(near), _from_hex(far)) == wanted and inode != "0":
                        return int(uid)
    return None


def _from_hex(text: str) -> tuple[IPv4Address | IPv6Address, int]:
    """Parse an address of /proc/net/tcp, which has 32-bit words in the machine's byte order."""
    host, port = text.split(":")
    words = (int(host[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(host), 8))
    return _plain(b"".join(words), int(port, 16))


def _plain(host: str | bytes, port: int) -> tuple[IPv4Address | IPv6Address, int]:
    """An address in one spelling: an IPv6 socket that reaches 127.0.0.1 calls it ::ffff:127.0.0.1."""
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port
