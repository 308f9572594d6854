"""Which IP addresses a webhook may reach."""

from ipaddress import IPv4Address, IPv6Address, ip_network

from pressrun.runtime.errors import InvalidArgument
from pressrun.runtime.settings import variable

Address = IPv4Address | IPv6Address

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Older releases of Python count most of this as global.
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")


class AddressGuard:
    def __init__(self, allowed: str) -> None:
        try:
            self._allowed = [
                ip_network(network, strict=False) for network in allowed.replace(",", " ").split()
            ]
        except ValueError as error:
            raise InvalidArgument(
                "BAD_SETTING",
                f"{variable('webhook_allow')}: {error}. List networks or IP addresses, such as "
                "127.0.0.0/8,10.1.2.3.",
            ) from None

    def permits(self, address: Address) -> bool:
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        return _is_public(address) or any(address in network for network in self._allowed)


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
    # A gateway passes these two kinds on to the IPv4 address inside them.
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if address.sixtofour:
        return _is_public(address.sixtofour)
    return address in _GLOBAL_UNICAST and address.is_global
